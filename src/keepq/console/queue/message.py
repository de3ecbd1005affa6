"""One message: its body, attributes and last failure, and the forms that send or resend one."""

import re
from base64 import b64decode, b64encode
from itertools import accumulate
from typing import NamedTuple

import msgspec
from markupsafe import Markup, escape
from starlette.responses import PlainTextResponse, Response

from keepq.base.errors import AwsError, InvalidParameterValue, ResourceNotFoundException
from keepq.base.messages import MessageAttribute, OutgoingMessage
from keepq.base.text import excerpt
from keepq.console.function_code import outdated_code_behind
from keepq.console.page_requests import PageRequest
from keepq.console.queue.fields import edited_text, typed_text, whole_number
from keepq.console.queue.view import DiscardedView, QueueView, open_messages, open_queue
from keepq.services.sqs.errors import QueueDoesNotExist
from keepq.services.sqs.repair.criteria import Inspected


async def show(request: PageRequest) -> Response:
    queue = await open_messages(request, "ReceiveMessage")
    return await _page(queue, await _find(queue))


async def download(request: PageRequest) -> Response:
    message = await _find(await open_messages(request, "ReceiveMessage"))
    if message.content is None:
        raise InvalidParameterValue(f"The message is {message.unreadable}, so it cannot be read.")
    disposition = f'attachment; filename="{message.stored.receipt.message_id}.txt"'
    return PlainTextResponse(message.content.body, headers={"content-disposition": disposition})


async def resend(request: PageRequest) -> Response:
    try:
        queue = await open_queue(request, "ReceiveMessage")
        message = await _find(queue)
    except (QueueDoesNotExist, ResourceNotFoundException) as error:
        return _unsent(request, error)
    receipt = message.stored.receipt
    body = edited_text(request.field("body"), message.content.body if message.content else "")
    try:
        target, message_id = await request.sqs.repairs.resend(
            request.caller,
            request.address,
            receipt.message_id,
            body,
            to=await queue.destination(request.field("to")),
            sequence=receipt.sequence,
        )
    except AwsError as error:
        return await _page(queue, message, error)
    notice = f"Sent the edited message to {target.name} as {message_id}, and deleted the original."
    return request.redirect(queue.return_path, notice)


def _unsent(request: PageRequest, problem: AwsError) -> Response:
    """The form's own page has gone, so this one hands back what was typed."""
    return request.render("queue/unsent.html", 404, problem=problem)


async def _find(queue: QueueView | DiscardedView) -> Inspected:
    request = queue.request
    return await request.sqs.inspection.message(
        request.caller,
        queue.place,
        request.http.path_params["message_id"],
        sequence=whole_number(request.query("at"), "The position") or None,
    )


async def _page(
    queue: QueueView | DiscardedView, message: Inspected, problem: AwsError | None = None
) -> Response:
    content = message.content
    attributes = content.attributes if content else {}
    return queue.request.render(
        "queue/message.html",
        problem.status if problem else 200,
        queue=queue,
        message=message,
        formatted=formatted_json(content.body) if content else None,
        attributes=[(name, each.data_type, _text(each)) for name, each in attributes.items()],
        outdated_code=await outdated_code_behind(queue.request, [message.failure]),
        problem=problem,
    )


def _text(attribute: MessageAttribute) -> str:
    return attribute.string_value or b64encode(attribute.binary_value or b"").decode()


_INDENT = 2
_DEPTH_MAX = 64
_LINES_MAX = 50_000
_COLOURED_CHARACTERS_MAX = 32 * 1024

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_TOKEN = re.compile(
    rf"(?P<key>{_STRING})(?=:)|(?P<string>{_STRING})|(?P<literal>[\w.+-]+)|[^\"\w.+-]+"
)
_DEPTH_CHANGE = {"[": 1, "{": 1, "]": -1, "}": -1}


def formatted_json(body: str) -> Markup | None:
    """None unless it is an object or array that can be indented at a modest cost.

    No value is parsed, so numbers, escapes and keys stay as they were sent.
    """
    if not body.lstrip().startswith(("{", "[")):
        return None
    try:
        compact = msgspec.json.format(body, indent=-1)
    except (msgspec.DecodeError, RecursionError):
        return None
    bare = re.sub(_STRING, "", compact)
    brackets = re.sub(r"[^][{}]+", "", bare)
    if len(brackets) + bare.count(",") > _LINES_MAX:
        return None
    if max(accumulate(_DEPTH_CHANGE[each] for each in brackets)) > _DEPTH_MAX:
        return None
    text = msgspec.json.format(compact, indent=_INDENT)
    if len(text) > _COLOURED_CHARACTERS_MAX:
        return escape(text)
    return Markup().join(map(_coloured, _TOKEN.finditer(text)))


def _coloured(token: re.Match[str]) -> Markup:
    if token.lastgroup is None:
        return escape(token[0])
    return Markup('<span class="json-{}">{}</span>').format(token.lastgroup, token[0])


class AttributeRow(NamedTuple):
    name: str = ""
    data_type: str = "String"
    value: str = ""


async def show_send_form(request: PageRequest) -> Response:
    return _send_page(await open_queue(request, "SendMessage"))


async def send(request: PageRequest) -> Response:
    try:
        queue = await open_queue(request, "SendMessage")
    except QueueDoesNotExist as error:
        return _unsent(request, error)
    try:
        sent = await request.sqs.messages.send(request.caller, request.address, _outgoing(request))
    except AwsError as error:
        return _send_page(queue, error)
    if sent.duplicate:
        repeated = "deduplication id" if request.field("deduplication").strip() else "body"
        repeat = InvalidParameterValue(
            f"Not sent. The message {sent.message_id} had the same {repeated} in the last five"
            " minutes. To send this one too, give it another deduplication id."
        )
        return _send_page(queue, repeat)
    return request.redirect(f"{queue.path}/send", f"Sent message {sent.message_id}.")


def _send_page(queue: QueueView, problem: AwsError | None = None) -> Response:
    rows = _rows(queue.request) or [AttributeRow()]
    status = problem.status if problem else 200
    return queue.request.render("queue/send.html", status, queue=queue, rows=rows, problem=problem)


def _outgoing(request: PageRequest) -> OutgoingMessage:
    attributes = {}
    for row in _rows(request):
        if row.name in attributes:
            raise InvalidParameterValue(f"The attribute {excerpt(row.name)} is given twice.")
        attributes[row.name] = _attribute(row)
    return OutgoingMessage(
        body=typed_text(request.field("body")),
        attributes=attributes,
        delay_s=whole_number(request.field("delay"), "The delay"),
        group_id=request.field("group").strip() or None,
        deduplication_id=request.field("deduplication").strip() or None,
    )


def _rows(request: PageRequest) -> list[AttributeRow]:
    columns = (map(str, request.form.getlist(name)) for name in ("name", "type", "value"))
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
