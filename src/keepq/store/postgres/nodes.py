"""What nodes share besides messages: their leases (`functions/leases.sql`) and statistics."""

import itertools
import time
import uuid
from collections.abc import Sequence

import msgspec

from keepq.store.postgres.database import Database
from keepq.store.protocol import LEASE_S, Grant, ShareRequest

_KEPT_S = 60
_RENEW = """
    SELECT * FROM keepq.renew_node($1::uuid, $2::bigint, $3::integer, $4::text::jsonb, $5::bytea)"""
_SET_STATUS = """
    UPDATE keepq.node SET status = $2::bytea
    WHERE id = $1::uuid AND status IS DISTINCT FROM $2::bytea"""
_POST = f"""
    WITH old AS (
        DELETE FROM keepq.bulletin WHERE (node_id, number) IN (
            SELECT node_id, number FROM keepq.bulletin
            WHERE posted_at < now() - interval '{_KEPT_S} s' FOR UPDATE SKIP LOCKED))
    INSERT INTO keepq.bulletin (node_id, number, sealed_body)
    VALUES ($1::uuid, $2::bigint, $3::bytea)"""
_READ = f"""
    SELECT node_id::text, number, sealed_body FROM keepq.bulletin
    WHERE node_id <> $1::uuid AND posted_at > now() - interval '{_KEPT_S} s'
        AND number > coalesce(($2::text::jsonb ->> node_id::text)::bigint, 0)
    ORDER BY posted_at, number LIMIT 300"""


class PostgresLeases:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._node_id = uuid.uuid4()
        self._renewals = itertools.count(1)
        self._status: bytes | None = None

    async def renew(self, requests: Sequence[ShareRequest]) -> dict[str, Grant]:
        return await self._renew(requests, LEASE_S)

    async def leave(self) -> None:
        await self._renew([], 0)

    async def set_status(self, status: bytes) -> None:
        self._status = status
        await self._database.fetch(_SET_STATUS, self._node_id, status)

    async def statuses(self) -> list[bytes]:
        # A renewal removes the dead. Unlike their expiry, it allows for an outage of the database.
        rows = await self._database.fetch("SELECT status FROM keepq.node WHERE status IS NOT NULL")
        return [status for (status,) in rows]

    async def _renew(self, requests: Sequence[ShareRequest], lease_s: int) -> dict[str, Grant]:
        rows = await self._database.fetch(
            _RENEW,
            self._node_id,
            next(self._renewals),
            lease_s,
            msgspec.json.encode([request._asdict() for request in requests]).decode(),
            self._status,
        )
        return {key: Grant(allowed, held_elsewhere) for key, allowed, held_elsewhere in rows}


class PostgresNodeStats:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._node_id = uuid.uuid4()
        self._numbers = itertools.count(1)
        self._last_read: dict[str, tuple[int, float]] = {}
        """For each node, the number of its latest statistics, and when they were read."""

    async def post(self, stats: bytes) -> None:
        await self._database.fetch(_POST, self._node_id, next(self._numbers), stats)

    async def read(self) -> list[bytes]:
        now_s = time.monotonic()
        self._last_read = {
            node: last for node, last in self._last_read.items() if last[1] > now_s - 2 * _KEPT_S
        }
        numbers = {node: number for node, (number, _) in self._last_read.items()}
        rows = await self._database.fetch(
            _READ, self._node_id, msgspec.json.encode(numbers).decode()
        )
        self._last_read |= {node: (number, now_s) for node, number, _ in rows}
        return [encrypted for _, _, encrypted in rows]
