"""Changes, purges and deletes a queue."""

import difflib
from typing import NamedTuple

from starlette.responses import Response

from keepq.base.address import parse_arn
from keepq.base.errors import AwsError, InvalidParameterValue
from keepq.base.text import compact_json, excerpt
from keepq.console.page_requests import PageRequest
from keepq.console.queue.dependants import dependants_of
from keepq.console.queue.fields import typed_text, whole_number
from keepq.console.queue.view import QueueView, open_queue
from keepq.http.app import CONSOLE
from keepq.services.sqs.queue_attributes import settings_attributes

_TARGET, _RECEIVES = _DEAD_LETTER = ("deadLetterTargetArn", "maxReceiveCount")


class Problem(NamedTuple):
    text: str
    field: str | None


async def show(request: PageRequest) -> Response:
    queue = await open_queue(request, "GetQueueAttributes")
    return await _page(queue)


async def save(request: PageRequest) -> Response:
    """Sends only what the visitor changed, so that what others changed meanwhile stays."""
    queue = await open_queue(request, "GetQueueAttributes")
    changed = {
        name: _posted(request, name)
        for name in _values(queue)
        if name in request.form and _posted(request, name) != _posted(request, f"was-{name}")
    }
    if not changed:
        return request.redirect(f"{queue.path}/settings", "Nothing was changed.")
    target = queue.named(changed.get(_TARGET, ""))
    if target and request.sqs.directory.get(target) == queue.entry:
        text = "A queue cannot be its own dead-letter queue: failing messages would never leave."
        return await _page(queue, 400, Problem(text, _TARGET))
    try:
        attributes = _attributes(queue, changed)
        retention = changed.get("MessageRetentionPeriod", "")
        retention_s = whole_number(retention, "MessageRetentionPeriod")
        is_shorter = retention_s is not None and retention_s < queue.settings.retention_s
        if is_shorter and request.field("shorten") != str(retention_s):
            return await _page(queue, shorter_retention_s=retention_s)
        await request.sqs.queues.set_attributes(request.caller, request.address, attributes)
    except AwsError as error:
        return await _page(queue, error.status, _problem(queue, changed, error))
    return request.redirect(f"{queue.path}/settings", f"Saved {', '.join(attributes)}.")


async def purge(request: PageRequest) -> Response:
    queue = await open_queue(request, "PurgeQueue")
    await request.sqs.queues.purge(request.caller, request.address)
    return request.redirect(queue.path, f"Purged {queue.name}.")


async def delete(request: PageRequest) -> Response:
    await request.sqs.queues.delete(request.caller, request.address)
    return request.redirect(CONSOLE, f"Deleted {request.address.name}.")


def _problem(queue: QueueView, changed: dict[str, str], error: AwsError) -> Problem:
    """The API quotes the whole redrive policy, which the visitor never typed."""
    if "RedrivePolicy" not in error.message:
        field = next((name for name in changed if f" {name}" in f" {error.message}"), None)
        return Problem(error.message, field)
    reason = error.message.rpartition("Reason: ")[2].rstrip(".") + "."
    if _RECEIVES in reason:
        return Problem(reason, _RECEIVES)
    target = queue.named(_posted(queue.request, _TARGET))
    if target and "does not exist" in reason:
        reason = f"There is no queue {excerpt(target.name)} in {queue.address.region}."
        for guess in difflib.get_close_matches(target.name, queue.suggested_destinations(), n=1):
            reason += f" Did you mean {guess}?"
    return Problem(reason, _TARGET)


async def _page(
    queue: QueueView,
    status: int = 200,
    problem: Problem | None = None,
    shorter_retention_s: int | None = None,
) -> Response:
    return queue.request.render(
        "queue/settings.html",
        status,
        queue=queue,
        values=_values(queue),
        counts=await queue.counts(),
        dependants=await dependants_of(queue) if queue.may("DeleteQueue") else [],
        problem=problem,
        shorter_retention_s=shorter_retention_s,
    )


def _values(queue: QueueView) -> dict[str, str]:
    """The form's fields, which are the attributes with the redrive policy in two parts."""
    redrive = queue.settings.redrive
    target = parse_arn(redrive.target_arn, "sqs") if redrive else None
    values = dict.fromkeys(("Policy", "RedriveAllowPolicy", "KmsMasterKeyId"), "")
    values |= settings_attributes(queue.settings)
    values.pop("RedrivePolicy", None)
    values["deadLetterTargetArn"] = target.name if target else ""
    values["maxReceiveCount"] = str(redrive.max_receives) if redrive else ""
    return values


def _attributes(queue: QueueView, changed: dict[str, str]) -> dict[str, str]:
    attributes = {name: text for name, text in changed.items() if name not in _DEAD_LETTER}
    if len(attributes) < len(changed):
        values = _values(queue) | changed
        target, receives = queue.named(values["deadLetterTargetArn"]), values["maxReceiveCount"]
        if target is not None:
            policy = {"deadLetterTargetArn": target.arn("sqs"), "maxReceiveCount": receives or "10"}
            attributes["RedrivePolicy"] = compact_json(policy)
        elif receives and "maxReceiveCount" in changed:
            raise InvalidParameterValue("maxReceiveCount needs a dead-letter queue.")
        else:
            attributes["RedrivePolicy"] = ""
    return attributes


def _posted(request: PageRequest, name: str) -> str:
    return typed_text(request.field(name)).strip()
