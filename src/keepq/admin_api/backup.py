"""The route that streams a copy of the database."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator

from keepq.admin_api.streams import NO_STORE, first_step
from keepq.base.errors import AccessDenied
from keepq.http.messages import Headers, Response
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.services.sqs.service import Sqs
from keepq.wire.shapes import Shape

_CHUNK_BYTES = 1024 * 1024


class TakeBackup(Shape):
    pass


def routes(sqs: Sqs) -> list[Route]:
    async def take(call: Call, request: TakeBackup) -> Response:
        headers = [NO_STORE]
        chunks = _chunks(sqs, call, headers)
        await first_step(call, chunks)
        return Response(200, b"application/vnd.sqlite3", b"", headers, stream=chunks)

    return [Route("POST", "/_keepq/api/backup", take)]


async def _chunks(sqs: Sqs, call: Call, headers: Headers) -> AsyncGenerator[bytes, None]:
    """The first is empty. It comes once the copy is made, and is described in `headers`."""
    async with sqs.backup(call.caller) as path:
        with path.open("rb") as file:
            digest = hashlib.sha256()
            while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
                digest.update(chunk)
            headers.append((b"x-keepq-bytes", b"%d" % file.tell()))
            headers.append((b"x-keepq-sha256", digest.hexdigest().encode()))
            yield b""
            file.seek(0)
            while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
                if call.revoked is not None and call.revoked.done():
                    raise AccessDenied("The access key has been revoked.")
                yield chunk
