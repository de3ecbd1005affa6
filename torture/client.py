"""A light client that never retries, and says of each call how sure its outcome is."""

import asyncio
import random
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec

from benchmarks.connection import Json, RequestFailed, ResponseReader
from torture.history import Call, History
from torture.lanes import ACCOUNT

_PATIENCE_S = 8
_PAUSE_AFTER_ERROR_S = 0.1


class Request(NamedTuple):
    path: str
    headers: str
    body: bytes
    method: str = "POST"


def sqs(action: str, queue: str | None = None, **fields: object) -> Request:
    if queue is not None:
        fields["QueueUrl"] = f"http://127.0.0.1/{ACCOUNT}/{queue}"
    headers = f"Content-Type: application/x-amz-json-1.0\r\nX-Amz-Target: AmazonSQS.{action}"
    return Request("/", headers, msgspec.json.encode(fields))


def sqs_entries(action: str, queue: str, entries: list[Json]) -> Request:
    """The action itself for one entry, else its batch, in which each entry's id is its place."""
    if len(entries) == 1:
        return sqs(action, queue, **entries[0])
    numbered = [entry | {"Id": str(place)} for place, entry in enumerate(entries)]
    return sqs(f"{action}Batch", queue, Entries=numbered)


def events(action: str, **fields: object) -> Request:
    headers = f"Content-Type: application/x-amz-json-1.1\r\nX-Amz-Target: AWSEvents.{action}"
    return Request("/", headers, msgspec.json.encode(fields))


def sns(action: str, fields: Json) -> Request:
    form = urlencode({"Action": action, "Version": "2010-03-31", **fields})
    return Request("/", "Content-Type: application/x-www-form-urlencoded", form.encode())


def own_api(path: str, **fields: object) -> Request:
    body = msgspec.json.encode(fields)
    return Request(f"/_keepq/api/{path}", "Content-Type: application/json", body)


class Client:
    """One connection, to any node that is up. `ports` gives those nodes."""

    def __init__(self, history: History, ports: Callable[[], list[int]]) -> None:
        self._history = history
        self._ports = ports
        self._reader: ResponseReader | None = None

    async def exchange(self, request: Request) -> tuple[int | None, bytes]:
        """The status is None if no whole reply came."""
        await self.connect()
        head = f"{request.method} {request.path} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        head += f"{request.headers}\r\n"
        data = b"%bContent-Length: %d\r\n\r\n%b" % (head.encode(), len(request.body), request.body)
        try:
            async with asyncio.timeout(_PATIENCE_S):
                return await self._reader.exchange(data)
        except (RequestFailed, TimeoutError):
            self.close()
            return None, b""

    async def make(self, call: Call, request: Request) -> bytes | None:
        """Fill in the call's end and outcome. Returns the reply if it succeeded."""
        call.status, reply = await self.exchange(request)
        call.ended_s = self._history.now_s()
        if call.status == 200:
            call.outcome = "succeeded"
            return reply
        if call.status is not None and call.status < 500:
            call.outcome = "failed"
        await asyncio.sleep(_PAUSE_AFTER_ERROR_S)
        return None

    async def connect(self) -> None:
        """Waits for a node. Calling it before a call begins keeps that call's interval short."""
        loop = asyncio.get_running_loop()
        while self._reader is None or self._reader.closed:
            try:
                port = random.choice(self._ports())
                _, self._reader = await loop.create_connection(ResponseReader, "127.0.0.1", port)
            except (IndexError, OSError):
                await asyncio.sleep(_PAUSE_AFTER_ERROR_S)

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()
