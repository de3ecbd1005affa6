"""Checks that a signature covers a request, and presigns URLs."""

import hmac
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from hashlib import sha256
from urllib.parse import quote, unquote_to_bytes, urlencode, urlsplit

from msgspec import Struct

from keepq.wire.signature_errors import SignatureDoesNotMatch
from keepq.wire.sigv4 import ALGORITHM, Claim, Credential, timestamp_of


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
    body_hash = body_hash or sha256(request.body).hexdigest().encode()
    tail = _canonical_tail(claim.signed_headers, request, body_hash)
    method, given = request.method.encode(), claim.signature.encode()
    is_root = request.path == b"/" and not request.query
    targets = [b"/\n"] if is_root else _targets(request, presigned=claim.expires_s is not None)
    for target in targets:
        canonical = b"\n".join((method, target, tail))
        expected = _signature(secret, claim.credential, claim.timestamp, canonical)
        if hmac.compare_digest(expected.encode(), given):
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
    signature = _signature(signer.secret, credential, timestamp, "\n".join(lines).encode())
    return f"{parts.scheme}://{host}{parts.path}?{query}&X-Amz-Signature={signature}"


def _canonical_tail(names: tuple[bytes, ...], request: Signed, body_hash: bytes) -> bytes:
    headers = request.headers
    if len(headers) < len(request.header_lines):
        values: dict[bytes, list[bytes]] = {}
        for name, value in request.header_lines:
            values.setdefault(name, []).append(value.strip())
        headers = {name: b",".join(each) for name, each in values.items()}
    # curl signs a header that it was told to leave out as an empty one.
    lines = [name + b":" + b" ".join(headers.get(name, b"").split()) for name in names]
    return b"\n".join((*lines, b"", b";".join(names), body_hash))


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


def _signature(secret: str, credential: Credential, timestamp: str, canonical: bytes) -> str:
    mac = _begun_mac(secret, credential, timestamp).copy()
    mac.update(sha256(canonical).hexdigest().encode())
    return mac.hexdigest()


@lru_cache(maxsize=256)
def _begun_mac(secret: str, credential: Credential, timestamp: str) -> hmac.HMAC:
    """Of the part of the signed text that a client's requests in one second share."""
    mac = _keyed_mac(secret, credential).copy()
    mac.update(f"{ALGORITHM}\n{timestamp}\n{credential.scope}\n".encode())
    return mac


@lru_cache(maxsize=1024)
def _keyed_mac(secret: str, credential: Credential) -> hmac.HMAC:
    key = f"AWS4{secret}".encode()
    for part in credential.scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return hmac.new(key, digestmod="sha256")
