"""The nodes' bulletins in PostgreSQL."""

import itertools
import time
import uuid

import msgspec

from keepq.store.postgres.database import Database

_KEPT_S = 60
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


class PostgresNodeStats:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._node_id = uuid.uuid4()
        self._numbers = itertools.count(1)
        self._last_read: dict[str, tuple[int, float]] = {}
        """For each node, the number of its latest bulletin, and when that was read."""

    async def post(self, bulletin: bytes) -> None:
        await self._database.fetch(_POST, self._node_id, next(self._numbers), bulletin)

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
        return [sealed for _, _, sealed in rows]
