"""Ways to stop a store in the middle of its work."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

from keepq.base.limits import Limits
from keepq.store.postgres.notifications import Notifications
from keepq.store.postgres.store import PostgresStore
from keepq.store.postgres.store_clock import StoreClock
from tests.support.store import Queue

_GATE = """
    CREATE FUNCTION wait_at_gate() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END';
    CREATE TRIGGER gate BEFORE INSERT ON keepq.payload
        FOR EACH ROW WHEN (NEW.data = 'slow') EXECUTE FUNCTION wait_at_gate();
    SELECT pg_advisory_lock(1);
"""
_BLOCKED = """
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND wait_event_type = 'Lock'
"""


class Race:
    """Runs each contender as far as it can get, on a connection of its own."""

    def __init__(self, store, clock):
        self._store = store
        self._clock = clock
        self._tasks = []

    async def __aenter__(self):
        self.connection = await self._store.database.connect()
        await self.connection.execute(_GATE)
        return self

    async def __aexit__(self, *exception):
        await self.connection.close()

    def node(self, queue, database=None):
        """The queue on a store that shares no statement with any other."""
        store_clock = StoreClock(self._store.database, self._clock, downtime_counts=False)
        notifications = Notifications(self._store.database, store_clock)
        if database is not None:
            database = SimpleNamespace(
                execute=database.execute,
                fetch=database.fetch,
                fetch_guarded=lambda *statement, extra_s=0: database.fetch(*statement),
                disk_was_full=lambda: False,
            )
        store = PostgresStore(
            database or self._store.database, notifications, store_clock, b"", Limits()
        )
        return Queue(store, queue.key.address.name, queue.storage)

    @asynccontextmanager
    async def uncommitted(self, queue):
        """What is done to the queue inside the block is committed at its end."""
        connection = await self._store.database.connect()
        try:
            async with connection.transaction():
                yield self.node(queue, connection)
        finally:
            await connection.close()

    async def start(self, work):
        """Return its task once that is done or waits for a lock. A send of "slow" always waits."""
        self._tasks.append(asyncio.ensure_future(work))
        async with asyncio.timeout(4):
            while await self.connection.fetchval(_BLOCKED) < sum(not t.done() for t in self._tasks):
                await asyncio.wait(self._tasks[-1:], timeout=0.002)
        return self._tasks[-1]

    async def finish(self):
        await self.connection.execute("SELECT pg_advisory_unlock(1)")
        await asyncio.wait(self._tasks)

    async def rewrite(self, function, old, new):
        query = "SELECT pg_get_functiondef($1::text::regproc)"
        source = await self.connection.fetchval(query, function)
        assert source.count(old) == 1
        await self.connection.execute(source.replace(old, new))
