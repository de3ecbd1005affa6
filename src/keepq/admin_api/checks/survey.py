"""Gathers the facts for the checks, as far as the caller may see them."""

from collections import defaultdict
from contextlib import suppress

from keepq.admin_api.checks.discards import discard_findings
from keepq.admin_api.checks.mappings import mapping_findings
from keepq.admin_api.checks.routes import route_findings
from keepq.admin_api.checks.rules import (
    DOMINATED_MESSAGES_MIN,
    Consumer,
    DeadLetterQueue,
    Finding,
    LargestGroup,
    QueueFacts,
    findings,
)
from keepq.base.address import Address, Caller
from keepq.base.errors import AccessDenied
from keepq.services.lambda_.documents import EventSourceMapping
from keepq.services.lambda_.names import Reference
from keepq.services.lambda_.service import Functions
from keepq.services.routing import Routing
from keepq.services.sqs.errors import QueueDoesNotExist
from keepq.services.sqs.overview import QueueSummary
from keepq.services.sqs.service import Sqs


async def survey(
    sqs: Sqs,
    functions: Functions,
    routing: Routing,
    caller: Caller,
    *,
    only: Address | None = None,
) -> list[Finding]:
    summaries = await sqs.overview.seen_by(caller, around=only)
    seen = {each.queue.id for each in summaries}
    consumers = _consumers_by_queue_id(sqs, functions, caller)
    route_dead_letter_ids = {
        queue.id
        for source in routing.sources(caller)
        for route in source.routes
        if (queue := sqs.directory.get_by_arn(route.dead_letter_arn))
    }
    facts = []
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
        facts.append(
            QueueFacts(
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
        *mapping_findings(sqs, functions, caller),
        *await discard_findings(sqs, routing, caller),
        *await route_findings(sqs.directory, routing, caller),
    ]
    if only is not None:
        others = [each for each in others if each.queue == only and each.arn is None]
    return others + findings(facts)


def _consumers_by_queue_id(
    sqs: Sqs, functions: Functions, caller: Caller
) -> defaultdict[int, list[Consumer]]:
    registry, consumers = functions.registry, defaultdict(list)
    for mapping in sqs.catalog.collection("mapping", EventSourceMapping):
        queue = sqs.directory.get_by_arn(mapping.value.queue_arn)
        function = registry.resolve(mapping.value.function_arn)
        if queue is None or function is None:
            continue
        if registry.permits(caller, "GetFunctionConfiguration", Reference(function.address)):
            consumers[queue.id].append(Consumer(function.address.name, function.program.timeout_s))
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
