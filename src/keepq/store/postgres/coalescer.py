"""Lets calls share a statement, and so a round trip and a commit."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Generic, TypeVar

from msgspec import Struct

from keepq.base.errors import ServiceUnavailable
from keepq.store.records import Conflict

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")
Result = TypeVar("Result")

STATEMENT_BYTES_MAX = 4 * 1024 * 1024
_STATEMENT_ITEMS_MAX = 500
# A statement costs a node as much as several calls. Waiting until no call has joined for a few
# iterations of the loop gathers those under way, and costs a lone call only microseconds.
_QUIET_ITERATIONS = 4
_ITERATIONS_MAX = 32


class _Call(Struct, Generic[Item, Result]):
    items: Sequence[Item]
    size_bytes: int
    answer: asyncio.Future[list[Result]]


class Coalescer(Generic[Key, Item, Result]):
    """For each key one statement is in flight, and the calls that arrive join the next.

    `run` gives a result for each item. It may stop short between two calls, though not before the
    first, and the rest are then run again. `Conflict` must depend on nothing but the key.
    """

    def __init__(
        self,
        run: Callable[[Key, list[Item]], Awaitable[Sequence[Result]]],
        items_max: int = _STATEMENT_ITEMS_MAX,
    ) -> None:
        self._run = run
        self._items_max = items_max
        self._waiting: dict[Key, deque[_Call[Item, Result]]] = {}
        self._runners: set[asyncio.Task[None]] = set()
        self._loop: asyncio.AbstractEventLoop

    def submit(
        self, key: Key, items: Sequence[Item], size_bytes: int = 0
    ) -> asyncio.Future[list[Result]]:
        """One call's items always stay together, even if they alone exceed the bounds."""
        if (waiting := self._waiting.get(key)) is None:
            waiting = self._waiting[key] = deque()
            self._loop = asyncio.get_running_loop()  # Asking for it is a system call.
            runner = self._loop.create_task(self._run_until_idle(key))
            self._runners.add(runner)
            runner.add_done_callback(self._runners.discard)
        answer = self._loop.create_future()
        waiting.append(_Call(items, size_bytes, answer))
        return answer

    async def finish(self) -> None:
        while self._runners:
            await asyncio.wait(self._runners)

    async def _run_until_idle(self, key: Key) -> None:
        waiting = self._waiting[key]
        try:
            while waiting:
                await self._gather(waiting)
                if calls := self._take(waiting):
                    await self._answer(key, calls)
        finally:
            for call in self._waiting.pop(key):
                call.answer.cancel()

    async def _gather(self, waiting: deque[_Call[Item, Result]]) -> None:
        quiet_iterations = 0
        for _ in range(_ITERATIONS_MAX):
            calls_before = len(waiting)
            await asyncio.sleep(0)
            quiet_iterations = quiet_iterations + 1 if len(waiting) == calls_before else 0
            if quiet_iterations == _QUIET_ITERATIONS:
                return

    def _take(self, waiting: deque[_Call[Item, Result]]) -> list[_Call[Item, Result]]:
        calls: list[_Call[Item, Result]] = []
        items = size_bytes = 0
        while waiting:
            call = waiting[0]
            if not call.answer.cancelled():
                items += len(call.items)
                size_bytes += call.size_bytes
                if calls and (items > self._items_max or size_bytes > STATEMENT_BYTES_MAX):
                    break
                calls.append(call)
            waiting.popleft()
        return calls

    async def _answer(self, key: Key, calls: list[_Call[Item, Result]]) -> None:
        waiting = self._waiting[key]
        try:
            results = await self._run(key, [item for call in calls for item in call.items])
        except ServiceUnavailable as error:
            # Those in line are told now, or each statement's worth would wait out its own timeout.
            _fail([*calls, *waiting], error)
            waiting.clear()
        except Exception as error:
            if isinstance(error, Conflict) or len(calls) == 1:
                _fail(calls, error)
            else:  # Nothing was committed. Find out whose fault it is.
                for call in calls:
                    await self._answer(key, [call])
        else:
            start = 0
            for index, call in enumerate(calls):
                end = start + len(call.items)
                if end > len(results):
                    waiting.extendleft(reversed(calls[index:]))
                    break
                if not call.answer.cancelled():
                    call.answer.set_result(list(results[start:end]))
                start = end


def _fail(calls: Sequence[_Call[Item, Result]], error: Exception) -> None:
    for call in calls:
        if not call.answer.cancelled():
            call.answer.set_exception(error)
