"""Bodies that name their message, and the requests that send them."""

import random
import re
import zlib

from torture import client
from torture.history import Lane, Message
from torture.lanes import arn

_NUMBER = re.compile(r'\{"number":(\d+),')
_NO_NUMBER = -1


def new_body(number: int, chance: random.Random) -> str:
    """One in 200 is larger than a database page."""
    filler = chance.randbytes(8_000 if chance.random() < 0.005 else chance.randrange(100))
    return f'{{"number":{number},"filler":"{filler.hex()}"}}'


def described(body: str, group: str | None, message_id: str | None = None) -> Message:
    found = _NUMBER.match(body)
    number = int(found[1]) if found else _NO_NUMBER
    return Message(number, zlib.crc32(body.encode()), group, message_id)


def send_request(lane: Lane, messages: tuple[Message, ...], bodies: list[str]) -> client.Request:
    if lane.kind == "bus":
        common = {"EventBusName": lane.name, "Source": "torture", "DetailType": "message"}
        return client.events("PutEvents", Entries=[common | {"Detail": body} for body in bodies])
    entries = []
    for message, body in zip(messages, bodies, strict=True):
        name = str(message.number)
        entries.append({"MessageBody" if lane.kind == "queue" else "Message": body})
        if lane.fifo:
            entries[-1].update(MessageGroupId=message.group, MessageDeduplicationId=name)
    if lane.kind == "queue":
        return client.sqs_entries("SendMessage", lane.name, entries)
    fields = {
        f"PublishBatchRequestEntries.member.{position}.{name}": value
        for position, entry in enumerate(entries, start=1)
        for name, value in (entry | {"Id": position}).items()
    }
    return client.sns("PublishBatch", {"TopicArn": arn("sns", lane.name), **fields})


def has_failed_entries(reply: bytes) -> bool:
    """SQS and SNS say whose fault each one is, and EventBridge gives each a code."""
    return b"SenderFault" in reply or b"ErrorCode" in reply
