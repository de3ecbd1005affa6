"""Sends a message."""

from base64 import b64decode
from typing import NamedTuple

from starlette.responses import Response

from keepq.base.errors import AwsError, InvalidParameterValue
from keepq.base.messages import MessageAttribute, OutgoingMessage
from keepq.base.text import excerpt
from keepq.console.page_requests import PageRequest
from keepq.console.queue.fields import typed_text, whole_number
from keepq.console.queue.view import QueueView, open_queue


class AttributeRow(NamedTuple):
    name: str = ""
    data_type: str = "String"
    value: str = ""


async def show(page_request: PageRequest) -> Response:
    return _page(await open_queue(page_request, "SendMessage"))


async def submit(page_request: PageRequest) -> Response:
    queue = await open_queue(page_request, "SendMessage")
    try:
        sent = await page_request.parts.sqs.messages.send(
            page_request.caller, page_request.address, _draft(page_request)
        )
    except AwsError as error:
        return _page(queue, error)
    notice = f"Sent message {sent.message_id}."
    if queue.settings.fifo:
        notice += " If it repeats one of the last five minutes, this is that one's id."
    return page_request.redirect(f"{queue.path}/send", notice)


def _page(queue: QueueView, problem: AwsError | None = None) -> Response:
    rows = _rows(queue.page_request) or [AttributeRow()]
    status = problem.status if problem else 200
    return queue.page_request.render(
        "queue/send.html", status, queue=queue, rows=rows, problem=problem
    )


def _draft(page_request: PageRequest) -> OutgoingMessage:
    attributes = {}
    for row in _rows(page_request):
        if row.name in attributes:
            raise InvalidParameterValue(f"The attribute {excerpt(row.name)} is given twice.")
        attributes[row.name] = _attribute(row)
    return OutgoingMessage(
        body=typed_text(page_request.field("body")),
        attributes=attributes,
        delay_s=whole_number(page_request.field("delay"), "The delay"),
        group_id=page_request.field("group").strip() or None,
        deduplication_id=page_request.field("deduplication").strip() or None,
    )


def _rows(page_request: PageRequest) -> list[AttributeRow]:
    columns = (map(str, page_request.form.getlist(name)) for name in ("name", "type", "value"))
    return [
        AttributeRow(name.strip(), data_type, value)
        for name, data_type, value in zip(*columns, strict=False)
        if name.strip() or value
    ]


def _attribute(row: AttributeRow) -> MessageAttribute:
    if row.data_type != "Binary":
        return MessageAttribute(row.data_type, string_value=row.value)
    try:
        return MessageAttribute("Binary", binary_value=b64decode(row.value.strip(), validate=True))
    except ValueError:
        raise InvalidParameterValue(
            f"The value of the binary attribute {excerpt(row.name)} must be base64."
        ) from None
