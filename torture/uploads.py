"""Objects as messages: an upload is a send, and its notification is what a consumer receives."""

import hashlib
import random

import msgspec

from torture.client import Client, Request
from torture.history import Message
from torture.messages import new_body

_LARGE_SHARE = 0.05
_LARGE_BYTES = 700_000
"""More than one chunk."""
_READ_TRIES = 100


def new_upload(bucket: str, number: int, chance: random.Random) -> tuple[Message, Request]:
    body = new_body(number, chance).encode()
    if chance.random() < _LARGE_SHARE:
        body += chance.randbytes(_LARGE_BYTES)
    return Message(number, _checksum(body)), _request("PUT", bucket, number, body)


def notified(body: str, message_id: str) -> Message:
    [record] = msgspec.json.decode(body)["Records"]
    named = record["s3"]["object"]
    return Message(int(named["key"]), int(named["eTag"], 16), None, message_id)


async def stored_checksum(client: Client, bucket: str, number: int) -> int | None:
    """None if there is no such object."""
    for _ in range(_READ_TRIES):
        status, body = await client.exchange(_request("GET", bucket, number))
        if status in (200, 404):
            return _checksum(body) if status == 200 else None
    raise RuntimeError(f"The object {number} cannot be read: HTTP {status}")


def _request(method: str, bucket: str, number: int, body: bytes = b"") -> Request:
    scope = "torture/20260101/us-east-1/s3/aws4_request"
    return Request(
        f"/{bucket}/{number}", f"Authorization: AWS4-HMAC-SHA256 Credential={scope}", body, method
    )


def _checksum(body: bytes) -> int:
    return int(hashlib.md5(body, usedforsecurity=False).hexdigest(), 16)
