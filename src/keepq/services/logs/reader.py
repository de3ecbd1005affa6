"""Finds a group's events for a caller, a page at a time."""

import logging
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing
from functools import cache, partial
from typing import NamedTuple

from msgspec import Struct, structs

from keepq.base.address import Caller
from keepq.base.log_throttle import LogThrottle
from keepq.base.tasks import TimeSlice
from keepq.encryption.master_key import Unreadable
from keepq.resources.core import Core
from keepq.services.lambda_.output_rights import WITHHELD, OutputRights
from keepq.services.logs import chunks
from keepq.services.logs.archive import Archive
from keepq.services.logs.chunks import POSITION_MAX, Form, Run, Writer
from keepq.services.logs.groups import GroupEntry
from keepq.store.items import KeyRange
from keepq.telemetry.output import text_of

EVENTS_MAX = 10_000
_PAGE_BYTES = 1024 * 1024
_SEARCHED_BYTES = 16 * 1024 * 1024
"""Then a page ends, even if it is empty."""
_CHUNKS_AT_ONCE = 100

logger = logging.getLogger(__name__)


class Query(Struct, frozen=True, kw_only=True):
    start: int = 0
    end: int = POSITION_MAX
    """Positions. The end is the first that is left out."""
    descending: bool = False
    limit: int = EVENTS_MAX
    from_writer: Callable[[Writer], bool] = lambda writer: True
    request_id: str = ""
    """Or the start of one."""
    matches: Callable[[str], bool] | None = None
    platform_lines: bool = True

    def past(self, position: int) -> "Query":
        if self.descending:
            return structs.replace(self, end=position)
        return structs.replace(self, start=position + 1)


class Event(NamedTuple):
    position: int
    at_ms: int
    ingested_at_ms: int
    writer: Writer
    request_id: str
    text: str


class EventPage(NamedTuple):
    events: list[Event]
    """In the query's order."""
    reached: int | None
    """The last position that was looked at, unless that was the end."""


class _PlacedRun(NamedTuple):
    position: int
    ingested_at_ms: int
    writer: Writer
    run: Run


class Reader:
    def __init__(self, core: Core, archive: Archive, rights: OutputRights) -> None:
        self._core = core
        self._archive = archive
        self._rights = rights
        self._log_throttle = LogThrottle(core.clock)

    async def read(self, caller: Caller, group: GroupEntry, query: Query) -> EventPage:
        """A note stands for each stretch of output that the caller may not read."""
        kept_from = chunks.position_at(self._archive.kept_from_ms(group))
        query = structs.replace(query, start=max(query.start, kept_from))
        is_open = cache(partial(self._is_open, caller))
        events: list[Event] = []
        page_bytes = searched_bytes = 0
        time_slice = TimeSlice()
        async with aclosing(self._runs(group, query)) as runs:
            async for placed in runs:
                if time_slice.is_over():
                    await time_slice.pause()
                if searched_bytes > _SEARCHED_BYTES:
                    # All before this run has been looked at.
                    after = chunks.run_end(placed.position)
                    return EventPage(events, after if query.descending else placed.position - 1)
                searched_bytes += len(placed.run.data) + 100
                if not _is_asked_for(placed, query):
                    continue
                may_read = is_open(placed.writer)
                if not may_read and events and events[-1].text is WITHHELD:
                    events.pop()  # The note moves on, so that a reader resumes past the stretch.
                for event in _events(placed, query, may_read=may_read):
                    page_bytes += len(event.text) + chunks.EVENT_OVERHEAD_BYTES
                    if events and (len(events) >= query.limit or page_bytes > _PAGE_BYTES):
                        return EventPage(events, events[-1].position)
                    events.append(event)
        return EventPage(events, None)

    async def read_merged(
        self, caller: Caller, groups: Sequence[GroupEntry], query: Query
    ) -> EventPage:
        sign = -1 if query.descending else 1
        events: list[Event] = []
        reached = None
        for group in groups:
            page = await self.read(caller, group, query)
            events = sorted(events + page.events, key=lambda event: sign * event.position)
            if page.reached is not None:
                reached = page.reached
                events = [each for each in events if sign * each.position <= sign * reached]
            if len(events) > query.limit:
                del events[query.limit :]
                reached = events[-1].position
            if reached is not None:  # The other groups need not be read any further.
                bound = {"start": reached} if query.descending else {"end": reached + 1}
                query = structs.replace(query, **bound)
        return EventPage(events, reached)

    def _is_open(self, caller: Caller, writer: Writer) -> bool:
        return writer.function is None or self._rights.may_read(
            caller, writer.function, writer.function_id, writer.sources
        )

    async def _runs(self, group: GroupEntry, query: Query) -> AsyncGenerator[_PlacedRun, None]:
        """In order. The chunks of one second overlap, so they are sorted together."""
        if query.start >= query.end:
            return
        keys: KeyRange | None = KeyRange(
            chunks.events_of(group.id),
            chunks.second_key(chunks.time_ms(query.start)),
            chunks.second_key(chunks.time_ms(query.end) + 1000),
            query.descending,
        )
        second: list[_PlacedRun] = []
        second_ms = None
        while keys is not None:
            page = await self._core.store.read_items(
                keys, limit=_CHUNKS_AT_ONCE, max_bytes=_PAGE_BYTES, values=True
            )
            for stored in page.items:
                if chunks.second_ms(stored.key) != second_ms:
                    for placed in sorted(second, reverse=query.descending):
                        yield placed
                    second, second_ms = [], chunks.second_ms(stored.key)
                try:
                    item = await self._core.items.decrypt(keys.partition, stored)
                except Unreadable:
                    if self._log_throttle.take(group.id):
                        logger.warning("Damaged logs of %s were skipped", group.address.name)
                    continue
                chunk = chunks.decode_chunk(item.data)
                for index, run in enumerate(chunk.runs):
                    position = chunks.run_position(item.key, index, run.at_ms)
                    if query.start < chunks.run_end(position) and position < query.end:
                        writer = chunk.writers[run.writer]
                        second.append(_PlacedRun(position, chunk.ingested_at_ms, writer, run))
            keys = page.rest
        for placed in sorted(second, reverse=query.descending):
            yield placed


def _is_asked_for(placed: _PlacedRun, query: Query) -> bool:
    return (
        placed.run.request_id.startswith(query.request_id)
        and (query.platform_lines or placed.run.form != Form.PLATFORM)
        and query.from_writer(placed.writer)
    )


def _events(placed: _PlacedRun, query: Query, *, may_read: bool) -> Iterator[Event]:
    position, ingested_at_ms, writer, run = placed
    if not may_read:
        # A search of what is withheld would tell what it holds.
        if query.matches is None and query.start <= position:
            yield Event(position, run.at_ms, ingested_at_ms, writer, "", WITHHELD)
        return
    is_put = run.form == Form.PUT
    lines = [run.data] if is_put else run.data.split(b"\n")
    places = range(max(0, query.start - position), min(len(lines), query.end - position))
    for place in reversed(places) if query.descending else places:
        text = lines[place].decode() if is_put else text_of(lines[place])
        if query.matches is None or query.matches(text):
            yield Event(position + place, run.at_ms, ingested_at_ms, writer, run.request_id, text)
