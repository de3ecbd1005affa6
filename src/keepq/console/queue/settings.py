"""Changes, purges and deletes a queue."""

from typing import NamedTuple

from starlette.responses import Response

from keepq.base.address import parse_arn
from keepq.base.errors import AwsError, InvalidParameterValue
from keepq.base.json_text import compact_json
from keepq.console.page_requests import PageRequest
from keepq.console.queue.fields import typed_text, whole_number
from keepq.console.queue.view import QueueView, open_queue
from keepq.http.app import CONSOLE
from keepq.services.sqs.queue_attributes import settings_attributes

_DEAD_LETTER = ("deadLetterTargetArn", "maxReceiveCount")


class Problem(NamedTuple):
    text: str
    field: str | None


async def show(page_request: PageRequest) -> Response:
    queue = await open_queue(page_request, "GetQueueAttributes")
    return await _page(queue)


async def save(page_request: PageRequest) -> Response:
    """Sends only what the visitor changed, so that what others changed meanwhile stays."""
    queue = await open_queue(page_request, "GetQueueAttributes")
    changed = {
        name: _posted(page_request, name)
        for name in _values(queue)
        if name in page_request.form
        and _posted(page_request, name) != _posted(page_request, f"was-{name}")
    }
    if not changed:
        return page_request.redirect(f"{queue.path}/settings", "Nothing was changed.")
    try:
        attributes = _attributes(queue, changed)
        retention = changed.get("MessageRetentionPeriod", "")
        retention_s = whole_number(retention, "MessageRetentionPeriod")
        is_shorter = retention_s is not None and retention_s < queue.settings.retention_s
        if is_shorter and page_request.field("shorten") != str(retention_s):
            return await _page(queue, shorter_retention_s=retention_s)
        await page_request.parts.sqs.queues.set_attributes(
            page_request.caller, page_request.address, attributes
        )
    except AwsError as error:
        field = next((name for name in changed if f" {name}" in f" {error.message}"), None)
        return await _page(queue, error.status, Problem(error.message, field))
    return page_request.redirect(f"{queue.path}/settings", f"Saved {', '.join(attributes)}.")


async def purge(page_request: PageRequest) -> Response:
    queue = await open_queue(page_request, "PurgeQueue")
    await page_request.parts.sqs.queues.purge(page_request.caller, page_request.address)
    return page_request.redirect(queue.path, f"Purged {queue.name}.")


async def delete(page_request: PageRequest) -> Response:
    await page_request.parts.sqs.queues.delete(page_request.caller, page_request.address)
    return page_request.redirect(CONSOLE, f"Deleted {page_request.address.name}.")


async def _page(
    queue: QueueView,
    status: int = 200,
    problem: Problem | None = None,
    shorter_retention_s: int | None = None,
) -> Response:
    return queue.page_request.render(
        "queue/settings.html",
        status,
        queue=queue,
        values=_values(queue),
        counts=await queue.counts(),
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


def _posted(page_request: PageRequest, name: str) -> str:
    return typed_text(page_request.field(name)).strip()
