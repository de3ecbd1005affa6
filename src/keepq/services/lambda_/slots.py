"""Concurrency slots. Whoever runs a function holds one, which counts against several quotas."""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from keepq.base.clock import Clock
from keepq.base.limits import Limits
from keepq.services.lambda_.documents import Endpoint, FunctionEntry, Runnable

_HANDLER_PROCESSES = "workers"
_PLACES_PER_SPARE = 16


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
"""The quota of whoever asks, then those of the function."""

_Waiting = dict[asyncio.Future[bool], Slot]


def function_quotas(function: Runnable, limits: Limits) -> Slot:
    reserved = Quota(f"function/{function.function_id}", function.reserved_concurrency)
    if isinstance(function.program.code, Endpoint):
        return (reserved,)
    return reserved, Quota(
        _HANDLER_PROCESSES, limits.max_workers, per_node=True, function_id=function.function_id
    )


class Slots:
    """The slots of a server that is alone."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._held: Counter[str] = Counter()
        self._waiting: _Waiting = {}
        self._lines: dict[str, OrderedDict[Slot, _Waiting]] = {}
        """Those who wait, by each key that limits them and then by their function's quotas.

        So a release looks only at those whom it can help, and passes over a function at once.
        """
        self._may_need_process: set[int] = set()
        self._processes_held: Counter[int] = Counter()
        """Both are by function id."""

    async def join(self) -> None:
        """This, `start` and `stop` have work to do only in a cluster."""

    def start(self) -> None:
        pass

    async def stop(self) -> None:
        pass

    def follow_function(self, before: FunctionEntry | None, after: FunctionEntry | None) -> None:
        """Give this to the `watch` of the functions' collection."""
        if before is not None:
            self._may_need_process.discard(before.id)
        if after is not None and after.value.reserved_concurrency != 0:
            codes = (version.program.code for version in after.value.versions.values())
            if not all(isinstance(code, Endpoint) for code in codes):
                self._may_need_process.add(after.id)
        self._serve(self._waiting_for(_HANDLER_PROCESSES))

    async def acquire(
        self,
        quotas: Sequence[Quota],
        *,
        timeout_ms: float | None = None,
        abandoned: asyncio.Future[None] | None = None,
    ) -> Slot | None:
        """Wait for room in every quota. None if time runs out or `abandoned` is done first.

        Among those who wait, the one that holds least of its first quota goes first, so a busy
        mapping cannot keep all the handler processes.
        """
        slot = tuple(quotas)
        if self._take(slot):
            return slot
        granted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        return await self._wait(slot, granted, timeout_ms, abandoned)

    def release(self, slot: Slot) -> None:
        """Give back what `acquire` returned, once."""
        for quota in slot:
            _decrement(self._held, quota.key)
            if quota.function_id is not None:
                _decrement(self._processes_held, quota.function_id)
        for quota in reversed(slot):  # The one that most compete for comes first.
            self._serve(self._waiting_for(quota.key))

    def kept_for_others(self, quota: Quota) -> int:
        """The places of a shared quota that this function may not take just now.

        A running invocation cannot be interrupted, so a place has to be free before it is needed.
        """
        if quota.limit is None or quota.function_id not in self._processes_held:
            return 0
        running = len(self._may_need_process.intersection(self._processes_held))
        without_any = len(self._may_need_process) - running
        spare = quota.limit // _PLACES_PER_SPARE  # For functions that have yet to be created.
        return min(max(without_any, spare), quota.limit // 2)

    def held_elsewhere(self, key: str) -> int:
        """By other nodes, as last heard. It is kept up only while this one holds or wants some."""
        return 0

    def term(self) -> int:
        """Changes when this node's lease lapses: the slots it held may have gone to others."""
        return 0

    def awaits_lease(self) -> bool:
        """Whether somebody waits for slots that are free, but not yet this node's to give."""

        def is_free(quota: Quota) -> bool:
            held = self._held[quota.key] + self.held_elsewhere(quota.key)
            return quota.limit is None or held < quota.limit - self.kept_for_others(quota)

        return any(all(map(is_free, wanted)) for wanted in self._waiting.values())

    async def _wait(
        self,
        slot: Slot,
        granted: asyncio.Future[bool],
        timeout_ms: float | None,
        abandoned: asyncio.Future[None] | None,
    ) -> Slot | None:
        keys, line = [quota.key for quota in slot if quota.limit is not None], slot[1:]
        self._waiting[granted] = slot
        for key in keys:
            self._lines.setdefault(key, OrderedDict()).setdefault(line, {})[granted] = slot
        try:
            return slot if await self._clock.answer(granted, timeout_ms, abandoned) else None
        except asyncio.CancelledError:
            if _was_granted(granted):
                self.release(slot)
            raise
        finally:
            del self._waiting[granted]
            for key in keys:
                self._leave_line(key, line, granted)

    def _leave_line(self, key: str, line: Slot, granted: asyncio.Future[bool]) -> None:
        lines = self._lines[key]
        del lines[line][granted]
        if not lines[line]:
            del lines[line]
        elif _was_granted(granted):
            lines.move_to_end(line)  # Functions take turns.
        if not lines:
            del self._lines[key]

    def _waiting_for(self, key: str) -> Iterator[tuple[asyncio.Future[bool], Slot]]:
        """It is lazy, and so ends as soon as those whom it gave have taken what was free."""
        for line, waiting in self._lines.get(key, {}).items():
            if key == _HANDLER_PROCESSES and line and self._held[key] == line[-1].limit:
                return
            for each in waiting.items():
                if not all(map(self._has_room, line)):
                    break
                yield each

    def _serve(self, waiting: Iterable[tuple[asyncio.Future[bool], Slot]]) -> None:
        """Those who hold nothing are served as they come, then the others by what they hold."""
        holding = []
        for granted, slot in waiting:
            if self._held[slot[0].key]:
                holding.append((granted, slot))
            else:
                self._grant(granted, slot)
        for granted, slot in sorted(holding, key=lambda each: self._held[each[1][0].key]):
            self._grant(granted, slot)

    def _grant(self, granted: asyncio.Future[bool], slot: Slot) -> None:
        if not granted.done() and self._take(slot):
            granted.set_result(True)

    def _take(self, slot: Slot) -> bool:
        if not all(map(self._has_room, slot)):
            return False
        for quota in slot:
            self._held[quota.key] += 1
            if quota.function_id is not None:
                self._processes_held[quota.function_id] += 1
        return True

    def _has_room(self, quota: Quota) -> bool:
        if quota.limit is None:
            return True
        return self._held[quota.key] < quota.limit - self.kept_for_others(quota)


def _was_granted(granted: asyncio.Future[bool]) -> bool:
    return granted.done() and not granted.cancelled() and granted.result()


def _decrement(counts: Counter[Any], key: object) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]
