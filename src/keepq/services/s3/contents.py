"""The bytes of objects, as chunks in the store.

Each body has a partition of its own, which expires unless a commit makes it an object's. So
whatever becomes of an upload, nothing is left behind and nothing is seen in part.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from keepq.base.errors import AwsError, InternalFailure
from keepq.base.ids import new_id
from keepq.base.tasks import TimeSlice
from keepq.resources.core import Core
from keepq.services.s3.documents import Segment
from keepq.services.s3.errors import EntityTooLarge, RequestTimeout
from keepq.store.items import Change, CheckCount, ExpirePartition, KeyRange

OBJECT_BYTES_MAX = 5 * 1024**3
CHUNK_BYTES = 512 * 1024
"""Part of the storage format."""
_SMALL_BYTES = 64 * 1024
_STALLED_MS = 3600 * 1000
_DOWNLOAD_MS = 10 * 60 * 1000
"""For so long, a download outlives its object."""


class Staged(NamedTuple):
    segment: Segment
    unwritten: bytes = b""
    """A body of under one chunk is written with its object, which saves a sync."""


def check_size(size_bytes: int) -> None:
    if size_bytes > OBJECT_BYTES_MAX:
        raise EntityTooLarge(
            f"An object can have at most {OBJECT_BYTES_MAX} bytes.",
            MaxSizeAllowed=str(OBJECT_BYTES_MAX),
        )


class Contents:
    def __init__(self, core: Core) -> None:
        self._store = core.store
        self._items = core.items
        self._pausing = asyncio.Lock()
        self._time_slice = TimeSlice()

    @asynccontextmanager
    async def staging(self, body: AsyncIterable[bytes]) -> AsyncIterator[Staged]:
        """Store the body. Within the block, commit it with the changes that `keep` gives."""
        segment_id, buffer, written_bytes = new_id(), bytearray(), 0
        partition, is_whole = _partition(segment_id), False

        async def write_chunk() -> None:
            nonlocal written_bytes
            chunk = bytes(buffer[:CHUNK_BYTES])
            put = self._items.put(partition, _key(written_bytes // CHUNK_BYTES), chunk)
            await self._store.write([put, ExpirePartition(partition, _STALLED_MS)], bulk=True)
            written_bytes += len(chunk)
            del buffer[:CHUNK_BYTES]

        try:
            async for piece in body:
                buffer += piece
                check_size(written_bytes + len(buffer))
                while len(buffer) >= CHUNK_BYTES:
                    await write_chunk()
                if written_bytes or len(buffer) > _SMALL_BYTES:
                    await self._let_requests_through()
            if written_bytes and buffer:
                await write_chunk()
            is_whole = True
            yield Staged(Segment(segment_id, written_bytes + len(buffer)), bytes(buffer))
        except AwsError as error:
            # After a failure of the store, the commit may have happened all the same.
            if written_bytes and (not is_whole or error.status < 500):
                with suppress(AwsError):
                    await self._store.write([ExpirePartition(partition)])
            raise

    def keep(self, staged: Sequence[Staged], *, for_ms: int | None = None) -> list[Change]:
        changes: list[Change] = []
        for segment, unwritten in staged:
            partition = _partition(segment.id)
            if unwritten:
                changes.append(self._items.put(partition, _key(0), unwritten))
            elif segment.size_bytes:
                changes.append(CheckCount(partition, -(-segment.size_bytes // CHUNK_BYTES)))
            if segment.size_bytes:
                changes.append(ExpirePartition(partition, for_ms))
        return changes

    async def check_still_there(self, staged: Sequence[Staged]) -> None:
        """After a conflict, which no further try would get past if the chunks have expired."""
        for segment, unwritten in staged:
            if segment.size_bytes and not unwritten:
                chunks = KeyRange(_partition(segment.id))
                page = await self._store.read_items(chunks, limit=1, max_bytes=1, values=False)
                if not page.items or page.items[0].key != _key(0):
                    raise RequestTimeout("The upload took too long, and was cleared. Start again.")

    def drop(self, segments: Sequence[Segment], *, may_be_read: bool = True) -> list[Change]:
        in_ms = _DOWNLOAD_MS if may_be_read else 0
        return [ExpirePartition(_partition(each.id), in_ms) for each in segments if each.size_bytes]

    async def read(self, segments: Sequence[Segment], span: range) -> AsyncGenerator[bytes, None]:
        start, stop = span.start, span.stop
        for segment in segments:
            position, end = max(start, 0), min(stop, segment.size_bytes)
            while position < end:
                number, offset = divmod(position, CHUNK_BYTES)
                if segment.size_bytes > _SMALL_BYTES:
                    await self._let_requests_through()
                chunk = await self._items.get(_partition(segment.id), _key(number))
                if chunk is None:
                    raise InternalFailure("The object was deleted or replaced while it was read.")
                yield chunk.data[offset : offset + end - position]
                position += CHUNK_BYTES - offset
            start, stop = start - segment.size_bytes, stop - segment.size_bytes

    async def _let_requests_through(self) -> None:
        """All transfers share one slice of time, and all wait while one of them pauses."""
        async with self._pausing:
            if self._time_slice.is_over():
                await self._time_slice.pause()


def _partition(segment_id: str) -> str:
    return f"s3/chunks/{segment_id}"


def _key(number: int) -> bytes:
    return number.to_bytes(4)
