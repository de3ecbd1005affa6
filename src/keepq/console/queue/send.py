"""Sends a message."""

from base64 import b64decode
from typing import NamedTuple

from starlette.responses import Response

from keepq.base.errors import AwsError, InvalidParameterValue
from keepq.base.messages import Draft, MessageAttribute
from keepq.base.text import excerpt
from keepq.console.page_requests import Visit
from keepq.console.queue.fields import typed_text, whole_number
from keepq.console.queue.view import QueueView, open_queue


class AttributeRow(NamedTuple):
    name: str = ""
    data_type: str = "String"
    value: str = ""


async def show(visit: Visit) -> Response:
    return _page(await open_queue(visit, "SendMessage"))


async def submit(visit: Visit) -> Response:
    queue = await open_queue(visit, "SendMessage")
    try:
        sent = await visit.parts.broker.messages.send(visit.caller, visit.address, _draft(visit))
    except AwsError as error:
        return _page(queue, error)
    notice = f"Sent message {sent.message_id}."
    if queue.settings.fifo:
        notice += " If it repeats one of the last five minutes, this is that one's id."
    return visit.redirect(f"{queue.path}/send", notice)


def _page(queue: QueueView, problem: AwsError | None = None) -> Response:
    rows = _rows(queue.visit) or [AttributeRow()]
    status = problem.status if problem else 200
    return queue.visit.render("queue/send.html", status, queue=queue, rows=rows, problem=problem)


def _draft(visit: Visit) -> Draft:
    attributes = {}
    for row in _rows(visit):
        if row.name in attributes:
            raise InvalidParameterValue(f"The attribute {excerpt(row.name)} is given twice.")
        attributes[row.name] = _attribute(row)
    return Draft(
        body=typed_text(visit.field("body")),
        attributes=attributes,
        delay_s=whole_number(visit.field("delay"), "The delay"),
        group_id=visit.field("group").strip() or None,
        deduplication_id=visit.field("deduplication").strip() or None,
    )


def _rows(visit: Visit) -> list[AttributeRow]:
    columns = (map(str, visit.form.getlist(name)) for name in ("name", "type", "value"))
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
