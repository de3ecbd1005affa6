"""The shared commit: writes that are waiting run in one transaction, and share one sync.

It all happens on the event loop, and a transaction never spans an iteration of it. So reads between
commits see only what is durable, and every piece of work has to be short.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import apsw

from keepq.base.latency import Histogram
from keepq.store.sqlite.disk import Disk, Failures, RunAgain
from keepq.store.sqlite.salvage import Salvage
from keepq.store.sqlite.store_clock import StoreClock
from keepq.store.sqlite.tables import Tables

T = TypeVar("T")
Item = TypeVar("Item")

# A request crosses several iterations of the loop on its way here. Waiting until none has joined
# for a few gathers those under way, and costs a lone request only microseconds.
_QUIET_ITERATIONS = 3
_ITERATIONS_MAX = 12
_TRANSACTION_S_MAX = 0.02
"""Work that has not started by then goes into the next transaction."""

_JOINED_ROWS_MAX = 320
_JOINED_BYTES_MAX = 8 * 1024 * 1024


class Write:
    """Calls of one kind, which share their statements. `work` gives a result for each item.

    It may be rolled back and run again, so it touches only the database.
    """

    __slots__ = ("_calls", "_items", "_results", "_rows", "_size_bytes", "_work", "error", "leads")

    def __init__(self, work: Callable[[list[Any]], list[Any]]) -> None:
        self._work = work
        self._items: list[Any] = []
        self._calls: list[tuple[int, int, asyncio.Future[Any]]] = []
        """Each with the start and end of its items."""
        self._rows = self._size_bytes = 0
        self._results: list[Any] = []
        self.error: Exception | None = None
        self.leads = False
        """Whether it has to start a transaction, since it may spoil it."""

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

    def apart(self) -> list["Write"]:
        """A write for each call, to find out whose fault a failure is."""
        writes: list[Write] = []
        for start, end, answer in self._calls:
            write = Write(self._work)
            write.add(self._items[start:end], answer)
            writes.append(write)
        return writes


class SharedCommit:
    def __init__(
        self,
        tables: Tables,
        store_clock: StoreClock,
        disk: Disk | None,
        failures: Failures,
        salvage: Salvage,
    ) -> None:
        self.failing = False
        """Whether the latest commit that had something to write failed."""
        self.latency = Histogram()
        self._tables = tables
        self._connection = tables.connection
        self._store_clock = store_clock
        self._disk = disk
        self._failures = failures
        self._salvage = salvage
        self._full_in_a_row = 0
        self._waiting: deque[Write] = deque()
        self._joinable: dict[Hashable, Write] = {}
        self._calls = 0
        self._scheduled: asyncio.Handle | None = None
        self._loop: asyncio.AbstractEventLoop

    async def submit(self, work: Callable[[], T]) -> T:
        """It runs after all earlier work, and before all later work."""
        answer = self.join(object(), lambda _: [work()], [None], rows=1)
        self._joinable.clear()
        [result] = await answer
        return result

    def join(
        self,
        key: Hashable,
        work: Callable[[list[Item]], list[T]],
        items: Sequence[Item],
        rows: int,
        size_bytes: int = 0,
    ) -> asyncio.Future[list[T]]:
        """The items go to the work of a waiting call with the same key, if it has room."""
        answer: asyncio.Future[list[T]] = self._new_answer()
        write = self._joinable.get(key)
        if write is None or not write.add(items, answer, rows, size_bytes):
            write = self._joinable[key] = Write(work)
            write.add(items, answer, rows, size_bytes)
            self._waiting.append(write)
        return answer

    def flush(self) -> None:
        if self._scheduled is not None:
            self._scheduled.cancel()
            self._scheduled = None
        while self._waiting:
            self._commit()

    def _new_answer(self) -> asyncio.Future[T]:
        self._calls += 1
        if self._scheduled is None:
            self._loop = asyncio.get_running_loop()  # Asking for it is a system call.
            self._scheduled = self._loop.call_soon(self._gather, 1, 0, self._calls)
        return self._loop.create_future()

    def _gather(self, iterations: int, quiet_iterations: int, calls_before: int) -> None:
        quiet_iterations = quiet_iterations + 1 if self._calls == calls_before else 0
        if quiet_iterations >= _QUIET_ITERATIONS or iterations >= _ITERATIONS_MAX:
            self._scheduled = None
            self._commit()
            iterations = quiet_iterations = 0
        if self._waiting:
            self._scheduled = self._loop.call_soon(
                self._gather, iterations + 1, quiet_iterations, self._calls
            )

    def _commit(self) -> None:
        if self._disk is not None:
            self._disk.forget_room()
        self._joinable.clear()
        taken = [self._waiting.popleft()]
        begun_s = time.monotonic()
        changes_before = self._connection.total_changes()
        try:
            if self._disk is not None:
                self._disk.require_own_bytes()
            self._connection.execute("BEGIN")
            until_s = begun_s + _TRANSACTION_S_MAX
            self._run(taken[-1])
            while self._waiting and not self._waiting[0].leads and time.monotonic() < until_s:
                taken.append(self._waiting.popleft())
                self._run(taken[-1])
        except RunAgain as error:
            return self._recover(error, blamed=[], innocent=taken)
        except Exception as error:
            self.failing |= isinstance(error, apsw.IOError | apsw.FullError)
            if self._salvage.may_help(error):
                self._recover(RunAgain(), blamed=[], innocent=taken)
                return self._salvage.run(error)
            if isinstance(error, apsw.CorruptError) and not self._failures.found_damage:
                self._failures.note_damage()  # From now on, statements keep off other rows.
                return self._recover(error, blamed=[], innocent=taken)
            if len(suspects := taken[-1].apart()) > 1:
                return self._recover(error, blamed=[], innocent=taken[:-1] + suspects)
            if len(taken) > 1 and not isinstance(error, apsw.Error):
                # The others commit first. Told now, its caller could retry into their next
                # transaction and spoil that too, for ever.
                taken[-1].leads = True
                return self._recover(error, blamed=[], innocent=taken)
            return self._recover(error, blamed=taken[-1:], innocent=taken[:-1])
        version_before = self._connection.data_version()
        try:
            self._tables.save_counters()
            wrote = self._connection.total_changes() != changes_before
            if wrote:
                self._store_clock.save()
                self._tables.execute("UPDATE store SET commits = commits + 1")
            self._connection.execute("COMMIT")
        except Exception as error:
            self.failing = True
            # The error may come from the checkpoint after it. A second run would double the work.
            may_repeat = self._connection.data_version() == version_before
            return self._recover(error, blamed=taken, innocent=[], may_repeat=may_repeat)
        if wrote:
            self.failing = False
            self._full_in_a_row = 0
            self.latency.observe(time.monotonic() - begun_s)
        for write in taken:
            write.finish()
        return None

    def _run(self, write: Write) -> None:
        """Raises if the write failed halfway, or for one of several callers.

        Savepoints would spare the others a second run, but would slow every write. A refusal
        normally comes before any change.
        """
        changes_before = self._connection.total_changes()
        write.error = None
        try:
            write.run()
        except Exception as error:
            changed = self._connection.total_changes() != changes_before
            if (
                changed
                or isinstance(error, apsw.Error | UnicodeDecodeError | RunAgain)
                or len(write.apart()) > 1
            ):
                raise
            write.error = error

    def _recover(
        self,
        error: Exception,
        *,
        blamed: list[Write],
        innocent: list[Write],
        may_repeat: bool = True,
    ) -> None:
        self._tables.forget_counters()
        self._store_clock.forget_saved()
        if self._connection.in_transaction:
            with suppress(apsw.Error):  # Then the next BEGIN fails, and we come here again.
                self._connection.execute("ROLLBACK")
        if isinstance(error, apsw.FullError) and self._make_room() and may_repeat:
            blamed, innocent = [], innocent + blamed
        elif isinstance(error, apsw.Error | UnicodeDecodeError):
            error = self._failures.unavailable(error)
        for write in blamed:
            write.error = error
            write.finish()
        self._waiting.extendleft(reversed(innocent))

    def _make_room(self) -> bool:
        """True if the work is worth another try."""
        if self._disk is None:
            return False
        self._full_in_a_row += 1
        if self._full_in_a_row == 1 and self._disk.rewind_log():
            return True
        return self._disk.release_reserve()
