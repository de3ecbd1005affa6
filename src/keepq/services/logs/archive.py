"""Writes groups' events and streams to the store, and erases those that are too old or too many."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from keepq.base.log_throttle import LogThrottle
from keepq.base.tasks import yield_to_requests
from keepq.encryption.master_key import Unreadable
from keepq.resources.core import Core
from keepq.resources.kinds import Resources
from keepq.services.logs import chunks
from keepq.services.logs.chunks import Chunk, ChunkKeys, Form, Run, StreamInfo, Writer
from keepq.services.logs.groups import DAY_MS, GroupEntry, LogGroup
from keepq.store.catalog import retried
from keepq.store.items import ABSENT, ExpirePartition, KeyRange, PutItem, RemoveItem
from keepq.store.records import Conflict

_CHUNK_BYTES = 256 * 1024
_SWEEP_EVERY_MS = 3_600_000
_SWEEPS_FOR_A_CAP = 16
"""So the cap is passed by a sixteenth at most, for each node."""
_REMOVALS_AT_ONCE = 200

logger = logging.getLogger(__name__)


class NewRun(NamedTuple):
    at_ms: int
    writer: Writer
    request_id: str
    form: Form
    data: bytes


class Archive:
    def __init__(self, core: Core, groups: Resources[LogGroup]) -> None:
        self.catalog = core.catalog
        self._core = core
        self._groups = groups
        self._keys = ChunkKeys()
        self._unswept_bytes = 0
        self._sweep_is_due = asyncio.Event()
        self._log_throttle = LogThrottle(core.clock)
        groups.collection.watch(self._follow_group)
        core.tasks.start("Erasing old logs", self._sweep_for_ever)

    def kept_from_ms(self, group: GroupEntry) -> int:
        """Older events are gone for every call at once. The sweep only gets the space back."""
        days = group.value.retention_days
        keep_ms = self._core.limits.keep_logs_seconds * 1000 if days is None else days * DAY_MS
        return max(0, self._core.clock.now_ms() - keep_ms) if keep_ms else 0

    def pack(self, runs: Sequence[NewRun]) -> dict[bytes, Chunk]:
        """By their keys, so that writing them twice stores them once."""
        packed: dict[bytes, Chunk] = {}
        second, size_bytes = None, 0
        places: dict[Writer, int] = {}
        for at_ms, writer, request_id, form, data in runs:
            if at_ms // 1000 != second or size_bytes + len(data) > _CHUNK_BYTES:
                chunk = packed[self._keys.new(at_ms)] = Chunk(self._core.clock.now_ms(), [], [])
                second, size_bytes, places = at_ms // 1000, 0, {}
            place = places.setdefault(writer, len(places))
            if place == len(chunk.writers):
                chunk.writers.append(writer)
            chunk.runs.append(Run(at_ms, place, request_id, form, data))
            size_bytes += len(data) + chunks.EVENT_OVERHEAD_BYTES
        return packed

    @retried
    async def write(self, group: GroupEntry, packed: dict[bytes, Chunk]) -> None:
        """Raises `DiskLow`."""
        items = self._core.items
        events, streams = chunks.events_of(group.id), chunks.streams_of(group.id)
        puts = [
            items.put(events, key, chunks.encode(chunk), expendable=True)
            for key, chunk in packed.items()
        ]
        await self._core.store.write(puts + await self._stream_updates(streams, packed))
        self._unswept_bytes += sum(put.size_bytes for put in puts)
        if self._unswept_bytes * _SWEEPS_FOR_A_CAP > self._core.limits.max_log_bytes:
            self._sweep_is_due.set()

    async def _stream_updates(self, partition: str, packed: dict[bytes, Chunk]) -> list[PutItem]:
        """Each names the version it read, since a stream's times bound what is read from it."""
        items = self._core.items
        keys = {writer.stream.encode() for chunk in packed.values() for writer in chunk.writers}
        infos, versions = {}, {}
        with suppress(Unreadable):  # They are written anew.
            found = await items.get_many(partition, list(keys))
            infos = {key: chunks.decode_stream(item.data) for key, item in found.items()}
            versions = {key: found[key].version if key in found else ABSENT for key in keys}
        for chunk in packed.values():
            for run in chunk.runs:
                key = chunk.writers[run.writer].stream.encode()
                if (info := infos.get(key)) is None:
                    info = infos[key] = StreamInfo(run.at_ms, made_by_output=True)
                info.first_event_ms = min(info.first_event_ms or run.at_ms, run.at_ms)
                info.last_event_ms = max(info.last_event_ms or run.at_ms, run.at_ms)
                info.last_ingested_ms = chunk.ingested_at_ms
        return [
            items.put(
                partition,
                key,
                chunks.encode(info),
                expected_version=versions.get(key),
                expendable=info.made_by_output,
            )
            for key, info in infos.items()
        ]

    def _follow_group(self, before: GroupEntry | None, after: GroupEntry | None) -> None:
        if before is not None:
            self._sweep_is_due.set()

    async def _sweep_for_ever(self) -> None:
        while True:
            await self._sweep()
            await self._core.clock.wait(self._sweep_is_due, _SWEEP_EVERY_MS)

    async def _sweep(self) -> None:
        store = self._core.store
        self._unswept_bytes = 0
        # In this order, so that a group that is new to this node is not taken for a deleted one.
        partitions = await store.partition_sizes(chunks.PARTITIONS)
        await self._core.catalog.refresh()
        groups = {group.id: group for group in self._groups}
        for partition in partitions:
            group = groups.get(chunks.group_id_of(partition))
            if group is None:
                await store.write([ExpirePartition(partition)])
            elif partition == chunks.events_of(group.id):
                expired = KeyRange(partition, end=chunks.second_key(self.kept_from_ms(group)))
                await self._erase(expired, down_to_bytes=0)
        await self._keep_to_cap(groups)
        for group_id, group in groups.items():
            if chunks.streams_of(group_id) in partitions:
                await self._erase_empty_streams(group)

    async def _keep_to_cap(self, groups: dict[int, GroupEntry]) -> None:
        partitions = await self._core.store.partition_sizes(chunks.PARTITIONS)
        sizes = {
            group_id: size.size_bytes
            for group_id in groups
            if (size := partitions.get(chunks.events_of(group_id)))
        }
        share_bytes = _fair_share(list(sizes.values()), self._core.limits.max_log_bytes)
        for group_id, size_bytes in sizes.items():
            if size_bytes > share_bytes:
                await self._erase(KeyRange(chunks.events_of(group_id)), down_to_bytes=share_bytes)
                if self._log_throttle.take(group_id):
                    logger.warning(
                        "Logs passed max_log_bytes, so the oldest of %s were erased",
                        groups[group_id].address.name,
                    )

    async def _erase(self, keys: KeyRange, *, down_to_bytes: int) -> None:
        """From the oldest, until the range is empty or its partition is that small.

        Another node may be doing the same. So the size is read after the items, and a removal
        conflicts if its item has gone since.
        """
        items, store = self._core.items, self._core.store
        while oldest := [
            item async for item in items.scan(keys, limit=_REMOVALS_AT_ONCE, values=False)
        ]:
            size = (await store.partition_sizes(keys.partition)).get(keys.partition)
            excess_bytes = size.size_bytes - down_to_bytes if size else 0
            if excess_bytes <= 0:
                return
            removals = []
            for item in oldest:
                if excess_bytes > 0:
                    removals.append(RemoveItem(keys.partition, item.key, item.version))
                    excess_bytes -= item.size_bytes
            with suppress(Conflict):
                await store.write(removals)
            await yield_to_requests()

    async def _erase_empty_streams(self, group: GroupEntry) -> None:
        items, partition = self._core.items, chunks.streams_of(group.id)
        oldest_ms = self.kept_from_ms(group)
        async for item in items.scan(KeyRange(chunks.events_of(group.id)), limit=1, values=False):
            oldest_ms = chunks.second_ms(item.key)
        removals = []
        with suppress(Unreadable):
            async for item in items.scan(KeyRange(partition)):
                info = chunks.decode_stream(item.data)
                if info.made_by_output and (info.last_event_ms or 0) < oldest_ms:
                    removals.append(RemoveItem(partition, item.key, item.version))
        for start in range(0, len(removals), _REMOVALS_AT_ONCE):
            with suppress(Conflict):  # One is in use again. The next sweep takes the others.
                await self._core.store.write(removals[start : start + _REMOVALS_AT_ONCE])


def _fair_share(sizes: list[int], total_max: int) -> int:
    """The size to cut the largest groups to, so that a noisy one never costs a quiet one."""
    for done, size in enumerate(sorted(sizes)):
        if size > (share := total_max // (len(sizes) - done)):
            return share
        total_max -= size
    return max(sizes, default=0)
