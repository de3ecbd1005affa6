"""Notices when a declaration or a source file is saved.

The system's events only say when to look, and comparing the files says what changed. Each folder is
watched by itself, so that the data directory and installed packages raise no events at all.
"""

import asyncio
import logging
import os
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from pathlib import Path
from typing import NamedTuple

from watchfiles import Change, awatch

from keepq.services.lambda_.runtime.sources import is_source, may_hold_sources

_FOLDERS_MAX = 2_000
_QUIET_MS = 30
"""An editor saves in several steps."""
_GATHERING_MS_MAX = 300
_FIRST_LOOK_MS = 200

logger = logging.getLogger(__name__)


class Watched(NamedTuple):
    files: frozenset[Path]
    """Whatever their names, and whether or not they exist."""
    folders: frozenset[Path]
    """Their source files count, at any depth."""
    skipped: frozenset[Path] = frozenset()


class _Survey(NamedTuple):
    stamps: dict[str, tuple[int, int, int]]
    """By the real path of each file."""
    folders: frozenset[str]
    is_cut_short: bool


class Watcher:
    """`watched` is asked again after each save, since that may have declared more."""

    def __init__(self, watched: Callable[[], Watched]) -> None:
        self._ask = watched
        self._watched = watched()
        self._last = _survey(self._watched)
        self._must_poll = False

    def files(self) -> list[Path]:
        return list(map(Path, self._last.stamps))

    async def saves(self) -> AsyncIterator[list[Path]]:
        """The files that have changed, appeared or gone."""
        if self._last.is_cut_short:
            logger.warning(
                "Only the first %d folders are watched. Set `code` to a smaller one", _FOLDERS_MAX
            )
        while True:
            try:
                changed = await self._next_change()
            except FileNotFoundError:
                changed = await self._look()  # A folder went before its watch began.
            except OSError as error:
                if self._must_poll:
                    raise
                logger.warning("Files will be polled, since they cannot be watched: %s", error)
                self._must_poll, changed = True, []
            if changed:
                yield changed
                await self._follow_declarations()

    async def _next_change(self) -> list[Path]:
        """Empty if only the folders to watch have changed."""
        folders, has_looked = self._last.folders, False
        events = awatch(
            *folders,
            watch_filter=lambda change, path: not has_looked or self._matters(change, path),
            recursive=False,
            step=_QUIET_MS,
            debounce=_GATHERING_MS_MAX,
            rust_timeout=_FIRST_LOOK_MS,
            yield_on_timeout=True,
            force_polling=self._must_poll or None,
            ignore_permission_denied=True,
        )
        async with aclosing(events):
            async for batch in events:
                # The first look finds what was saved before the watch began.
                if batch or not has_looked:
                    changed, has_looked = await self._look(), True
                    if changed or self._last.folders != folders or _has_any(batch, folders):
                        return changed
        return []

    def _matters(self, change: Change, path: str) -> bool:
        return (
            is_source(Path(path).name)
            or path in self._last.stamps
            or path in self._last.folders
            or Path(path).name in {file.name for file in self._watched.files}
            or (change == Change.added and Path(path).is_dir())
        )

    async def _look(self) -> list[Path]:
        before = self._last.stamps
        self._last = await asyncio.to_thread(_survey, self._watched)
        return sorted({Path(path) for path, _ in before.items() ^ self._last.stamps.items()})

    async def _follow_declarations(self) -> None:
        if (watched := self._ask()) != self._watched:
            now = await asyncio.to_thread(_survey, watched)
            # A file that was saved again during the reload must still show as changed.
            stamps = {path: self._last.stamps.get(path, new) for path, new in now.stamps.items()}
            self._watched, self._last = watched, now._replace(stamps=stamps)


def _has_any(batch: set[tuple[Change, str]], folders: frozenset[str]) -> bool:
    """A build may replace a folder with another of the same name, which needs a new watch."""
    return any(change != Change.modified and path in folders for change, path in batch)


def _survey(watched: Watched) -> _Survey:
    files = [str(file) for file in watched.files]
    skipped = {os.path.realpath(folder) for folder in watched.skipped}
    pending = deque(os.path.realpath(folder) for folder in watched.folders)
    folders: set[str] = set()
    while pending and len(folders) < _FOLDERS_MAX:
        if (folder := pending.popleft()) in folders:
            continue
        with suppress(OSError), os.scandir(folder) as entries:
            folders.add(folder)
            for entry in entries:
                if is_source(entry.name) and entry.is_file():
                    files.append(entry.path)
                elif may_hold_sources(entry):
                    pending.extend({os.path.realpath(entry)} - skipped)
    stamps = {}
    for file in files:
        with suppress(OSError):
            found = Path(file).stat()
            stamps[os.path.realpath(file)] = (found.st_mtime_ns, found.st_size, found.st_ino)
    # These show a file that is replaced or reached by a link, and a folder that comes back.
    for parent in {path.parent for path in (*map(Path, stamps), *watched.files, *watched.folders)}:
        folders.add(
            os.path.realpath(next(each for each in (parent, *parent.parents) if each.is_dir()))
        )
    return _Survey(stamps, frozenset(folders), is_cut_short=bool(pending))
