"""Keeps each uploaded zip unpacked while workers run from it."""

import asyncio
import shutil
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from keepq.base.clock import Clock, Timer
from keepq.services.lambda_.runtime.reaper import Reaper
from keepq.services.lambda_.runtime.zips import unpack

_UNUSED_KEPT_MS = 60_000  # So a function that keeps crashing is not unpacked every time.


@dataclass
class _Unpacked:
    folder: Path
    unpacking: asyncio.Task[None]
    users: int = 0
    expiry: Timer | None = None


class Uploads:
    def __init__(
        self, clock: Clock, reaper: Reaper, read_zip: Callable[[str], Awaitable[bytes]]
    ) -> None:
        self._clock = clock
        self._reaper = reaper
        self._read_zip = read_zip
        self._unpacked: dict[str, _Unpacked] = {}
        self._fetching: set[Path] = set()
        self._removals: set[asyncio.Task[None]] = set()

    async def folder(self, sha256: str, *, until: asyncio.Future[None]) -> Path:
        """The zip's folder, which stays at least until the future is done."""
        code = self._unpacked.get(sha256)
        if code is None:
            folder = self._reaper.scratch_folder() / uuid.uuid4().hex[:12]
            code = _Unpacked(folder, asyncio.create_task(self._unpack(sha256, folder)))
            self._unpacked[sha256] = code
        if code.expiry is not None:
            code.expiry.cancel()
        code.users += 1
        until.add_done_callback(lambda _: self._release(sha256, code))
        try:
            await asyncio.shield(code.unpacking)
        except Exception:
            self._discard(sha256, code)
            raise
        return code.folder

    def awaits_store(self, sha256: str) -> bool:
        code = self._unpacked.get(sha256)
        return code is not None and code.folder in self._fetching

    async def stop(self) -> None:
        for sha256, code in list(self._unpacked.items()):
            self._discard(sha256, code)
        await asyncio.gather(*self._removals)

    async def _unpack(self, sha256: str, folder: Path) -> None:
        self._fetching.add(folder)
        try:
            data = await self._read_zip(sha256)
        finally:
            self._fetching.remove(folder)
        await asyncio.to_thread(unpack, data, folder)

    def _release(self, sha256: str, code: _Unpacked) -> None:
        code.users -= 1
        if not code.users and self._unpacked.get(sha256) is code:
            code.expiry = self._clock.call_later(
                _UNUSED_KEPT_MS, lambda: self._discard(sha256, code)
            )

    def _discard(self, sha256: str, code: _Unpacked) -> None:
        if self._unpacked.get(sha256) is not code:
            return
        del self._unpacked[sha256]
        if code.expiry is not None:
            code.expiry.cancel()
        removal = asyncio.create_task(_remove(code))
        self._removals.add(removal)
        removal.add_done_callback(self._removals.discard)


async def _remove(code: _Unpacked) -> None:
    await asyncio.gather(code.unpacking, return_exceptions=True)
    await asyncio.to_thread(shutil.rmtree, code.folder, ignore_errors=True)
