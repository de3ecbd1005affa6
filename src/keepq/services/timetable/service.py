"""Fires what is due.

Every node does so. One transaction removes an occurrence from the timetable at its version, stores
its messages and adds the next. So it is delivered once, whoever dies and whoever else tries.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from keepq.base.errors import ServiceUnavailable
from keepq.base.log_throttle import LogThrottle
from keepq.base.tasks import yield_to_requests
from keepq.resources.core import Core
from keepq.services.fanout.routes import Delivery, Refusal
from keepq.services.fanout.service import Fanout, TooManyCopies
from keepq.services.timetable.entries import PARTITION, Occurrence, due_by
from keepq.store.items import Change, KeyRange
from keepq.store.records import Conflict

_LOOK_EVERY_MS = 1_000
_POSTPONED_MS = 60_000
_OCCURRENCES_PER_STEP = 100
_LOST_RACES_COUNTED = 7
"""So a node that keeps losing pauses for up to 128 ms."""
_BODY_LENGTH_PER_COMMIT = 1024 * 1024

logger = logging.getLogger(__name__)


class Firing(NamedTuple):
    occurrence: Occurrence
    delivery: Delivery
    writes: Sequence[Change]
    """They must conflict if the owner has changed since it was read."""
    next_ms: int | None


class Owners(Protocol):
    """The schedules, or the rules."""

    def firings(self, due: Sequence[Occurrence], now_ms: int) -> AsyncIterator[Firing]:
        """It stores nothing, and leaves out those whose series has ended."""


class Timetable:
    def __init__(self, core: Core, fanout: Fanout, owners: Callable[[str], Owners]) -> None:
        self._catalog = core.catalog
        self._core = core
        self._fanout = fanout
        self._owners = owners
        self._woken = asyncio.Event()
        self._has_changed = False
        self._log_throttle = LogThrottle(core.clock)
        core.tasks.start("Firing schedules", self._run)

    def wake(self) -> None:
        """Call it after adding an occurrence."""
        self._has_changed = True
        self._woken.set()

    async def _run(self) -> None:
        while True:
            self._has_changed = False
            try:
                next_ms = await self._step()
            except ServiceUnavailable as error:
                if self._log_throttle.take(None):
                    logger.warning("Schedules wait for the store: %s", error.message)
                next_ms = self._core.clock.now_ms() + _LOOK_EVERY_MS
            await yield_to_requests()
            await self._wait(next_ms)

    async def _wait(self, until_ms: int | None) -> None:
        """In short naps, since the wall clock may step and the machine may sleep."""
        clock, is_alone = self._core.clock, self._core.leases is None
        while not self._has_changed:
            nap_ms = None if is_alone else _LOOK_EVERY_MS
            if until_ms is not None:
                nap_ms = min(until_ms - clock.now_ms(), _LOOK_EVERY_MS)
                if nap_ms <= 0:
                    return
            await clock.wait(self._woken, nap_ms)
            if not is_alone:  # Another node may have added an earlier one.
                return

    async def _step(self) -> int | None:
        """Fire the earliest of those that are due. Returns when to look again."""
        contested, fruitless_tries = None, 0
        while first := await self._read(KeyRange(PARTITION), limit=1):
            [earliest], now_ms = first, self._core.clock.now_ms()
            if earliest.due_ms > now_ms:
                return earliest.due_ms
            if earliest != contested:  # Losing to another node is no sign of damage.
                contested, fruitless_tries = earliest, min(fruitless_tries, _LOST_RACES_COUNTED)
            revision = self._catalog.revision
            try:
                due = await self._read(due_by(now_ms), _OCCURRENCES_PER_STEP)
                await self._fire_or_postpone(due, now_ms)
            except Conflict:
                fruitless_tries = await self._catalog.recover(revision, fruitless_tries)
            else:
                return now_ms
        return None

    async def _fire_or_postpone(self, versions: dict[Occurrence, int], now_ms: int) -> None:
        """One that cannot be fired, say for a time zone that this node lacks, holds up no other."""
        try:
            await self._fire(dict(versions), now_ms)
        except (Conflict, ServiceUnavailable):
            raise
        except Exception:
            if len(versions) != 1:
                for occurrence, version in versions.items():
                    await self._fire_or_postpone({occurrence: version}, now_ms)
                return
            [(occurrence, version)] = versions.items()
            kind, address = occurrence.owner
            logger.exception("The %s %s failed, and is tried again in a minute", kind, address.name)
            later = occurrence._replace(due_ms=now_ms + _POSTPONED_MS)
            await self._core.store.write([occurrence.removed(version), later.added()])

    async def _fire(self, versions: dict[Occurrence, int], now_ms: int) -> None:
        # After the read, so that no new series passes for one that is gone.
        await self._catalog.refresh()
        by_kind: defaultdict[str, list[Occurrence]] = defaultdict(list)
        for occurrence in versions:
            by_kind[occurrence.owner.kind].append(occurrence)
        batch: list[Firing] = []
        length = 0
        for kind, due in by_kind.items():
            async for firing in self._owners(kind).firings(due, now_ms):
                batch.append(_recorded(firing, versions.pop(firing.occurrence)))
                length += sum(len(copy.message.body) for copy in firing.delivery.copies)
                if length > _BODY_LENGTH_PER_COMMIT:
                    await self._commit(batch)
                    batch, length = [], 0
        await self._commit(batch)
        if versions:
            await self._core.store.write([each.removed(at) for each, at in versions.items()])
        await self._catalog.refresh()

    async def _read(self, keys: KeyRange, limit: int) -> dict[Occurrence, int]:
        """Each with its version."""
        items = self._core.items.scan(keys, limit=limit, values=False)
        return {Occurrence.of_key(item.key): item.version async for item in items}

    async def _commit(self, firings: Sequence[Firing]) -> None:
        writes = [write for each in firings for write in each.writes]
        try:
            await self._fanout.deliver([each.delivery for each in firings], writes)
        except TooManyCopies as error:
            if len(firings) > 1:
                for firing in firings:
                    await self._commit([firing])
                return
            # It would never fit, and must not hold up those behind it.
            refusal = Refusal("INVALID_PARAMETER", error.message)
            source, copies = firings[0].delivery
            refused = [replace(copy, refusal=refusal) for copy in copies]
            await self._fanout.deliver([Delivery(source, refused)], writes)


def _recorded(firing: Firing, version: int) -> Firing:
    writes = [firing.occurrence.removed(version), *firing.writes]
    if firing.next_ms is not None:
        writes.append(firing.occurrence._replace(due_ms=firing.next_ms).added())
    return firing._replace(writes=writes)
