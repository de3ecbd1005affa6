"""Where a Python handler's imports are found."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

_BOTO3_PYTHON_MIN = (3, 10)


class SuppliedPackages:
    """Finds boto3 and what it needs among the server's packages, and nothing else there."""

    def __init__(self, folders: dict[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        folder = self._folders.get(name)
        if folder is None:
            return None
        if name.startswith("boto") and sys.version_info < _BOTO3_PYTHON_MIN:
            message = f"The server's {name} needs a newer Python. Install {name} with the code."
            raise ModuleNotFoundError(message, name=name)
        return PathFinder.find_spec(name, [folder])


def set_search_path(code: str, layers: str | None, runtime: str, supplied: dict[str, str]) -> None:
    folders = [code]
    if layers:
        folders += [f"{layers}/python/lib/{runtime}/site-packages", f"{layers}/python"]
    if os.path.realpath(sys.path[0]) == os.path.realpath(os.path.dirname(__file__)):
        del sys.path[0]  # Python put the loop's own folder there.
    sys.path[:0] = folders
    sys.meta_path.append(SuppliedPackages(supplied))  # Last, so the project's own copies win.


def notice_every_edit(since_ns: int) -> None:
    """Python trusts a .pyc file whose source has the same size and second as it had.

    A source that has changed since `since_ns` is known by the nanosecond of that change instead.
    Older ones, such as the libraries, keep the .pyc files that they came with.
    """

    def path_stats(self: SourceFileLoader, path: str) -> dict[str, float]:
        source = os.stat(path)
        stamp = source.st_ctime_ns if source.st_ctime_ns > since_ns else source.st_mtime
        return {"mtime": stamp, "size": source.st_size}

    SourceFileLoader.path_stats = path_stats  # type: ignore[method-assign]
