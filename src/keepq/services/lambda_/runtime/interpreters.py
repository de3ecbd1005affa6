"""Which Python runs a function, and where the AWS SDKs that Lambda supplies are found."""

import asyncio
import functools
import logging
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from keepq.services.lambda_.documents import Handler, Runnable, Upload

_BOTO3_PACKAGES = ("boto3", "botocore", "s3transfer", "jmespath", "dateutil", "six", "urllib3")
_TOO_OLD = {f"python3.{minor}" for minor in range(8)}
_SHIM_WAIT_S_MAX = 3

logger = logging.getLogger(__name__)


class Interpreters:
    """It looks at each start of a process, so a virtualenv that is made later is found."""

    def __init__(self) -> None:
        self._logged: set[tuple[int, str]] = set()

    async def python_for(self, function: Runnable) -> str:
        """The server's own, if the function has no other or needs none."""
        match function.program.code:
            case Handler(runtime="python", python=python) if python and os.sep not in python:
                return await _on_path(python) or python
            case Handler(runtime="python") as code:
                return code.python or _virtualenv_python(code) or sys.executable
            case Upload(runtime=runtime) if runtime.startswith("python"):
                if runtime not in _TOO_OLD and (found := await _on_path(runtime)):
                    return found
                self._log_substitute(function, runtime)
        return sys.executable

    def _log_substitute(self, function: Runnable, runtime: str) -> None:
        if (function.function_id, runtime) not in self._logged:
            self._logged.add((function.function_id, runtime))
            logger.warning(
                "The function %s names %s, which is %s, so it runs in the server's"
                " python%d.%d (%s)",
                function.address.name,
                runtime,
                "too old" if runtime in _TOO_OLD else "not on the PATH",
                *sys.version_info[:2],
                sys.executable,
            )


def _virtualenv_python(code: Handler) -> str | None:
    """A broken virtualenv counts, since its error is clearer than a missing package's."""
    for folder in filter(None, (code.directory, code.project_directory)):
        if Path(folder, ".venv/pyvenv.cfg").exists():
            return str(Path(folder, ".venv/bin/python"))
    return None


async def _on_path(name: str) -> str | None:
    for folder in os.get_exec_path():
        found = shutil.which(name, path=folder)
        if found and Path(folder).name == "shims":
            found = await asyncio.to_thread(_behind_shim, found)
        if found:
            return str(Path(found).absolute())  # noqa: ASYNC240 (it reads no file)
    return None


@functools.cache
def _behind_shim(shim: str) -> str | None:
    """pyenv and its like have a slow script for each version, which fails unless that is chosen."""
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            [shim, "-I", "-c", "import sys; print(sys.executable)"],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
            timeout=_SHIM_WAIT_S_MAX,
        ).strip()
    return None


@functools.cache
def boto3_folders() -> dict[str, str]:
    """For boto3 and each package that it needs, the folder that the server imports it from."""
    folders = {}
    for name in _BOTO3_PACKAGES:
        if (spec := find_spec(name)) and spec.origin:
            file = Path(spec.origin)
            folders[name] = str(file.parents[1] if spec.submodule_search_locations else file.parent)
    return folders


def global_node_folders(node: str) -> list[str]:
    """Where `npm install -g` may put packages. Asking npm would take longer than a start."""
    prefixes = [value for name, value in os.environ.items() if name.lower() == "npm_config_prefix"]
    with suppress(OSError, RuntimeError):
        npmrc = (Path.home() / ".npmrc").read_text("utf-8-sig", errors="replace")
        prefixes += re.findall(r"""^\s*prefix\s*=\s*["']?([^"'\n]*[^"'\s])""", npmrc, re.MULTILINE)
    prefixes += [str(Path(node).parent.parent), "/usr/local"]
    folders = os.environ.get("NODE_PATH", "").split(os.pathsep)
    for prefix in prefixes:
        with suppress(RuntimeError):  # pathlib raises it for ~nobody.
            folders.append(str(Path(os.path.expandvars(prefix), "lib/node_modules").expanduser()))
    return [str(Path(folder).absolute()) for folder in folders if folder]
