"""Signature Version 4: reads a signature, checks that it covers its request, and presigns URLs."""

import hmac
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache
from hashlib import sha256
from operator import itemgetter
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes, urlencode, urlsplit

from msgspec import Struct

from keepq.wire.errors import IncompleteSignature, SignatureDoesNotMatch
from keepq.wire.query_protocol import Form, parse_form

ALGORITHM = "AWS4-HMAC-SHA256"
SKEW_S_MAX = 15 * 60
EXPIRES_S_MAX = 7 * 24 * 3600

_SCOPE = r"([^\s,]{0,256})/([0-9]{8})/([A-Za-z0-9_-]{1,64})/([\w-]{1,64})/aws4_request"
_CREDENTIAL = re.compile(_SCOPE, re.ASCII)
_AUTHORIZATION = re.compile(ALGORITHM + r"\s+Credential=" + _SCOPE, re.ASCII)
_AFTER_CREDENTIAL = re.compile(r"[\s,]+SignedHeaders=([^\s,]+)[\s,]+", re.ASCII)
_TIMESTAMP = re.compile(r"[0-9]{8}T[0-9]{6}Z")
_SIGNATURE_LENGTH_MAX = 4096
_NAME = itemgetter(0)
_PRESIGNED = ("X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-SignedHeaders", "X-Amz-Signature")
# The first two are checked by other means. Nothing reads the rest, which SDKs and CDNs add late.
_MAY_BE_UNSIGNED = {
    b"x-amz-date",
    b"x-amz-security-token",
    b"x-amz-content-sha256",
    b"x-amz-user-agent",
    b"x-amz-cf-id",
}
# Lambda's UntagResource takes a set. Of any other repeat one would win, and order is not signed.
_MAY_REPEAT = b"tagKeys="

_ROOT = (b"/\n",)


class Credential(NamedTuple):
    access_key_id: str
    date: str
    region: str
    service: str

    @property
    def scope(self) -> str:
        return f"{self.date}/{self.region}/{self.service}/aws4_request"


class Signature(Struct):
    hex_digest: bytes
    credential: Credential
    signed_headers: tuple[bytes, ...]
    timestamp: str
    signed_s: float
    """The timestamp, in seconds since the epoch."""
    session_token: str | None
    expires_s: int | None = None
    """Only a presigned URL has this."""


class SignedParts(Struct):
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


def parse_credential(authorization: bytes, form: Form) -> Credential | None:
    """From the Authorization header, else from the parameters of a presigned URL."""
    if credential := _leading_credential(authorization[:_SIGNATURE_LENGTH_MAX].partition(b",")[0]):
        return credential
    found = _CREDENTIAL.fullmatch(form.get("X-Amz-Credential", ""))
    return Credential(*found.groups()) if found else None


@lru_cache(maxsize=256)
def _leading_credential(before_comma: bytes) -> Credential | None:
    found = _AUTHORIZATION.match(before_comma.decode("latin-1"))
    return Credential(*found.groups()) if found else None


def read_signature(
    headers: Mapping[bytes, bytes], header_lines: Collection[tuple[bytes, bytes]], query: bytes
) -> Signature | None:
    """None if the request is not signed at all.

    Raises IncompleteSignature if the signature leaves open what the request means.
    """
    # Without repeats, the keys are the names that were sent.
    sent = tuple(headers if len(headers) == len(header_lines) else map(_NAME, header_lines))
    if not query:
        return _from_headers(headers, sent)
    form = parse_form(query)
    if not any(name in form for name in _PRESIGNED):
        signature = _from_headers(headers, sent)
    elif b"authorization" in headers:
        raise IncompleteSignature("Sign in the Authorization header or in the URL, not both.")
    else:
        signature = read_presigned(form)
        _check_coverage(sent, signature.signed_headers)
    if signature is not None:
        _check_no_repeats(query)
    return signature


def check_time(signature: Signature, now_s: float) -> None:
    """The texts begin as AWS's do, because SDKs look for them to correct their clocks."""
    signed_s = signature.signed_s
    life_s = SKEW_S_MAX if signature.expires_s is None else signature.expires_s
    if now_s > signed_s + life_s:
        raise SignatureDoesNotMatch(
            f"Signature expired: {signature.timestamp} is now earlier than "
            f"{timestamp_of(now_s - life_s)} ({timestamp_of(now_s)} - {life_s} sec.)"
        )
    if signed_s > now_s + SKEW_S_MAX:
        raise SignatureDoesNotMatch(
            f"Signature not yet current: {signature.timestamp} is still later than "
            f"{timestamp_of(now_s + SKEW_S_MAX)} ({timestamp_of(now_s)} + {SKEW_S_MAX} sec.)"
        )
    if not signature.timestamp.startswith(signature.credential.date):
        raise SignatureDoesNotMatch("The date in the credential's scope is not the request's.")


def timestamp_of(epoch_s: float) -> str:
    return datetime.fromtimestamp(epoch_s, UTC).strftime("%Y%m%dT%H%M%SZ")


def _from_headers(headers: Mapping[bytes, bytes], sent: tuple[bytes, ...]) -> Signature | None:
    authorization = headers.get(b"authorization")
    if authorization is None:
        return None
    if len(authorization) > _SIGNATURE_LENGTH_MAX:
        raise IncompleteSignature("The Authorization header is too long.")
    before_signature, _, signature = authorization.rpartition(b"Signature=")
    date, token = headers.get(b"x-amz-date"), headers.get(b"x-amz-security-token")
    terms = _terms(before_signature, date, None if date else headers.get(b"date"), token, sent)
    return Signature(signature.strip(), *terms)


@lru_cache(maxsize=128)
def _terms(
    before_signature: bytes,
    amazon_date: bytes | None,
    http_date: bytes | None,
    token: bytes | None,
    sent: tuple[bytes, ...],
) -> tuple[Credential, tuple[bytes, ...], str, float, str | None]:
    """The fields of a signature that a client's requests in one second share."""
    text = before_signature.decode("latin-1")
    found = _AUTHORIZATION.match(text)
    rest = found and _AFTER_CREDENTIAL.fullmatch(text, found.end())
    if not found or not rest:
        raise IncompleteSignature(
            f"The Authorization header must read: {ALGORITHM} Credential=<key>/<date>/<region>/"
            "<service>/aws4_request, SignedHeaders=<names>, Signature=<hex>"
        )
    signed = tuple(rest[1].encode("latin-1").split(b";"))
    timestamp = amazon_date.decode("latin-1") if amazon_date else _from_date_header(http_date)
    _check_coverage(sent, signed)
    session_token = token.decode("latin-1") if token else None
    return Credential(*found.groups()), signed, timestamp, _epoch_s(timestamp), session_token


def _from_date_header(value: bytes | None) -> str:
    date = (value or b"").decode("latin-1")
    if _TIMESTAMP.fullmatch(date):
        return date
    try:
        moment = parsedate_to_datetime(date)
        return timestamp_of(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    except (ValueError, OverflowError):
        raise IncompleteSignature("A signed request needs an X-Amz-Date or Date header.") from None


def read_presigned(form: Form) -> Signature:
    for name in (*_PRESIGNED, "X-Amz-Date"):
        if not (0 < len(form.get(name, "")) <= _SIGNATURE_LENGTH_MAX and form[name].isascii()):
            raise IncompleteSignature(f"A presigned URL needs a valid {name} parameter.")
    if form["X-Amz-Algorithm"] != ALGORITHM:
        raise IncompleteSignature(f"X-Amz-Algorithm must be {ALGORITHM}.")
    credential = parse_credential(b"", form)
    if credential is None:
        raise IncompleteSignature(
            "X-Amz-Credential must read: <key>/<date>/<region>/<service>/aws4_request"
        )
    expires = form.get("X-Amz-Expires", str(SKEW_S_MAX))
    if not re.fullmatch(r"[0-9]{1,6}", expires) or int(expires) > EXPIRES_S_MAX:
        raise IncompleteSignature(f"X-Amz-Expires must be at most {EXPIRES_S_MAX} seconds.")
    token = form.get("X-Amz-Security-Token", "")
    if not token.isascii():
        raise IncompleteSignature("X-Amz-Security-Token is not valid.")
    return Signature(
        form["X-Amz-Signature"].encode(),
        credential,
        tuple(form["X-Amz-SignedHeaders"].encode().split(b";")),
        form["X-Amz-Date"],
        _epoch_s(form["X-Amz-Date"]),
        token or None,
        int(expires),
    )


def _check_coverage(sent: tuple[bytes, ...], signed: tuple[bytes, ...]) -> None:
    covered = set(signed)
    if b"host" not in covered:
        raise IncompleteSignature("'Host' must be a 'SignedHeader' in the AWS Authorization.")
    if len(covered) < len(signed):
        raise IncompleteSignature("SignedHeaders names a header twice.")
    for name, count in Counter(sent).items():
        is_amazons = name.startswith(b"x-amz-")
        if count > 1 and (is_amazons or name in (b"host", b"authorization", b"date")):
            raise IncompleteSignature(f"The header {name.decode('latin-1')} is repeated.")
        if is_amazons and name not in covered and name not in _MAY_BE_UNSIGNED:
            raise IncompleteSignature(f"The header {name.decode('latin-1')} must be signed.")


def _check_no_repeats(query: bytes) -> None:
    fields = [field for field in query.split(b"&") if field and not field.startswith(_MAY_REPEAT)]
    if len(parse_form(b"&".join(fields))) < len(fields):
        raise IncompleteSignature("A parameter in the URL of a signed request is repeated.")


def _epoch_s(timestamp: str) -> float:
    try:
        if _TIMESTAMP.fullmatch(timestamp):
            return datetime.fromisoformat(timestamp).timestamp()
    except ValueError:
        pass
    raise IncompleteSignature("X-Amz-Date must be a time such as 20260131T235959Z.")


def verify(
    signature: Signature, request: SignedParts, secret: str, *, body_hash: bytes = b""
) -> None:
    """Whoever passes the `body_hash` that the client gave must still hold the body to it."""
    body_hash = body_hash or _hex_hash(request.body)
    tail = _canonical_tail(signature.signed_headers, request, body_hash)
    is_root = request.path == b"/" and not request.query
    targets = _ROOT if is_root else _targets(request, signature)
    for target in targets:
        canonical = b"\n".join((request.method.encode(), target, tail))
        expected = _hex_digest(secret, signature.credential, signature.timestamp, canonical)
        if hmac.compare_digest(expected, signature.hex_digest):
            return
    raise mismatch()


def mismatch() -> SignatureDoesNotMatch:
    return SignatureDoesNotMatch(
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
    signature = _hex_digest(signer.secret, credential, timestamp, canonical).decode()
    return f"{parts.scheme}://{host}{parts.path}?{query}&X-Amz-Signature={signature}"


def _canonical_tail(names: tuple[bytes, ...], request: SignedParts, body_hash: bytes) -> bytes:
    headers = request.headers
    if len(headers) < len(request.header_lines):
        values: dict[bytes, list[bytes]] = {}
        for name, value in request.header_lines:
            values.setdefault(name, []).append(value.strip())
        headers = {name: b",".join(each) for name, each in values.items()}
    # curl signs a header that it was told to leave out as an empty one.
    lines = [b"%b:%b" % (name, b" ".join(headers.get(name, b"").split())) for name in names]
    return b"\n".join((*lines, b"", b";".join(names), body_hash))


def _targets(request: SignedParts, signature: Signature) -> Iterator[bytes]:
    """The path and query as each kind of signer writes them. All spell the same request.

    Dots and double slashes stay in the path, since they stay when the request is routed.
    """
    paths = [quote(request.path).encode()]
    if signature.credential.service == "s3":  # Its paths are encoded once, not twice.
        paths = [request.path, quote(unquote_to_bytes(request.path)).encode()]
    # Older curl does not encode the path again. With %25 in it, that would sign another path too.
    elif request.path != paths[0] and b"%25" not in request.path:
        paths.append(request.path)
    for query in _queries(request.query, presigned=signature.expires_s is not None):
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


def _hex_digest(secret: str, credential: Credential, timestamp: str, canonical: bytes) -> bytes:
    to_sign = f"{ALGORITHM}\n{timestamp}\n{credential.scope}\n".encode() + _hex_hash(canonical)
    return sign(secret, credential, to_sign)


def sign(secret: str, credential: Credential, to_sign: bytes) -> bytes:
    mac = _keyed_hmac(secret, credential).copy()  # Keying it anew takes longer than the hashing.
    mac.update(to_sign)
    return mac.hexdigest().encode()


def _hex_hash(data: bytes) -> bytes:
    return sha256(data).hexdigest().encode()


@lru_cache(maxsize=1024)
def _keyed_hmac(secret: str, credential: Credential) -> hmac.HMAC:
    key = f"AWS4{secret}".encode()
    for part in credential.scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return hmac.new(key, digestmod="sha256")
