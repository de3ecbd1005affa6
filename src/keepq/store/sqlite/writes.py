"""The work that waits for a commit, and the callers who wait for it."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

_JOINED_ROWS_MAX = 320
_JOINED_BYTES_MAX = 8 * 1024 * 1024


class Write:
    """One caller's work. It may be rolled back and run again, so it touches only the database."""

    __slots__ = ("_answer", "_work", "error", "result")

    def __init__(self, work: Callable[[], Any], answer: asyncio.Future[Any]) -> None:
        self._work = work
        self._answer = answer
        self.result: Any = None
        self.error: Exception | None = None

    def run(self) -> None:
        self.result = self._work()

    def finish(self) -> None:
        if self._answer.done():
            return
        if self.error is None:
            self._answer.set_result(self.result)
        else:
            self._answer.set_exception(self.error)

    def apart(self) -> list["AnyWrite"]:
        return [self]


class JoinedWrite:
    """Calls of one kind, which share their statements. `work` gives a result for each item."""

    __slots__ = ("_calls", "_items", "_results", "_rows", "_size_bytes", "_work", "error")

    def __init__(self, work: Callable[[list[Any]], list[Any]]) -> None:
        self._work = work
        self._items: list[Any] = []
        self._calls: list[tuple[int, int, asyncio.Future[Any]]] = []
        """Each with the start and end of its items."""
        self._rows = self._size_bytes = 0
        self._results: list[Any] = []
        self.error: Exception | None = None

    def add(
        self, items: Sequence[Any], answer: asyncio.Future[Any], rows: int = 0, size_bytes: int = 0
    ) -> bool:
        """False if the work would get too long. There is always room for a first call."""
        self._rows += rows
        self._size_bytes += size_bytes
        if self._calls and (self._rows > _JOINED_ROWS_MAX or self._size_bytes > _JOINED_BYTES_MAX):
            return False
        start = len(self._items)
        self._items += items
        self._calls.append((start, len(self._items), answer))
        return True

    def run(self) -> None:
        self._results = self._work(self._items)

    def finish(self) -> None:
        for start, end, answer in self._calls:
            if answer.done():
                continue
            if self.error is None:
                answer.set_result(self._results[start:end])
            else:
                answer.set_exception(self.error)

    def apart(self) -> list["AnyWrite"]:
        """A write for each call, to find out whose fault a failure is."""
        writes: list[AnyWrite] = []
        for start, end, answer in self._calls:
            write = JoinedWrite(self._work)
            write.add(self._items[start:end], answer)
            writes.append(write)
        return writes


AnyWrite = Write | JoinedWrite
