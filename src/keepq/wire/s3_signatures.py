"""What S3 adds to Signature Version 4: presigned URLs of version 2, and bodies sent in chunks."""

import hmac
import re
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Mapping
from hashlib import sha256
from typing import NamedTuple

from keepq.base.errors import AccessDenied, AwsError
from keepq.wire import sigv4
from keepq.wire.errors import IncompleteBody, IncompleteSignature, SignatureDoesNotMatch
from keepq.wire.query_protocol import Form

UNSIGNED_PAYLOAD = b"UNSIGNED-PAYLOAD"
SUBRESOURCES = frozenset(
    """abac accelerate acl analytics annotation attributes cors delete encryption
    intelligent-tiering inventory legal-hold lifecycle location logging metadataConfiguration
    metadataInventoryTable metadataJournalTable metadataTable metrics notification object-lock
    ownershipControls policy policyStatus publicAccessBlock renameObject replication
    requestPayment restore retention select session tagging torrent uploadId uploads versioning
    versions website""".split()  # noqa: SIM905
)
"""The parameters that make a request another action."""

_ALSO_SIGNED = ("partNumber", "versionId", "response-")
_SHA256 = re.compile(rb"[0-9a-f]{64}")
_CHUNK_HEAD = re.compile(rb"([0-9A-Fa-f]{1,12})(?:;chunk-signature=([0-9a-f]{64}))?")
_SIGNED_CHUNKS = b"STREAMING-AWS4-HMAC-SHA256-PAYLOAD"
_CHUNKED = (_SIGNED_CHUNKS, _SIGNED_CHUNKS + b"-TRAILER", b"STREAMING-UNSIGNED-PAYLOAD-TRAILER")
_CHUNK_BYTES_MIN = 8192
_SHORT_CHUNKS_MAX = 4096
_LINE_BYTES_MAX = 1024
_TRAILER_LINES_MAX = 8
_EMPTY_HASH = sha256().hexdigest().encode()


class InvalidRequest(AwsError):
    pass


class XAmzContentSHA256Mismatch(AwsError):
    pass


class SignatureV2(NamedTuple):
    access_key_id: str
    expires: str
    digest: str
    session_token: str | None


def read_version_2(form: Form) -> SignatureV2 | None:
    if "AWSAccessKeyId" not in form:
        return None
    expires, token = form.get("Expires", ""), form.get("x-amz-security-token")
    given = form["AWSAccessKeyId"] + form.get("Signature", "") + (token or "")
    if not (re.fullmatch("[0-9]{1,12}", expires) and "Signature" in form and given.isascii()):
        raise IncompleteSignature("A presigned URL needs AWSAccessKeyId, Expires and Signature.")
    return SignatureV2(form["AWSAccessKeyId"], expires, form["Signature"], token)


def check_expiry(signature: SignatureV2 | sigv4.Signature, now_s: float) -> None:
    if isinstance(signature, SignatureV2):
        expired = now_s > int(signature.expires)
    else:
        life_s = signature.expires_s
        expired = life_s is not None and now_s > signature.signed_s + life_s
    if expired:
        raise AccessDenied("Request has expired")


def verify_version_2(
    signature: SignatureV2, request: sigv4.SignedParts, form: Form, secret: str
) -> None:
    """The request's path must begin with its bucket, even if the host names that."""
    texts = {name: value.encode(errors="surrogateescape") for name, value in form.items()}
    given = {name.lower().encode(errors="surrogateescape"): text for name, text in texts.items()}
    given |= request.headers
    resources = [
        name.encode(errors="surrogateescape") + (text and b"=" + text)
        for name, text in sorted(texts.items())
        if name in SUBRESOURCES or name.startswith(_ALSO_SIGNED)
    ]
    lines = [
        request.method.encode(),
        request.headers.get(b"content-md5", b""),
        request.headers.get(b"content-type", b""),
        signature.expires.encode(),
        *(b"%b:%b" % each for each in sorted(given.items()) if each[0].startswith(b"x-amz-")),
    ]
    query = b"?" + b"&".join(resources) if resources else b""
    bucket, _, key = request.path[1:].partition(b"/")
    for path in [request.path] if key else [b"/" + bucket, b"/" + bucket + b"/"]:
        expected = hmac.digest(secret.encode(), b"\n".join((*lines, path + query)), "sha1")
        if hmac.compare_digest(b64encode(expected), signature.digest.encode()):
            return
    raise sigv4.mismatch()


class ChunkSignatures:
    """Each signs its chunk and the signature before it, back to the request's own."""

    def __init__(self, signature: sigv4.Signature, secret: str) -> None:
        self._signature = signature
        self._secret = secret
        self._previous = signature.hex_digest

    def check(self, kind: str, hashes: bytes, given: bytes) -> None:
        credential, timestamp = self._signature.credential, self._signature.timestamp
        head = f"{sigv4.ALGORITHM}-{kind}\n{timestamp}\n{credential.scope}\n".encode()
        expected = sigv4.sign(self._secret, credential, head + self._previous + b"\n" + hashes)
        if not hmac.compare_digest(expected, given):
            raise SignatureDoesNotMatch("The signature of a chunk of the body does not match.")
        self._previous = given


class Payload:
    """A request's body without its framing. Nothing of it can be trusted until it has ended."""

    def __init__(
        self,
        pieces: AsyncIterator[bytes],
        headers: Mapping[bytes, bytes],
        signatures: Callable[[], ChunkSignatures | None],
    ) -> None:
        self.trailers: dict[bytes, bytes] = {}
        """Filled in when the body has ended."""
        self._pieces = pieces
        self._buffer, self._offset = b"", 0
        self._stated = stated = headers.get(b"x-amz-content-sha256", UNSIGNED_PAYLOAD)
        if not (stated == UNSIGNED_PAYLOAD or stated in _CHUNKED or _SHA256.fullmatch(stated)):
            raise InvalidRequest(
                "x-amz-content-sha256 must be a SHA-256 in hex, UNSIGNED-PAYLOAD, or one of "
                + b", ".join(_CHUNKED).decode()
            )
        self._signatures = signatures() if stated.startswith(_SIGNED_CHUNKS) else None
        # A client that does not sign may frame its body without saying so in the hash.
        self._is_chunked = stated in _CHUNKED or (
            b"aws-chunked" in headers.get(b"content-encoding", b"")
            and b"x-amz-decoded-content-length" in headers
            and stated == UNSIGNED_PAYLOAD
        )
        name = b"x-amz-decoded-content-length" if self._is_chunked else b"content-length"
        length = headers.get(name)
        if length is not None and not re.fullmatch(rb"[0-9]{1,19}", length):
            raise InvalidRequest(f"{name.decode()} must be a whole number.")
        self.length_bytes = None if length is None else int(length)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        digest = sha256() if _SHA256.fullmatch(self._stated) else None
        size_bytes = 0
        async for piece in self._chunks() if self._is_chunked else self._pieces:
            if digest:
                digest.update(piece)
            size_bytes += len(piece)
            yield piece
        if self.length_bytes not in (None, size_bytes):
            raise IncompleteBody(f"The body has {size_bytes} bytes, not {self.length_bytes}.")
        if digest and digest.hexdigest().encode() != self._stated:
            raise XAmzContentSHA256Mismatch(
                "The provided 'x-amz-content-sha256' header does not match what was computed."
            )

    async def _chunks(self) -> AsyncIterator[bytes]:
        size_bytes, chunk_count, total_bytes = -1, 0, 0
        while size_bytes:
            head = _CHUNK_HEAD.fullmatch(await self._line() or b"")
            if head is None:
                raise _badly_framed()
            remaining_bytes = size_bytes = int(head[1], 16)
            chunk_count, total_bytes = chunk_count + 1, total_bytes + size_bytes
            # Streams are often sent a line at a time, but a chunk for each byte only wastes work.
            if chunk_count > _SHORT_CHUNKS_MAX + total_bytes // 16:
                raise InvalidRequest(f"Send chunks of at least {_CHUNK_BYTES_MIN} bytes.")
            digest = sha256()
            while remaining_bytes:
                piece = await self._take(remaining_bytes)
                remaining_bytes -= len(piece)
                if self._signatures:
                    digest.update(piece)
                yield piece
            if self._signatures:
                hashes = _EMPTY_HASH + b"\n" + digest.hexdigest().encode()
                self._signatures.check("PAYLOAD", hashes, head[2] or b"")
            if size_bytes and await self._line() != b"":
                raise _badly_framed()
        await self._read_trailers()

    async def _read_trailers(self) -> None:
        for _ in range(_TRAILER_LINES_MAX):
            line = await self._line()
            if line is None:
                break
            if line:
                name, _, value = line.partition(b":")
                self.trailers[name.strip().lower()] = value.strip()
        else:
            raise _badly_framed()
        given = self.trailers.pop(b"x-amz-trailer-signature", b"")
        if self._signatures and (self.trailers or self._stated.endswith(b"-TRAILER")):
            text = b"".join(b"%b:%b\n" % each for each in sorted(self.trailers.items()))
            self._signatures.check("TRAILER", sha256(text).hexdigest().encode(), given)

    async def _line(self) -> bytes | None:
        """None at the end of the body."""
        while (end := self._buffer.find(b"\n", self._offset, self._offset + _LINE_BYTES_MAX)) < 0:
            if len(self._buffer) - self._offset >= _LINE_BYTES_MAX:
                raise _badly_framed()
            if not await self._fill():
                last, self._buffer, self._offset = self._buffer[self._offset :], b"", 0
                return last or None
        line, self._offset = self._buffer[self._offset : end], end + 1
        return line.removesuffix(b"\r")

    async def _take(self, size_bytes_max: int) -> bytes:
        while self._offset == len(self._buffer):
            if not await self._fill():
                raise _badly_framed()
        piece = self._buffer[self._offset : self._offset + size_bytes_max]
        self._offset += len(piece)
        return piece

    async def _fill(self) -> bool:
        piece = await anext(self._pieces, None)
        if piece is not None:
            self._buffer, self._offset = self._buffer[self._offset :] + piece, 0
        return piece is not None


def _badly_framed() -> AwsError:
    return IncompleteBody("The body ends early, or is not in the aws-chunked encoding.")
