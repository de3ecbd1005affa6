"""The JSON API under /_keepq/api/."""

from typing import Annotated

from keepq.access.keyring import Keyring
from keepq.access.keys import AccessKeys
from keepq.api.rest import Route
from keepq.api.service import Call
from keepq.console.keys import access_key_routes, encryption_key_routes
from keepq.queues.broker import Broker
from keepq.queues.inspection import Inspected
from keepq.wire.constraints import Rule
from keepq.wire.shapes import Shape


class ListMessages(Shape):
    queue: str
    after: Annotated[int, Rule(least=0, most=2**62)] = 0
    limit: Annotated[int, Rule(least=1, most=1_000)] = 100


class LastError(Shape):
    type: str
    message: str
    stack_trace: tuple[str, ...]


class Message(Shape):
    message_id: str
    body: str | None
    state: str
    receive_count: int
    last_error: LastError | None
    unreadable: str | None


class MessagePage(Shape):
    messages: list[Message]
    next_after: int | None


def routes(broker: Broker, keys: AccessKeys, keyring: Keyring) -> list[Route]:
    async def list_messages(call: Call, request: ListMessages) -> MessagePage:
        found, next_after = await broker.inspection.browse(
            call.caller,
            call.caller.address(request.queue),
            after=request.after,
            limit=request.limit,
        )
        return MessagePage([_message(each) for each in found], next_after)

    return [
        Route("GET", "/_keepq/api/queues/{Queue}/messages", list_messages),
        *access_key_routes(keys),
        *encryption_key_routes(keyring, keys),
    ]


def _message(inspected: Inspected) -> Message:
    stored, failure = inspected.stored, inspected.failure
    error = LastError(failure.error_type, failure.message, failure.stack_trace) if failure else None
    return Message(
        stored.receipt.message_id,
        inspected.content.body if inspected.content else None,
        stored.state,
        stored.receive_count,
        error,
        inspected.unreadable,
    )
