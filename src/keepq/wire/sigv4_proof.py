"""Checks that a signature covers a request, and presigns URLs."""

import hmac
from binascii import hexlify
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from hashlib import sha256
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote_to_bytes, urlencode, urlsplit

from msgspec import Struct

from keepq.wire.signature_errors import SignatureDoesNotMatch
from keepq.wire.sigv4 import ALGORITHM, Claim, Credential, timestamp_of

if TYPE_CHECKING:
    from _hashlib import HASH

_SHA256 = sha256()
_ROOT = (b"/\n",)


class Signed(Struct):
    """The parts of a request that a signature covers, as they came."""

    method: str
    path: bytes
    query: bytes
    headers: Mapping[bytes, bytes]
    header_lines: Collection[tuple[bytes, bytes]]
    body: bytes


class Signer(Struct, frozen=True):
    credential: Credential
    secret: str
    session_token: str | None


def verify(claim: Claim, request: Signed, secret: str, *, body_hash: bytes = b"") -> None:
    """A `body_hash` that the client gave is only good for refusing it before the body is read."""
    body_hash = body_hash or hexlify(_finish(_SHA256, request.body))
    tail = _canonical_tail(claim.signed_headers, request, body_hash)
    is_root = request.path == b"/" and not request.query
    targets = _ROOT if is_root else _targets(request, presigned=claim.expires_s is not None)
    for target in targets:
        canonical = b"\n".join((request.method.encode(), target, tail))
        expected = _signature(secret, claim.credential, claim.timestamp, canonical)
        if hmac.compare_digest(expected, claim.signature):
            return
    raise SignatureDoesNotMatch(
        "The request signature we calculated does not match the signature you provided. "
        "Check your AWS Secret Access Key and signing method."
    )


def presign(url: str, signer: Signer, *, now_s: float, expires_s: int) -> str:
    """For a GET of a URL that has no query."""
    parts, timestamp = urlsplit(url), timestamp_of(now_s)
    # Clients differ on whether Host holds a default port, unless the URL has none.
    host = parts.netloc.lower().removesuffix(":443" if parts.scheme == "https" else ":80")
    credential = signer.credential._replace(date=timestamp[:8])
    parameters = {
        "X-Amz-Algorithm": ALGORITHM,
        "X-Amz-Credential": f"{credential.access_key_id}/{credential.scope}",
        "X-Amz-Date": timestamp,
        "X-Amz-Expires": str(expires_s),
        "X-Amz-SignedHeaders": "host",
    }
    if signer.session_token:
        parameters["X-Amz-Security-Token"] = signer.session_token
    query = urlencode(sorted(parameters.items()), quote_via=quote)
    lines = ("GET", quote(parts.path), query, f"host:{host}", "", "host", sha256().hexdigest())
    canonical = "\n".join(lines).encode()
    signature = _signature(signer.secret, credential, timestamp, canonical).decode()
    return f"{parts.scheme}://{host}{parts.path}?{query}&X-Amz-Signature={signature}"


def _canonical_tail(names: tuple[bytes, ...], request: Signed, body_hash: bytes) -> bytes:
    headers = request.headers
    if len(headers) < len(request.header_lines):
        values: dict[bytes, list[bytes]] = {}
        for name, value in request.header_lines:
            values.setdefault(name, []).append(value.strip())
        headers = {name: b",".join(each) for name, each in values.items()}
    return _canonical_headers(names, *map(headers.get, names)) + body_hash


@lru_cache(maxsize=64)
def _canonical_headers(names: tuple[bytes, ...], *values: bytes | None) -> bytes:
    # curl signs a header that it was told to leave out as an empty one.
    lines = [
        name + b":" + b" ".join((value or b"").split())
        for name, value in zip(names, values, strict=True)
    ]
    return b"\n".join((*lines, b"", b";".join(names), b""))


def _targets(request: Signed, *, presigned: bool) -> Iterator[bytes]:
    """The path and query as each kind of signer writes them. All spell the same request.

    Dots and double slashes stay in the path, since they stay when the request is routed.
    """
    paths = [quote(request.path).encode()]
    # Older curl does not encode the path again. With %25 in it, that would sign another path too.
    if request.path != paths[0] and b"%25" not in request.path:
        paths.append(request.path)
    for query in _queries(request.query, presigned=presigned):
        for path in paths:
            yield path + b"\n" + query


def _queries(query: bytes, *, presigned: bool) -> Iterator[bytes]:
    fields = query.split(b"&")
    if presigned:
        fields = [field for field in fields if not field.startswith(b"X-Amz-Signature=")]
    pairs = [field.partition(b"=")[::2] for field in fields if field]
    if query.isascii():
        encoded = [(_encode_anew(name), _encode_anew(value)) for name, value in pairs]
        yield b"&".join(map(b"=".join, sorted(encoded)))
    yield b"&".join(map(b"=".join, sorted(pairs)))  # botocore, given a finished URL.
    yield b"&".join(fields)  # Older curl neither sorts nor encodes.


def _encode_anew(text: bytes) -> bytes:
    return quote(unquote_to_bytes(text.replace(b"+", b" ")), safe="").encode()


def _signature(secret: str, credential: Credential, timestamp: str, canonical: bytes) -> bytes:
    begun_inner, begun_outer = _begun_mac(secret, credential, timestamp)
    inner = _finish(begun_inner, hexlify(_finish(_SHA256, canonical)))
    return hexlify(_finish(begun_outer, inner))


def _finish(begun: "HASH", rest: bytes) -> bytes:
    digest = begun.copy()
    digest.update(rest)
    return digest.digest()


@lru_cache(maxsize=256)
def _begun_mac(secret: str, credential: Credential, timestamp: str) -> tuple["HASH", "HASH"]:
    """HMAC's two hashes (RFC 2104), up to the text that a client's requests in one second share.

    Copying an `hmac.HMAC` instead took a few percent of a server's throughput.
    """
    key = _signing_key(secret, credential).ljust(_SHA256.block_size, b"\0")
    shared = f"{ALGORITHM}\n{timestamp}\n{credential.scope}\n".encode()
    inner_key, outer_key = (bytes(byte ^ pad for byte in key) for pad in (0x36, 0x5C))
    return sha256(inner_key + shared), sha256(outer_key)


@lru_cache(maxsize=1024)
def _signing_key(secret: str, credential: Credential) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in credential.scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key
