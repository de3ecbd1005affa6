"""A node's lease in PostgreSQL. The rules are in `functions/leases.sql`."""

import itertools
import uuid
from collections.abc import Sequence

import msgspec

from keepq.store.leases import LEASE_S, Ask, Grant
from keepq.store.postgres.database import Database


class PostgresLeases:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._node_id = uuid.uuid4()
        self._renewals = itertools.count(1)

    async def renew(self, asks: Sequence[Ask]) -> dict[str, Grant]:
        return await self._renew(asks, LEASE_S)

    async def leave(self) -> None:
        await self._renew([], 0)

    async def _renew(self, asks: Sequence[Ask], lease_s: int) -> dict[str, Grant]:
        rows = await self._database.fetch(
            "SELECT * FROM keepq.renew_node($1::uuid, $2::bigint, $3::integer, $4::text::jsonb)",
            self._node_id,
            next(self._renewals),
            lease_s,
            msgspec.json.encode([ask._asdict() for ask in asks]).decode(),
        )
        return {key: Grant(allowed, held_elsewhere) for key, allowed, held_elsewhere in rows}
