"""Gathers what functions print, and stores it in batches. It never makes an invocation wait."""

import asyncio
import logging
import time
from collections import Counter, defaultdict, deque
from contextlib import suppress
from itertools import islice

from keepq.base.address import Address
from keepq.base.errors import ServiceUnavailable
from keepq.base.log_throttle import LogThrottle
from keepq.resources.core import Core
from keepq.resources.kinds import Resources
from keepq.services.lambda_.documents import FunctionEntry
from keepq.services.lambda_.registry import Registry
from keepq.services.logs.archive import Archive, NewRun
from keepq.services.logs.chunks import EVENT_OVERHEAD_BYTES, Chunk, Form, Writer
from keepq.services.logs.groups import GroupEntry, LogGroup
from keepq.store.catalog import retried
from keepq.store.items import DiskLow
from keepq.telemetry import platform_lines
from keepq.telemetry.output import Printed, Report, Started, Stream, text_of

_WRITE_AFTER_MS = 500
_WRITE_AT_BYTES = 1024 * 1024
_WAITING_BYTES_MAX = 32 * 1024 * 1024
_RUN_OVERHEAD_BYTES = 200
_CHUNKS_IN_A_WRITE = 4
_BURST_S = 2
_FLOOD = "the function printed more than max_log_bytes_per_second"
_BACKLOG = "the store fell behind"
_DISK_LOW = "the disk was low"

logger = logging.getLogger(__name__)
_server_log = logging.getLogger("keepq.functions")


class Recorder:
    def __init__(
        self, core: Core, groups: Resources[LogGroup], archive: Archive, functions: Registry
    ) -> None:
        self.catalog = core.catalog
        self._core = core
        self._groups = groups
        self._archive = archive
        self._functions = functions
        self._gathered: defaultdict[Address, list[NewRun]] = defaultdict(list)
        self._gathered_bytes = 0
        self._unwritten: deque[tuple[Address, dict[bytes, Chunk]]] = deque()
        self._unwritten_bytes = 0
        self._dropped: Counter[tuple[Stream, str]] = Counter()
        """Lines of which their stream has yet to tell, by the reason."""
        self._allowances: dict[Address, tuple[float, float]] = {}
        """The bytes that each function may still print, and when that was."""
        self._has_any, self._has_plenty = asyncio.Event(), asyncio.Event()
        self._writing = asyncio.Lock()
        self._log_throttle = LogThrottle(core.clock)
        functions.collection.watch(self._forget_allowance)
        core.tasks.start("Storing functions' output", self._write_for_ever)

    def hear(self, record: Started | Printed | Report) -> None:
        match record:
            case Printed():
                self._add_printed(record, self._within_rate(record))
            case Started():
                self._add(record, Form.PLATFORM, platform_lines.start_line(record))
            case Report():
                if abort := platform_lines.abort_of(record):
                    self._add_printed(record, abort.message.encode())
                self._add(record, Form.PLATFORM, platform_lines.report_lines(record, abort))

    async def flush(self) -> None:
        """Before a read, so that it sees all that this node has heard, and before a stop."""
        with suppress(ServiceUnavailable):
            await self._write()

    def _within_rate(self, printed: Printed) -> bytes | None:
        """The lines that fit. The time is the real one, since that is what a flood uses up."""
        function, data, now_s = printed.stream.function, printed.data, time.monotonic()
        rate = self._core.limits.max_log_bytes_per_second
        left, then_s = self._allowances.get(function, (rate * _BURST_S, now_s))
        left = min(rate * _BURST_S, left + (now_s - then_s) * rate)
        lines = data.count(b"\n") + 1
        cost = len(data) + lines * EVENT_OVERHEAD_BYTES
        if cost <= left:
            self._allowances[function] = left - cost, now_s
            return data
        kept, line_end, _ = data[: max(0, int(len(data) * left / cost))].rpartition(b"\n")
        kept_lines = kept.count(b"\n") + 1 if line_end else 0
        self._allowances[function] = left - len(kept) - kept_lines * EVENT_OVERHEAD_BYTES, now_s
        self._drop(printed.stream, lines - kept_lines, _FLOOD)
        return kept if line_end else None

    def _add_printed(self, record: Printed | Report, data: bytes | None) -> None:
        self._add(record, Form.PRINTED, data)
        if data is not None and self._core.output.to_server_log:
            name, request_id = record.stream.function.name, record.request_id
            for line in data.split(b"\n"):
                _server_log.info("%s %s %s", name, request_id, text_of(line).replace("\xa0", " "))

    def _add(self, record: Started | Printed | Report, form: Form, data: bytes | None) -> None:
        stream = record.stream
        if data is None:
            return
        if self._gathered_bytes + self._unwritten_bytes > _WAITING_BYTES_MAX:
            self._drop(stream, data.count(b"\n") + 1, _BACKLOG)
            return
        writer = Writer(stream.name, stream.function, stream.function_id, record.sources)
        run = NewRun(record.at_ms, writer, record.request_id, form, data)
        self._gathered[_group_of(stream)].append(run)
        self._gathered_bytes += len(data) + _RUN_OVERHEAD_BYTES
        self._has_any.set()
        if self._gathered_bytes > _WRITE_AT_BYTES:
            self._has_plenty.set()

    def _drop(self, stream: Stream, lines: int, reason: str) -> None:
        self._dropped[stream, reason] += lines
        self._has_any.set()
        self._count_dropped(_group_of(stream), lines, reason)

    def _count_dropped(self, group: Address, lines: int, reason: str) -> None:
        self._core.output.dropped_lines += lines
        if self._log_throttle.take((group, reason)):
            logger.warning("Lines for the log group %s are dropped: %s", group.name, reason)

    async def _write_for_ever(self) -> None:
        clock = self._core.clock
        while True:
            if not self._unwritten:
                await clock.wait(self._has_any, None)
                await clock.wait(self._has_plenty, _WRITE_AFTER_MS)
            await self._write()

    async def _write(self) -> None:
        async with self._writing:
            await self._write_packed()  # While the store is down, this raises.
            self._note_drops()
            for address, runs in self._gathered.items():
                packed = iter(self._archive.pack(runs).items())
                while some := dict(islice(packed, _CHUNKS_IN_A_WRITE)):
                    self._unwritten.append((address, some))
            self._gathered.clear()
            self._unwritten_bytes, self._gathered_bytes = self._gathered_bytes, 0
            await self._write_packed()

    async def _write_packed(self) -> None:
        while self._unwritten:
            address, packed = self._unwritten[0]
            try:
                group = await self._group(address, next(iter(packed.values())).writers[0])
                await self._archive.write(group, packed)
            except DiskLow:
                runs = (run for chunk in packed.values() for run in chunk.runs)
                lines = sum(run.data.count(b"\n") + 1 for run in runs)
                self._count_dropped(address, lines, _DISK_LOW)
            self._unwritten.popleft()
        self._unwritten_bytes = 0

    def _note_drops(self) -> None:
        for (stream, reason), lines in self._dropped.items():
            writer = Writer(stream.name, stream.function, stream.function_id)
            note = f"[keepq dropped {lines} lines here, because {reason}.]".encode()
            run = NewRun(self._core.clock.now_ms(), writer, "", Form.PRINTED, note)
            self._gathered[_group_of(stream)].append(run)
        self._dropped.clear()

    @retried
    async def _group(self, address: Address, writer: Writer) -> GroupEntry:
        collection = self._groups.collection
        await self.catalog.refresh()  # Another node may have deleted it, or made it.
        while (group := collection.get(address)) is None:
            function = self._functions.get(writer.function) if writer.function else None
            new = LogGroup(
                created_at_ms=self._core.clock.now_ms(),
                made_by_output=True,
                of_declared_function=bool(function and function.value.declaration),
            )
            await self.catalog.write(collection.put(address, new))
        return group

    def _forget_allowance(self, before: FunctionEntry | None, after: FunctionEntry | None) -> None:
        if before is not None and after is None:
            self._allowances.pop(before.address, None)


def _group_of(stream: Stream) -> Address:
    return Address(stream.function.account, stream.function.region, stream.group)
