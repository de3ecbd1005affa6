"""Bugs that the checker must catch. `torture.launch` applies them to a server."""

import asyncio

from keepq.services.fanout.service import Fanout
from keepq.services.sqs.waiters import Waiters
from keepq.services.timetable.service import Timetable
from keepq.store.postgres.store import PostgresStore
from keepq.store.records import Accepted
from keepq.store.sqlite import ready
from keepq.store.sqlite.store import SqliteStore

_COMMIT_LAG_S = 0.3
_SECOND_COMMIT_LAG_S = 2
"""Uploads and occurrences are few, and a kill has to fall between the commits of one."""


def reply_before_commit() -> None:
    for store in (SqliteStore, PostgresStore):
        store.send = _answering_early(store.send)
    wake = Waiters.wake

    def wake_twice(*arguments, **options):
        """Or a mapping would sleep through the late commit, and the drain would wait for it."""
        wake(*arguments, **options)
        asyncio.get_running_loop().call_later(
            2 * _COMMIT_LAG_S, lambda: wake(*arguments, **options)
        )

    Waiters.wake = wake_twice


def notify_after_commit() -> None:
    """A bucket's notifications follow its object, in a transaction of their own."""
    deliver = Fanout.deliver

    async def deliver_later(fanout, deliveries, writes=(), **options):
        await deliver(fanout, [], writes, **options)
        await asyncio.sleep(_SECOND_COMMIT_LAG_S)
        return await deliver(fanout, deliveries)

    Fanout.deliver = deliver_later


def record_after_firing() -> None:
    """An occurrence leaves the timetable after its delivery, in a transaction of its own."""

    async def commit_in_two(timetable, firings):
        await timetable._fanout.deliver([each.delivery for each in firings])
        await asyncio.sleep(_SECOND_COMMIT_LAG_S)
        await timetable._fanout.deliver([], [write for each in firings for write in each.writes])

    Timetable._commit = commit_in_two


def no_group_lock() -> None:
    """SQLite hands out any visible FIFO message, even while an earlier one is held."""

    def visible_batches(tables, storage, now_ms, count, limit, *_):
        oldest = tables.select("WHERE backlog_id = ? ORDER BY sequence LIMIT 200", (storage.id,))
        visible = [row for row in oldest if row.hidden_until(storage) <= now_ms]
        return [visible[number * limit :][:limit] for number in range(count)]

    ready._fifo_batches = visible_batches


def _answering_early(send):
    commits = set()

    async def commit_later(store, messages):
        await asyncio.sleep(_COMMIT_LAG_S)
        await send(store, messages)

    async def answer_early(store, messages):
        commit = asyncio.create_task(commit_later(store, messages))
        commits.add(commit)
        commit.add_done_callback(commits.discard)
        return [Accepted(message.message_id, 0, duplicate=False) for _, message in messages]

    return answer_early
