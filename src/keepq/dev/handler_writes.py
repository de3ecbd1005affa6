"""Tells the source files that handlers write from those that a developer saves.

The system does not say who wrote a file. So one counts as a handler's if it was written while a
handler ran, and no code imports it.
"""

import os
import re
import time
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from keepq.services.lambda_.runtime.sources import is_source
from keepq.telemetry.invocation_records import InvocationRecord, Observer

_NODE_ENDINGS = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")
_IMPORTED_BY_FOLDER = ("__init__", "index")
_OWN_OR_OUTER_FOLDER = re.compile(r"""["'`][./]+$|\bfrom\s+\.""", re.MULTILINE)
_STAMP_LAG_S = 0.02
"""Files are stamped by a coarse clock."""
_PERIODS_MAX = 10_000


class HandlerWrites(Observer):
    def __init__(self) -> None:
        self._running: set[InvocationRecord] = set()
        self._busy_since_s = 0.0
        self._busy_periods_s: deque[tuple[float, float]] = deque(maxlen=_PERIODS_MAX)
        self.files: set[Path] = set()
        """All that have been found so far."""

    def began(self, record: InvocationRecord) -> None:
        if not self._running:
            self._busy_since_s = time.time()
        self._running.add(record)

    def ended(self, record: InvocationRecord) -> None:
        self._running.discard(record)
        if not self._running:
            self._busy_periods_s.append((self._busy_since_s, time.time()))

    def busy_periods_s(self) -> list[tuple[float, float]]:
        present = [(self._busy_since_s, time.time())] if self._running else []
        return [*self._busy_periods_s, *present]

    def among(
        self,
        changed: list[Path],
        busy_periods_s: list[tuple[float, float]],
        sources: Collection[Path],
        declared: Collection[tuple[str, str]],
    ) -> set[Path]:
        """`declared` has each function's folder, and its handler or command. Use a thread."""
        found = set()
        for file in changed:
            try:
                at_s = file.stat().st_ctime
            except OSError:
                found |= {file} & self.files
                continue
            if any(start - _STAMP_LAG_S <= at_s <= end for start, end in busy_periods_s):
                found.add(file)
        found = set(filter(_is_module, found))
        for folder, entry_point in declared:
            found -= _named_by(entry_point, Path(os.path.realpath(folder)), found)
        for source in sources:
            if found:
                found -= _imported_by(source, found)
        self.files = (self.files - set(changed)) | found
        return found


def _is_module(file: Path) -> bool:
    return is_source(file.name) and file.suffix != ".json"


def _named_by(text: str, folder: Path, files: set[Path]) -> set[Path]:
    """`folder` is where the text's relative names start."""

    def is_named(file: Path) -> bool:
        if file.stem not in _IMPORTED_BY_FOLDER:
            return _mentions(text, file.stem)
        is_named_from_inside = folder.is_relative_to(file.parent) and (
            _mentions(text, file.stem) or bool(_OWN_OR_OUTER_FOLDER.search(text))
        )
        return is_named_from_inside or _mentions(text, file.parent.name)

    return set(filter(is_named, files))


def _mentions(text: str, word: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))


def _imported_by(source: Path, files: set[Path]) -> set[Path]:
    text = ""
    with suppress(OSError):
        text = os.fsdecode(source.read_bytes())
    if source.suffix == ".py":
        pattern = r"\b(?:from|import|import_module|__import__)\b(?:[^\n(\\]|\\\r?\n|\([^()]*\)?)*"
    elif source.suffix in _NODE_ENDINGS:
        pattern = r"""\b(?:from|import|require|Worker|fork)\b[\s(]*(?:["'`][^"'`\n]*|.*)"""
    else:
        pattern = r".+"
    imports = "\n".join(re.findall(pattern, text))
    return _named_by(imports, source.parent, files - {source})
