"""Groups a queue's messages by why they failed."""

from collections import Counter

from msgspec import Struct, field

from keepq.base.address import Caller
from keepq.base.pacing import breathe
from keepq.services.lambda_.documents import Failure
from keepq.services.sqs.repair.criteria import Inspected
from keepq.services.sqs.repair.failure_keys import LOCKED, NO_FAILURE, place_of
from keepq.services.sqs.repair.inspection import READING, Inspection, Place, arn_of_holder
from keepq.services.sqs.repair.sequences import Sequences

GROUPS_MAX = 500
_SOURCES_MAX = 20


class FailureGroup(Struct, kw_only=True):
    key: str
    """For `Criteria.failure_key`."""
    sample: Failure | None
    """That of its oldest message. None if the key is `NO_FAILURE` or `LOCKED`."""
    sample_message_id: str
    sample_sequence: int
    place: str | None
    first_at_ms: int
    """When a message failed or, where that is not recorded, was sent."""
    last_at_ms: int
    count: int = 0
    sequences: Sequences = field(default_factory=Sequences)
    source_arns: Counter[str] = field(default_factory=Counter)
    """How many were dead-lettered from each queue, for the first few queues."""


class FailureReport(Struct, kw_only=True):
    groups: list[FailureGroup]
    """Largest first. Kinds of failure that come after `GROUPS_MAX` others are only scanned."""
    scanned: int
    total: int
    complete: bool


class Failures:
    def __init__(self, inspection: Inspection) -> None:
        self._inspection = inspection

    async def grouped(
        self, caller: Caller, place: Place, *, scanned_max: int = 200_000
    ) -> FailureReport:
        """Of the oldest messages, up to about `scanned_max`."""
        extent = await self._inspection.extent(caller, place, "ReceiveMessage")
        groups: dict[str, FailureGroup] = {}
        scanned = 0
        after: int | None = 0
        while after is not None and scanned < scanned_max:
            holder, page = await self._inspection.step(caller, place, READING, after, extent)
            arn = arn_of_holder(holder)
            for stored in page.messages:
                _add(groups, await self._inspection.inspected(stored, arn))
            scanned += len(page.messages)
            after = page.next_after
            await breathe()
        return FailureReport(
            groups=sorted(groups.values(), key=lambda group: -group.count),
            scanned=scanned,
            total=scanned if after is None else max(scanned, extent.total),
            complete=after is None,
        )


def _add(groups: dict[str, FailureGroup], message: Inspected) -> None:
    stored, failure, key = message.stored, message.failure, message.failure_key
    at_ms = (failure.failed_at_ms if failure else 0) or stored.sent_at_ms
    if key not in groups:
        if len(groups) >= GROUPS_MAX and key not in (NO_FAILURE, LOCKED):
            return
        groups[key] = FailureGroup(
            key=key,
            sample=failure,
            sample_message_id=stored.receipt.message_id,
            sample_sequence=stored.receipt.sequence,
            place=place_of(failure.stack_trace) if failure else None,
            first_at_ms=at_ms,
            last_at_ms=at_ms,
        )
    group = groups[key]
    group.count += 1
    group.sequences.add(stored.receipt.sequence)
    group.first_at_ms = min(group.first_at_ms, at_ms)
    group.last_at_ms = max(group.last_at_ms, at_ms)
    source_arn, sources = stored.dead_letter_source_arn, group.source_arns
    if source_arn and (source_arn in sources or len(sources) < _SOURCES_MAX):
        sources[source_arn] += 1
