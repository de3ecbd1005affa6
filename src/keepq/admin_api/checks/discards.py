"""Reports the messages that keepq dropped."""

from collections.abc import Iterator

from keepq.admin_api.checks.rules import Finding
from keepq.base.address import Caller, parse_arn
from keepq.services.routing import Routing
from keepq.services.sqs.directory import Directory
from keepq.services.sqs.drops import source_arn, why_discarded
from keepq.services.sqs.service import Sqs
from keepq.store.records import DiscardCount


async def discard_findings(sqs: Sqs, routing: Routing, caller: Caller) -> list[Finding]:
    """Of those that the caller may read, and of the routes that it may list."""
    counts = await sqs.discards.counts(caller)
    counts += [count for _, own in await routing.sources_with_drops(caller) for count in own]
    distinct = {(count.source, count.discard): count for count in counts}
    return [_finding(sqs.directory, count) for count in distinct.values()]


def _finding(directory: Directory, count: DiscardCount) -> Finding:
    (kind, address), total = count.source, count.kept + count.lost
    why, fix = why_discarded(count.discard), " ".join(_advice(count))
    if target := parse_arn(count.discard.target_arn or "", "sqs"):
        queue = directory.get(target) if target.account == address.account else None
        copies = "1 copy" if total == 1 else f"{total:,} copies"
        cause = f"The {kind} {address.name} dropped {copies}: {why}."
        return Finding("dropped-copies", queue.address if queue else target, cause, fix)
    messages = "1 message" if total == 1 else f"{total:,} messages"
    cause = f"The {kind} {address.name} discarded {messages} ({count.discard.reason}): {why}."
    arn = None if kind == "queue" else source_arn(count.source)
    return Finding("discarded-messages", address, cause, fix, arn)


def _advice(count: DiscardCount) -> Iterator[str]:
    arn = source_arn(count.source)
    if count.kept:
        is_stray = count.source.kind == "bus" and count.discard.target_arn is None
        yield (
            f"See them with `keepq peek {arn} --discarded`. Mend the cause, and replay them with"
            f" `keepq redrive {arn} --discarded{' --to QUEUE' if is_stray else ''}`, or delete"
            " them in the console."
        )
    if count.lost:
        yield (
            f"{count.lost:,} could not be kept: see keep_discarded_seconds, max_discarded_bytes"
            " and the disk's free space."
        )
