"""The routes that tell what a queue accepts, and send messages to it in order."""

from msgspec import field

from keepq.admin_api.messages import Attribute
from keepq.admin_api.names import queue_named
from keepq.base.errors import AwsError, InvalidParameterValue
from keepq.base.messages import MessageAttribute, OutgoingMessage
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.services.registry import Services
from keepq.services.sqs.directory import QueueEntry, arn_of
from keepq.services.sqs.message_rules import check_outgoing, message_size_bytes
from keepq.wire.shapes import Int32, Shape

_MESSAGES_MAX = 100
_BYTES_MAX = 1024 * 1024


class GetSendRules(Shape):
    queue: str


class SendRules(Shape):
    name: str
    queue_arn: str
    fifo: bool
    content_based_deduplication: bool
    maximum_message_size: int
    max_delay_seconds: int


class NewMessage(Shape):
    body: str
    message_attributes: dict[str, Attribute] = field(default_factory=dict)
    message_group_id: str | None = None
    message_deduplication_id: str | None = None
    delay_seconds: Int32 | None = None
    trace_header: str | None = None


class SendMessages(Shape):
    queue: str
    messages: list[NewMessage]


class Sent(Shape):
    message_id: str
    sequence_number: str | None = None


class SentList(Shape):
    sent: list[Sent]


def routes(services: Services) -> list[Route]:
    sqs, limits = services.sqs, services.core.limits

    async def find(call: Call, text: str) -> QueueEntry:
        address = await queue_named(sqs, call.caller, text, "SendMessage")
        return await sqs.directory.find_cached(call.caller, address, "SendMessage")

    async def send_rules(call: Call, request: GetSendRules) -> SendRules:
        queue = await find(call, request.queue)
        settings = queue.value.settings
        return SendRules(
            queue.address.name,
            arn_of(queue),
            settings.fifo,
            settings.content_based_deduplication,
            min(settings.max_message_bytes, limits.max_message_bytes),
            limits.max_delay_seconds,
        )

    async def send(call: Call, request: SendMessages) -> SentList:
        queue = await find(call, request.queue)
        outgoing = [_outgoing(each) for each in request.messages]
        if len(outgoing) > _MESSAGES_MAX or sum(map(message_size_bytes, outgoing)) > _BYTES_MAX:
            raise InvalidParameterValue(f"Send at most {_MESSAGES_MAX} messages and 1 MiB a call.")
        for message in outgoing:  # A batch would skip a bad one, and leave a gap in the order.
            check_outgoing(message, queue.value.settings, limits)
        sent = []
        for outcome in await sqs.messages.send_batch(call.caller, queue.address, outgoing):
            if isinstance(outcome, AwsError):
                raise outcome
            sent.append(Sent(outcome.message_id, outcome.sequence_number))
        return SentList(sent)

    return [
        Route("GET", "/_keepq/api/queues/{Queue}/send-rules", send_rules),
        Route("POST", "/_keepq/api/queues/{Queue}/messages", send),
    ]


def _outgoing(message: NewMessage) -> OutgoingMessage:
    return OutgoingMessage(
        body=message.body,
        attributes={
            name: MessageAttribute(each.data_type, each.string_value, each.binary_value)
            for name, each in message.message_attributes.items()
        },
        delay_s=message.delay_seconds,
        group_id=message.message_group_id,
        deduplication_id=message.message_deduplication_id,
        trace_header=message.trace_header,
    )
