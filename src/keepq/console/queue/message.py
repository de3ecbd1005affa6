"""One message: its body, attributes and last failure, and the form that edits and resends it."""

from base64 import b64encode

from starlette.responses import PlainTextResponse, Response

from keepq.base.errors import AwsError, InvalidParameterValue
from keepq.base.messages import MessageAttribute
from keepq.console.page_requests import PageRequest
from keepq.console.queue.bodies import formatted_json
from keepq.console.queue.fields import edited_text, whole_number
from keepq.console.queue.view import DiscardedView, QueueView, open_messages, open_queue
from keepq.services.sqs.repair.criteria import Inspected


async def show(page_request: PageRequest) -> Response:
    queue = await open_messages(page_request, "ReceiveMessage")
    return _page(queue, await _find(queue))


async def download(page_request: PageRequest) -> Response:
    message = await _find(await open_messages(page_request, "ReceiveMessage"))
    if message.content is None:
        raise InvalidParameterValue(f"The message is {message.unreadable}, so it cannot be read.")
    disposition = f'attachment; filename="{message.stored.receipt.message_id}.txt"'
    return PlainTextResponse(message.content.body, headers={"content-disposition": disposition})


async def resend(page_request: PageRequest) -> Response:
    queue = await open_queue(page_request, "ReceiveMessage")
    message = await _find(queue)
    receipt = message.stored.receipt
    body = edited_text(page_request.field("body"), message.content.body if message.content else "")
    try:
        target, message_id = await page_request.parts.sqs.repairs.resend(
            page_request.caller,
            page_request.address,
            receipt.message_id,
            body,
            to=queue.named(page_request.field("to")),
            sequence=receipt.sequence,
        )
    except AwsError as error:
        return _page(queue, message, error)
    notice = f"Sent the edited message to {target.name} as {message_id}, and deleted the original."
    return page_request.redirect(f"{queue.path}/messages", notice)


async def _find(queue: QueueView | DiscardedView) -> Inspected:
    page_request = queue.page_request
    return await page_request.parts.sqs.inspection.message(
        page_request.caller,
        queue.place,
        page_request.request.path_params["message_id"],
        sequence=whole_number(page_request.query("at"), "The position") or None,
    )


def _page(
    queue: QueueView | DiscardedView, message: Inspected, problem: AwsError | None = None
) -> Response:
    content = message.content
    attributes = content.attributes if content else {}
    return queue.page_request.render(
        "queue/message.html",
        problem.status if problem else 200,
        queue=queue,
        message=message,
        formatted=formatted_json(content.body) if content else None,
        attributes=[(name, each.data_type, _text(each)) for name, each in attributes.items()],
        problem=problem,
    )


def _text(attribute: MessageAttribute) -> str:
    return attribute.string_value or b64encode(attribute.binary_value or b"").decode()
