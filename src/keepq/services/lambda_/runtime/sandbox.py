"""Gives each handler process its own temporary folder, and hides the server's secrets from it.

This decides what a process may reach. programs/confine.py, which runs first in it, sees to that.
"""

import logging
import os
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from keepq.services.lambda_.runtime.launch import LAYERS_VARIABLE, PROGRAMS, Launch
from keepq.services.lambda_.runtime.process import CONFINE, confines_variables

_TMP, _OPT = Path("/tmp"), Path("/opt")
_USUALLY_EMPTY = ("/mnt", "/media", "/srv")
_PATH_IN_TEXT = re.compile(r"""(?<![\w.-])/tmp/[^\s:,;"'?&]+""")
_PATH_CHARACTERS_MAX = 4096
_STORE_FILES = ("keepq.db*", "master.key")

logger = logging.getLogger(__name__)


class Means(NamedTuple):
    """What this system allows."""

    namespaces: bool = False
    landlock: bool = False


class Sandbox:
    def __init__(self) -> None:
        self.secrets: Collection[Path] = ()
        """The server's files and folders that no handler may read."""
        self._has_logged = False
        self._probing = threading.Lock()

    def holds_secret(self, file: Path) -> bool:
        """Files that people keep in the data directory are not the server's."""
        real = _real(file)
        return any(real in (_store_files(each) or [each]) for each in map(_real, self.secrets))

    def confined(self, launch: Launch, own_tmp: Path, *, project: str, shared_tmp: bool) -> Launch:
        """`own_tmp` is in the server's scratch folder. This reads the disk, so use a thread."""
        with self._probing:
            means = means_here(own_tmp)
            self._log_once(means)
        is_private = means.namespaces and not shared_tmp and _real(launch.directory) != _TMP
        needed = list(_needed_paths(launch, project))
        kept = _outermost(_in_tmp([*needed, *_named_paths(launch)])) if is_private else []
        if not shared_tmp:
            tmpdir = _TMP if is_private and own_tmp.is_relative_to(_TMP) else own_tmp
            launch = launch._replace(environment={"TMPDIR": str(tmpdir)} | launch.environment)
        if not any(means):
            return launch
        sockets = _sockets() if is_private else set()
        return launch._replace(
            confinement={
                **means._asdict(),
                "hidden": [str(path) for path in self._hidden(needed)],
                "tmp": str(own_tmp) if is_private else None,
                "kept": [str(path) for path in kept],
                "spare": _spare_folder() if kept else "",
                "opt": _opt_entries(launch, needed) if means.namespaces else {},
                "sockets": [str(path) for path in sockets if not _is_in_any(path, kept)],
            }
        )

    def _hidden(self, needed: list[Path]) -> Iterator[Path]:
        for secret in map(_real, self.secrets):
            holds_code = any(_real(path).is_relative_to(secret) for path in needed)
            yield from _store_files(secret) if holds_code else [secret]

    def _log_once(self, means: Means) -> None:
        if self._has_logged:
            return
        self._has_logged = True
        if means.namespaces:
            logger.info(
                "Handlers run in namespaces: each has a private /tmp, and the data directory and"
                " the master key are hidden from them"
            )
        elif means.landlock:
            logger.info(
                "This system refuses namespaces, so handlers share /tmp, each with its own TMPDIR."
                " Landlock keeps them from reading the data directory and the master key, and"
                " files that appear after their start directly in a folder above those"
            )
        else:
            logger.log(
                logging.WARNING if self.secrets else logging.INFO,
                "This system allows neither namespaces nor Landlock, so handlers can read the data"
                " directory and the master key. They share /tmp, each with its own TMPDIR",
            )


_means: list[Means] = []


def means_here(empty_folder: Path) -> Means:
    """Tried once, however many servers this process runs."""
    if sys.platform != "linux":
        return Means()
    if not _means:
        allowed = subprocess.run(
            [*CONFINE, empty_folder],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            env=confines_variables(),
        ).stdout
        _means.append(Means(b"namespaces" in allowed, b"landlock" in allowed))
    return _means[0]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _store_files(data: Path) -> list[Path]:
    return [file for pattern in _STORE_FILES for file in data.glob(pattern)]


def _needed_paths(launch: Launch, project: str) -> Iterator[Path]:
    """The code and its interpreter, with what they load."""
    yield from (launch.directory, launch.directory / project, PROGRAMS)
    yield from (folder / "node_modules" for folder in launch.directory.parents if _has_node(folder))
    command, folders = launch.arguments[0], launch.environment.get("PATH")
    if found := command if os.sep in command else shutil.which(command, path=folders):
        program = launch.directory / found
        for each in (program, _real(program)):
            yield each.parent.parent if each.parent.name == "bin" else each


def _has_node(folder: Path) -> bool:
    return os.path.isdir(folder / "node_modules")


def _named_paths(launch: Launch) -> Iterator[Path]:
    """By a variable, an argument or a link in the code's folder. One may be part of a URL."""
    for text in (*launch.arguments, *launch.environment.values()):
        if os.sep in text and len(text) < _PATH_CHARACTERS_MAX and os.pathsep not in text:
            yield launch.directory / text
        yield from map(Path, _PATH_IN_TEXT.findall(text))
    with suppress(OSError), os.scandir(launch.directory) as entries:
        yield from (_real(Path(entry)) for entry in entries if entry.is_symlink())


def _in_tmp(paths: list[Path]) -> Iterator[Path]:
    """A file's folder is kept, so that the file can be made, replaced or given a journal."""
    for given in set(paths):
        for path in {Path(os.path.normpath(given)), _real(given)}:
            if _TMP not in path.parents:
                continue
            while path.parent != _TMP and not os.path.isdir(path):
                path = path.parent
            if os.path.isdir(path) or os.path.isfile(path):
                yield path


def _outermost(paths: Iterator[Path]) -> list[Path]:
    found = set(paths)
    return [path for path in found if found.isdisjoint(path.parents)]


def _is_in_any(path: Path, folders: list[Path]) -> bool:
    return any(map(path.is_relative_to, folders))


def _spare_folder() -> str:
    """One outside /tmp that a mount may cover. Lambda has no /dev/shm, so handlers can spare it."""
    for folder in _USUALLY_EMPTY:
        with suppress(OSError):
            if not any(Path(folder).iterdir()):
                return folder
    return "/dev/shm"


def _opt_entries(launch: Launch, needed: list[Path]) -> dict[str, str]:
    """The layers over the machine's /opt, unless that would hide the code or its interpreter."""
    layers = launch.environment.get(LAYERS_VARIABLE)
    if not layers or not os.access(_OPT, os.R_OK):
        return {}
    entries = {each.name: each for each in (*_OPT.iterdir(), *Path(layers).iterdir())}
    for path in (*needed, *map(_real, needed)):
        if _OPT in path.parents:
            name = path.relative_to(_OPT).parts[0]
            entries[name] = _OPT / name
    return {name: str(source) for name, source in entries.items()}


def _sockets() -> set[Path]:
    """The kernel lists those at any depth, but not those that another container serves."""
    paths = []
    with suppress(OSError):
        listed = os.fsdecode(Path("/proc/net/unix").read_bytes())
        paths += [os.path.normpath(each) for each in re.findall(r" (/tmp/.+)", listed)]
    with suppress(OSError), os.scandir(_TMP) as entries:
        paths += [each.path for each in entries if not (each.is_dir() or each.is_file())]
    sockets = set()
    for path in map(Path, set(paths)):
        with suppress(OSError):
            if _TMP in path.parents and path.is_socket():
                sockets.add(path)
    return sockets
