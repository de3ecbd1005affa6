"""Objects as messages: an upload is a send, and its notification is what a consumer receives."""

import asyncio
import hashlib
import random

import msgspec

from torture.client import Client, Request
from torture.history import History, Message
from torture.messages import new_body

_LARGE_BYTES = 700_000
"""More than one chunk."""
_READ_TRIES = 200
_PAUSE_S = 0.5


def new_upload(
    bucket: str, number: int, count: int, chance: random.Random
) -> tuple[Message, Request]:
    """Large ones come often at first, for short runs, and then seldom, for the soak's disk."""
    body = new_body(number, chance).encode()
    if count % (10 if count < 200 else 200) == 0:
        body += chance.randbytes(_LARGE_BYTES)
    return Message(number, _checksum(body)), _request("PUT", bucket, number, body)


def notified(body: str, message_id: str) -> Message:
    [record] = msgspec.json.decode(body)["Records"]
    named = record["s3"]["object"]
    return Message(int(named["key"]), int(named["eTag"], 16), None, message_id)


async def take_object(client: Client, history: History, bucket: str, number: int) -> None:
    """Record what the bucket holds under this number, and delete it."""
    for _ in range(_READ_TRIES):
        if number in history.objects:
            return
        status, body = await client.exchange(_request("GET", bucket, number))
        if status in (200, 404):
            history.objects.setdefault(number, _checksum(body) if status == 200 else None)
            await client.exchange(_request("DELETE", bucket, number))
            return
        await asyncio.sleep(_PAUSE_S)
    raise RuntimeError(f"The object {number} cannot be read: HTTP {status}")


def _request(method: str, bucket: str, number: int, body: bytes = b"") -> Request:
    scope = "torture/20260101/us-east-1/s3/aws4_request"
    return Request(
        f"/{bucket}/{number}", f"Authorization: AWS4-HMAC-SHA256 Credential={scope}", body, method
    )


def _checksum(body: bytes) -> int:
    return int(hashlib.md5(body, usedforsecurity=False).hexdigest(), 16)
