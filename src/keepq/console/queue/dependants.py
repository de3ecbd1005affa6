"""What would miss a queue if it were deleted, as far as the visitor may see."""

from collections.abc import Iterator

from keepq.console.queue.view import QueueView
from keepq.services.fanout.routes import Source


async def dependants_of(queue: QueueView) -> list[str]:
    """Each as a phrase, such as "the topic orders, which sends to it"."""
    sources = await queue.request.services.sources_with_schedules(queue.request.caller)
    found = [
        *_mappings(queue),
        *(f"the queue {each.name}, whose dead letters it takes" for each in queue.sources),
        *_producers(queue, sources),
        *_alarms(queue),
        *_stacks(queue),
    ]
    return list(dict.fromkeys(found))


def _is_named(queue: QueueView, arn: str | None) -> bool:
    """A declared queue has an ARN in every region."""
    named = queue.request.sqs.directory.get_by_arn(arn)
    return named is not None and named.id == queue.entry.id


def _mappings(queue: QueueView) -> Iterator[str]:
    mappings = queue.request.services.lambda_.mappings
    for entry in mappings.naming_queue(queue.address):
        if not mappings.permits(queue.request.caller, entry.address, "GetEventSourceMapping"):
            continue
        function = entry.value.function_arn.partition(":function:")[2]
        if _is_named(queue, entry.value.queue_arn):
            yield f"the mapping that feeds the function {function} from it"
        if _is_named(queue, entry.value.filtered_to_arn):
            yield f"the mapping of the function {function}, which filters messages into it"


def _producers(queue: QueueView, sources: list[Source]) -> Iterator[str]:
    for source in sources:
        name = f"the {source.kind} {source.entry.address.name}"
        if any(_is_named(queue, route.target_arn) for route in source.routes):
            yield f"{name}, which sends to it"
        if any(_is_named(queue, route.dead_letter_arn) for route in source.routes):
            yield f"{name}, whose dead letters it takes"


def _alarms(queue: QueueView) -> Iterator[str]:
    request = queue.request
    if not request.core.catalog.holds_any("alarm"):
        return
    for alarm in request.services.cloudwatch.alarms.seen_by(request.caller):
        dimensions = {each.name: each.value for each in alarm.value.stat.metric.dimensions}
        watched = alarm.address._replace(name=dimensions.get("QueueName", ""))
        if _is_named(queue, watched.arn("sqs")):
            yield f"the alarm {alarm.address.name}, which watches it"


def _stacks(queue: QueueView) -> Iterator[str]:
    request = queue.request
    if not request.core.catalog.holds_any("stack"):
        return
    stacks = request.services.cloudformation
    for stack in stacks:
        is_owner = any(_is_named(queue, each.arn) for each in stack.value.resources.values())
        if is_owner and stacks.permits(request.caller, stack.address, "DescribeStacks"):
            yield f"the stack {stack.address.name}, which declares it"
