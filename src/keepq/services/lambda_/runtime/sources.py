"""Which files are a declared function's code, and whether they have changed."""

import os
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from keepq.services.lambda_.documents import Command, Handler, Program

_SOURCE_ENDINGS = (
    *(".py", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx"),
    *(".sh", ".rb", ".php", ".pl"),
)
_SOURCE_NAMES = ("package.json", "tsconfig.json")
_SKIPPED_FOLDERS = ("node_modules", "__pycache__", "site-packages")
_ENTRIES_MAX = 20_000

Stamps = dict[str, tuple[int, int, int]]


class Sources(NamedTuple):
    """As they were at one moment."""

    folder: str
    in_folder: Stamps
    named: Stamps
    """Those that the function's declaration names: its program and its variables' files."""

    def changed_in(self, now: "Sources") -> list[str]:
        """A new file is no change: it runs only through an edit, and handlers write files too."""
        changed = self.in_folder.items() - now.in_folder.items()
        changed |= {
            item for item in self.named.items() if now.named.get(item[0], item[1]) != item[1]
        }
        return sorted({path for path, _ in changed})


def is_source(name: str) -> bool:
    return not name.startswith(".") and (name.endswith(_SOURCE_ENDINGS) or name in _SOURCE_NAMES)


def may_hold_sources(entry: os.DirEntry[str]) -> bool:
    is_skipped = entry.name.startswith(".") or entry.name in _SKIPPED_FOLDERS
    with suppress(OSError):
        return not is_skipped and entry.is_dir() and not Path(entry, "pyvenv.cfg").exists()
    return False


def read_sources(program: Program) -> Sources:
    """Nearest first, so that a huge folder costs a bounded time. Call it in a thread."""
    code = program.code
    assert isinstance(code, Handler | Command)
    files: list[str] = []
    layers = [each.directory for each in program.layers if each.directory]
    pending, entry_count = deque([code.directory, *layers]), 0
    seen = set()
    while pending and entry_count < _ENTRIES_MAX:
        if (real := os.path.realpath(folder := pending.popleft())) in seen:
            continue
        seen.add(real)
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                entry_count += 1
                if may_hold_sources(entry):
                    pending.append(entry.path)
                elif is_source(entry.name):
                    files.append(entry.path)
    named = program.variable_files
    if isinstance(code, Command):
        named.append(str(Path(code.directory, code.arguments[0])))
        named += [
            str(Path(code.directory, each)) for each in code.arguments if each.endswith(".jar")
        ]
    return Sources(code.directory, _stamps(files), _stamps(named))


def _stamps(files: Iterable[str]) -> Stamps:
    stamps = {}
    for file in files:
        with suppress(OSError):
            found = os.stat(file)  # noqa: PTH116 (there may be thousands)
            stamps[file] = (found.st_ctime_ns, found.st_size, found.st_ino)
    return stamps
