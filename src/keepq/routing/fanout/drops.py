"""Keeps a trace of the copies that no queue took.

Each leaves an empty note in the backlog of its topic or bus, in the publish's own transaction.
The note's FIFO group names the route and the cause, so the store's group rows do the counting.
"""

import logging
from collections.abc import Sequence
from typing import NamedTuple, cast

from keepq.model.clock import Clock
from keepq.model.ids import new_id
from keepq.routing.routes import RefusalCode, Route, SourceEntry
from keepq.store.protocol import Store
from keepq.store.records import Backlog, NewMessage, Payload
from keepq.telemetry.log_ration import LogRation

DROPS_KEPT_S = 24 * 3600

_CAUSES: dict[RefusalCode, str] = {
    "NO_RESOURCE": "does not exist",
    "NO_PERMISSIONS": "has no policy that admits the route",
    "INVALID_PARAMETER": "refused the message as too large or otherwise invalid",
    "KMS_DISABLED": "has a disabled encryption key",
}
_GROUPS_PER_READ = 500

logger = logging.getLogger(__name__)


class DropCount(NamedTuple):
    route_name: str
    code: RefusalCode
    dead_letter_code: RefusalCode | None
    copies: int


def backlog_of_source(source: SourceEntry) -> Backlog:
    if source.backlog_id is None:
        raise LookupError(f"{source.address.name} has no backlog")
    return Backlog(
        id=source.backlog_id, version=source.version, fifo=True, retention_ms=DROPS_KEPT_S * 1000
    )


def note_of_drop(
    route: Route, code: RefusalCode, dead_letter_code: RefusalCode | None
) -> NewMessage:
    return NewMessage(
        message_id=new_id(),
        payload=Payload(0, b""),
        group_id=f"{code} {dead_letter_code or ''} {route.name}",
    )


def cause_of_drop(code: RefusalCode, dead_letter_code: RefusalCode | None) -> str:
    if dead_letter_code is None:
        return f"the queue {_CAUSES[code]}, and the route has no dead-letter queue"
    return f"the queue {_CAUSES[code]}, and the dead-letter queue {_CAUSES[dead_letter_code]}"


class Drops:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._log_ration = LogRation(clock)

    def log(self, route: Route, code: RefusalCode, dead_letter_code: RefusalCode | None) -> None:
        """Once a minute for each route. A refusal's own text is left out: it may quote the body."""
        if not self._log_ration.take(route):
            return
        logger.error(
            "Dropped a copy from %s to %s: %s. `keepq check` counts them all",
            route.source_arn,
            route.queue_arn,
            cause_of_drop(code, dead_letter_code),
        )

    async def counts(self, sources: Sequence[SourceEntry]) -> list[list[DropCount]]:
        """Of the last day, on all nodes. Raises `Conflict` if a source has changed."""
        in_use = await self._store.oldest_ages_ms() if sources else {}
        backlogs = map(backlog_of_source, sources)
        return [await self._count(each) if each.id in in_use else [] for each in backlogs]

    async def _count(self, backlog: Backlog) -> list[DropCount]:
        counts, after = [], ""
        while groups := await self._store.groups(backlog, after=after, limit=_GROUPS_PER_READ):
            for group in groups:
                code, dead_letter_code, route_name = group.group_id.split(" ", 2)
                counts.append(
                    DropCount(
                        route_name,
                        cast(RefusalCode, code),
                        cast(RefusalCode | None, dead_letter_code or None),
                        group.message_count,
                    )
                )
            after = groups[-1].group_id
        return counts
