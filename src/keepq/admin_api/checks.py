"""Finds risky set-ups among what a caller may see, for `keepq check` and the pages of queues."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from keepq.admin_api.names import queue_address
from keepq.admin_api.queue_checks import (
    DOMINATED_MESSAGES_MIN,
    CheckedQueue,
    Consumer,
    DeadLetterQueue,
    Finding,
    LargestGroup,
    findings,
)
from keepq.base.address import Address, Caller, parse_arn
from keepq.base.errors import AccessDenied
from keepq.base.tasks import yield_to_requests
from keepq.services.fanout.routes import Refusal, Route, Source, parse_target
from keepq.services.fanout.targets import ACTIONS, Targets
from keepq.services.lambda_.mappings.registry import function_of
from keepq.services.registry import Services
from keepq.services.scheduler.documents import group_arn, group_of
from keepq.services.sqs.directory import Directory
from keepq.services.sqs.drops import source_arn, why_discarded
from keepq.services.sqs.errors import QueueDoesNotExist
from keepq.services.sqs.overview import QueueSummary
from keepq.services.sqs.service import Sqs
from keepq.store.records import DiscardCount

_ROUTES_WITHOUT_PAUSE = 100


async def survey(
    services: Services, caller: Caller, *, only: Address | None = None
) -> list[Finding]:
    sqs = services.sqs
    summaries = await sqs.overview.seen_by(caller, around=only)
    seen = {each.queue.id for each in summaries}
    consumers = _consumers_by_queue_id(services, caller)
    sources = await services.sources_with_schedules(caller)
    route_dead_letter_ids = {
        queue.id
        for source in sources
        for route in source.routes
        if (queue := sqs.directory.get_by_arn(route.dead_letter_arn))
    }
    queues = []
    for summary in summaries:
        queue = summary.queue
        if only not in (None, queue.address):
            continue
        settings = queue.value.settings
        target = sqs.directory.dead_letter_queue_of(queue)
        dead_letter_queue = None
        if target is not None and target.id in seen:
            retention_s = target.value.settings.retention_s
            dead_letter_queue = DeadLetterQueue(target.address.name, retention_s)
        queues.append(
            CheckedQueue(
                address=queue.address,
                settings=settings,
                counts=summary.counts,
                is_dead_letter_queue=summary.is_dead_letter or queue.id in route_dead_letter_ids,
                target_is_missing=settings.redrive is not None and target is None,
                dead_letter_queue=dead_letter_queue,
                consumers=tuple(consumers[queue.id]),
                largest_group=await _largest_group(sqs, caller, summary),
            )
        )
    others = [
        *_mapping_findings(services, caller),
        *await _discard_findings(services, caller),
        *await _route_findings(services, sources),
    ]
    if only is not None:
        others = [each for each in others if each.queue == only and each.arn is None]
    return others + findings(queues)


def _consumers_by_queue_id(services: Services, caller: Caller) -> defaultdict[int, list[Consumer]]:
    sqs, registry, consumers = services.sqs, services.lambda_.registry, defaultdict(list)
    for mapping in services.lambda_.mappings:
        queue = sqs.directory.get_by_arn(mapping.value.queue_arn)
        function = registry.get_version(function_of(mapping.value))
        if queue is None or function is None:
            continue
        address, timeout_s = function.entry.address, function.version.program.timeout_s
        if registry.permits(caller, address, "GetFunctionConfiguration"):
            consumers[queue.id].append(Consumer(address.name, timeout_s))
    return consumers


async def _largest_group(sqs: Sqs, caller: Caller, summary: QueueSummary) -> LargestGroup | None:
    counts = summary.counts
    total = counts.total
    if summary.queue.value.settings.fifo and total >= DOMINATED_MESSAGES_MIN:
        with suppress(AccessDenied, QueueDoesNotExist):
            report = await sqs.groups.report(caller, summary.queue.address, limit=1)
            for group in report.largest:
                return LargestGroup(group.group_id, group.message_count)
    return None


def _mapping_findings(services: Services, caller: Caller) -> Iterator[Finding]:
    functions = services.lambda_
    for mapping in functions.mappings:
        blocked = functions.supervisor.blocked_reason(mapping.address)
        if blocked is None or mapping.address.account != caller.account:
            continue
        function = function_of(mapping.value)
        if functions.registry.permits(caller, function.qualified, "GetFunctionConfiguration"):
            queue = queue_address(services.sqs, mapping.value.queue_arn)
            cause = f"Its mapping to {function.address.name} waits, because {blocked.cause}."
            yield Finding("mapping-waits", queue, cause, blocked.fix)


async def _discard_findings(services: Services, caller: Caller) -> list[Finding]:
    """Of those that the caller may read, and of the routes that it may list."""
    sqs = services.sqs
    counts = await sqs.discards.counts(caller)
    counts += [count for _, own in await services.sources_with_drops(caller) for count in own]
    distinct = {(count.source, count.discard): count for count in counts}
    # There may be a schedule for each reminder, so those of a group that fail alike count as one.
    alike: defaultdict[object, list[DiscardCount]] = defaultdict(list)
    for (source, discard), count in distinct.items():
        alike[group_of(source.address) if source.kind == "schedule" else source, discard].append(
            count
        )
    return [_finding(sqs.directory, each) for each in alike.values()]


def _finding(directory: Directory, counts: list[DiscardCount]) -> Finding:
    kept, lost = sum(each.kept for each in counts), sum(each.lost for each in counts)
    count, total = replace(counts[0], kept=kept, lost=lost), kept + lost
    (kind, address), arn = count.source, source_arn(count.source)
    if len(counts) > 1:
        kind, address = "schedule group", group_of(address)
        arn = group_arn(address)
    why, fix = why_discarded(count.discard), " ".join(_advice(count, arn))
    if target := parse_arn(count.discard.target_arn or "", "sqs"):
        queue = directory.get(target) if target.account == address.account else None
        copies = "1 copy" if total == 1 else f"{total:,} copies"
        cause = f"The {kind} {address.name} dropped {copies}: {why}."
        return Finding("dropped-copies", queue.address if queue else target, cause, fix)
    messages = "1 message" if total == 1 else f"{total:,} messages"
    cause = f"The {kind} {address.name} discarded {messages} ({count.discard.reason}): {why}."
    rule = "filtered-messages" if count.discard.reason == "filtered" else "discarded-messages"
    return Finding(rule, address, cause, fix, None if kind == "queue" else arn)


def _advice(count: DiscardCount, arn: str) -> Iterator[str]:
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


async def _route_findings(services: Services, sources: list[Source]) -> list[Finding]:
    found: dict[object, Finding] = {}
    for source in sources:
        for route in source.routes:
            for each in _broken(services.fanout.targets, source, route) if route.enabled else ():
                # One schedule stands for all that need the same fix.
                key = (each.queue, each.arn, each.fix) if source.kind == "schedule" else len(found)
                found.setdefault(key, each)
        if len(source.routes) > _ROUTES_WITHOUT_PAUSE:
            await yield_to_requests()
    return list(found.values())


def _broken(targets: Targets, source: Source, route: Route) -> Iterator[Finding]:
    sender = _describe(source, route)
    for arn, what in ((route.target_arn, "copies"), (route.dead_letter_arn, "dead letters")):
        target = parse_target(arn or "")
        if target is None or not isinstance(found := targets.find(route, target.arn), Refusal):
            continue
        if target.address.account == source.entry.address.account:
            target = targets.resolved(target)
        kind, address = target
        if found.code == "NO_RESOURCE":
            code = f"route-to-missing-{kind}"
            cause = f"It does not exist, but the {sender} sends {what} to it."
            fix = f"Create {address.name}, or remove the route."
        else:
            code = "route-not-admitted"
            cause = f"Its policy does not admit the {what} of the {sender}."
            if route.caller is not None:
                cause = f"The role of the {sender} may not send {what} to it."
            fix = f"Allow {ACTIONS[kind]} to {_admitted(source, route, kind)}."
        yield Finding(code, address, cause, fix, None if kind == "queue" else target.arn)


def _admitted(source: Source, route: Route, target_kind: str) -> str:
    if route.caller is not None:
        return route.caller.arn
    if target_kind == "bus":
        return f"the account {source.entry.address.account}"
    return f"the service {route.principal} where aws:SourceArn is {route.source_arn}"


def _describe(source: Source, route: Route) -> str:
    if source.kind == "bus":
        return f"rule {route.name.partition('/')[0]} of the bus {source.entry.address.name}"
    return f"{source.kind} {source.entry.address.name}"
