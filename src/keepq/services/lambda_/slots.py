"""Concurrency slots. Whoever runs a function holds one, which counts against several quotas."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from keepq.base.clock import Clock
from keepq.base.limits import Limits
from keepq.services.lambda_.documents import Endpoint, Runnable
from keepq.services.lambda_.registry import FunctionEntry


class Quota(NamedTuple):
    key: str
    limit: int | None
    """None counts without limiting, so that a limit that is set later starts from the truth."""
    per_node: bool = False
    ceiling: int | None = None
    """For a limit that each node works out for itself: the highest applies, but at most this."""
    function_id: int | None = None
    """For a quota that all functions share, and of which each must be able to get a place."""


Slot = tuple[Quota, ...]

_PLACES_PER_SPARE = 16


def function_quotas(function: Runnable, limits: Limits) -> Slot:
    reserved = Quota(f"function/{function.function_id}", function.reserved_concurrency)
    if isinstance(function.program.code, Endpoint):
        return (reserved,)
    return reserved, Quota(
        "workers", limits.max_workers, per_node=True, function_id=function.function_id
    )


class Slots(Protocol):
    async def acquire(
        self,
        quotas: Sequence[Quota],
        *,
        timeout_ms: float | None = None,
        abandoned: asyncio.Future[None] | None = None,
    ) -> Slot | None:
        """Wait for room in every quota. None if time runs out or `abandoned` is done first.

        Among those who wait, the one that holds least of its first quota goes first, so a busy
        mapping cannot keep all the workers.
        """

    def release(self, slot: Slot) -> None:
        """Give back what `acquire` returned, once."""

    def kept_for_others(self, quota: Quota) -> int:
        """The places of a shared quota that this function may not take just now.

        A running invocation cannot be interrupted, so a place has to be free before it is needed.
        """

    def held_elsewhere(self, key: str) -> int:
        """By other nodes, as last heard. It is kept up only while this one holds or wants some."""

    def term(self) -> int:
        """Changes when this node's lease lapses: the slots it held may have gone to others."""


class LocalSlots:
    """The slots of a server that is alone."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._held: Counter[str] = Counter()
        self._waiting: dict[asyncio.Future[bool], Slot] = {}
        self._may_need_worker: set[int] = set()
        self._workers_held: Counter[int] = Counter()
        """Both are by function id."""

    def follow_function(self, before: FunctionEntry | None, after: FunctionEntry | None) -> None:
        """Give this to the `watch` of the functions' collection."""
        if before is not None:
            self._may_need_worker.discard(before.id)
        if after is not None and after.value.reserved_concurrency != 0:
            codes = (version.program.code for version in after.value.versions.values())
            if not all(isinstance(code, Endpoint) for code in codes):
                self._may_need_worker.add(after.id)
        self._serve_waiting()

    async def acquire(
        self,
        quotas: Sequence[Quota],
        *,
        timeout_ms: float | None = None,
        abandoned: asyncio.Future[None] | None = None,
    ) -> Slot | None:
        slot = tuple(quotas)
        if self._take(slot):
            return slot
        granted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        return await self._wait(slot, granted, timeout_ms, abandoned)

    async def _wait(
        self,
        slot: Slot,
        granted: asyncio.Future[bool],
        timeout_ms: float | None,
        abandoned: asyncio.Future[None] | None,
    ) -> Slot | None:
        self._waiting[granted] = slot
        try:
            return slot if await self._clock.answer(granted, timeout_ms, abandoned) else None
        except asyncio.CancelledError:
            if not granted.cancelled() and granted.result():
                self.release(slot)
            raise
        finally:
            del self._waiting[granted]

    def release(self, slot: Slot) -> None:
        self._held -= Counter(quota.key for quota in slot)
        self._workers_held -= Counter(_function_ids(slot))
        self._serve_waiting()

    def kept_for_others(self, quota: Quota) -> int:
        if quota.limit is None or quota.function_id not in self._workers_held:
            return 0
        running = len(self._workers_held.keys() & self._may_need_worker)
        without_any = len(self._may_need_worker) - running
        spare = quota.limit // _PLACES_PER_SPARE  # For functions that have yet to be created.
        return min(max(without_any, spare), quota.limit // 2)

    def held_elsewhere(self, key: str) -> int:
        return 0

    def term(self) -> int:
        return 0

    def awaits_lease(self) -> bool:
        """Whether somebody waits for slots that are free, but not yet this node's to give."""

        def is_free(quota: Quota) -> bool:
            held = self._held[quota.key] + self.held_elsewhere(quota.key)
            return quota.limit is None or held < quota.limit - self.kept_for_others(quota)

        return any(all(map(is_free, wanted)) for wanted in self._waiting.values())

    def _serve_waiting(self) -> None:
        by_share = sorted(self._waiting.items(), key=lambda item: self._held[item[1][0].key])
        for granted, wanted in by_share:
            if not granted.done() and self._take(wanted):
                granted.set_result(True)

    def _take(self, slot: Slot) -> bool:
        if not all(map(self._has_room, slot)):
            return False
        self._held.update(quota.key for quota in slot)
        self._workers_held.update(_function_ids(slot))
        return True

    def _has_room(self, quota: Quota) -> bool:
        if quota.limit is None:
            return True
        return self._held[quota.key] < quota.limit - self.kept_for_others(quota)


def _function_ids(slot: Slot) -> list[int]:
    return [quota.function_id for quota in slot if quota.function_id is not None]
