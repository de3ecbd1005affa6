"""One request to S3 as its handler sees it, and the replies that handlers share."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import cached_property
from urllib.parse import parse_qsl, unquote_to_bytes

from keepq.auth.conditions import ConditionContext
from keepq.http.authenticator import origin_of
from keepq.http.messages import Headers, Response
from keepq.http.service import Call
from keepq.resources.tags import Tags
from keepq.services.s3 import checksums
from keepq.services.s3.checksums import Digest
from keepq.services.s3.contents import check_size
from keepq.services.s3.documents import Description
from keepq.services.s3.errors import (
    AccessControlListNotSupported,
    InvalidArgument,
    InvalidTag,
    InvalidURI,
    MaxMessageLengthExceeded,
    MetadataTooLarge,
    Unsupported,
)
from keepq.services.s3.notifications import Cause
from keepq.services.s3.rules import KEY_BYTES_MAX, TAG_RULES, checked_key
from keepq.services.sqs.message_rules import check_trace_header
from keepq.wire import rest_xml, sigv4
from keepq.wire.query_protocol import Tree
from keepq.wire.s3_signatures import ChunkSignatures, InvalidRequest, Payload

XML = b"application/xml"
DESCRIBING_HEADERS = (
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
    "expires",
)

_METADATA = "x-amz-meta-"
_METADATA_BYTES_MAX = 2048
_HEADERS_BYTES_MAX = 8192
_OBJECT_TAGS_MAX = 10
_XML_BYTES_MAX = 2 * 1024 * 1024
_TOKEN = re.compile(r"[!#-'*+.^_`|~0-9a-z-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_CONDITION_HEADERS = (
    "x-amz-acl",
    "x-amz-copy-source",
    "x-amz-metadata-directive",
    "x-amz-server-side-encryption",
    "x-amz-server-side-encryption-aws-kms-key-id",
    "x-amz-storage-class",
)
_PRIVATE_ACLS = ("private", "bucket-owner-full-control", "bucket-owner-read")
_UNSUPPORTED_HEADERS = {
    "x-amz-server-side-encryption-customer-key": "encryption with a customer's key",
    "x-amz-object-lock-mode": "object locks",
    "x-amz-object-lock-legal-hold": "object locks",
    "x-amz-write-offset-bytes": "appends",
}


class S3Request:
    def __init__(self, call: Call, request_id: str) -> None:
        self.call = call
        self.caller = call.caller
        self.request_id = request_id
        self.parameters = call.request.url_parameters
        if not all(map(_is_unicode, (*self.parameters, *self.parameters.values()))):
            raise InvalidURI("A parameter in the URL is not valid UTF-8.")
        self.bucket, self.key = split_path(call.request.s3_path)
        self.headers = {
            name.lower(): header_text(value)
            for name, value in self.parameters.items()
            if name.lower().startswith("x-amz-")
        } | {
            name.decode("latin-1"): value.decode("latin-1")
            for name, value in call.request.headers.items()
        }
        """With those that a presigned URL has among its parameters."""
        check_version(self.parameters.get("versionId"))
        self._refuse_unsupported_headers()

    @cached_property
    def cause(self) -> Cause:
        origin = origin_of(self.call.request, self.call.settings.trusted_proxies)
        trace_header = self.headers.get("x-amzn-trace-id") or None
        if trace_header:
            check_trace_header(trace_header)
        return Cause(self.caller, self.request_id, origin.ip or "", trace_header)

    @property
    def context(self) -> ConditionContext:
        given = {name: self.headers.get(name) for name in _CONDITION_HEADERS}
        given |= {name: self.parameters.get(name) for name in ("prefix", "delimiter", "max-keys")}
        return {
            f"s3:{name}": [text[:KEY_BYTES_MAX]] for name, text in given.items() if text is not None
        }

    def number(self, name: str, default: int) -> int:
        text = self.parameters.get(name, str(default))
        if not re.fullmatch("[0-9]{1,10}", text):
            raise InvalidArgument(f"{name} must be a whole number.", ArgumentName=name)
        return int(text)

    def description(self) -> Description:
        headers = {
            name: value
            for name, value in self.headers.items()
            if name in DESCRIBING_HEADERS or name.startswith(_METADATA)
        }
        encodings = headers.pop("content-encoding", "").split(",")
        if encoding := ",".join(each for each in encodings if each.strip() != "aws-chunked"):
            headers["content-encoding"] = encoding.strip()
        if not all(map(_TOKEN.fullmatch, headers)):
            raise InvalidArgument("A name in the metadata cannot be that of a header.")
        sizes = {name: len(name.removeprefix(_METADATA) + each) for name, each in headers.items()}
        metadata_bytes = sum(size for name, size in sizes.items() if name.startswith(_METADATA))
        if metadata_bytes > _METADATA_BYTES_MAX or sum(sizes.values()) > _HEADERS_BYTES_MAX:
            raise MetadataTooLarge(
                f"An object can have {_METADATA_BYTES_MAX} bytes of metadata,"
                f" and {_HEADERS_BYTES_MAX} bytes of headers in all."
            )
        tags = dict(parse_qsl(self.headers.get("x-amz-tagging", ""), keep_blank_values=True))
        return Description(headers, checked_object_tags(tags))

    async def read(self) -> bytes:
        """A body that is not an object's."""
        body = bytearray()
        async for piece in Body(self):
            body += piece
            if len(body) > _XML_BYTES_MAX:
                raise MaxMessageLengthExceeded(f"The body has more than {_XML_BYTES_MAX} bytes.")
        return bytes(body)

    async def xml(self, root: str) -> rest_xml.Element:
        return rest_xml.decode(await self.read(), root)

    def chunk_signatures(self) -> ChunkSignatures | None:
        request, signer = self.call.request, self.call.signer
        if signer is None:
            return None
        query = request.scope["query_string"]
        signature = sigv4.read_signature(request.headers, request.header_lines, query)
        return ChunkSignatures(signature, signer.secret) if signature else None

    def _refuse_unsupported_headers(self) -> None:
        for name in self.headers.keys() & _UNSUPPORTED_HEADERS:
            raise Unsupported(_UNSUPPORTED_HEADERS[name])
        if self.headers.get("x-amz-acl", "private") not in _PRIVATE_ACLS or any(
            name.startswith("x-amz-grant-") for name in self.headers
        ):
            raise AccessControlListNotSupported


Routes = dict[str, Callable[[S3Request], Awaitable[Response]]]


class Body:
    """A request's body. When it ends, it has been held to every digest that came with it."""

    def __init__(self, request: S3Request, algorithm: str | None = None) -> None:
        """`algorithm` is that of the upload, if the body is a part."""
        http = request.call.request
        assert http.stream is not None
        self._payload = Payload(http.stream, http.headers, request.chunk_signatures)
        check_size(self._payload.length_bytes or 0)
        self._stated_md5 = checksums.stated_md5(http.headers)
        # When an upload is completed, the checksum in the headers is the object's.
        is_completion = http.scope["method"] == "POST" and "uploadId" in request.parameters
        self._stated = None if is_completion else checksums.stated_checksum(http.headers)
        self._trailer = http.header(b"x-amz-trailer").lower().removeprefix(checksums.HEADER_PREFIX)
        name = self._stated.algorithm if self._stated else self._trailer or algorithm
        self.md5 = Digest("MD5")
        self.digest = Digest(checksums.known_algorithm(name)) if name else None
        if algorithm and self.digest and self.digest.algorithm != algorithm:
            raise InvalidRequest(f"The upload was begun with {algorithm}, so its parts need that.")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for piece in self._payload:
            self.md5.update(piece)
            if self.digest:
                self.digest.update(piece)
            yield piece
        if self._stated_md5 not in (None, self.md5.digest()):
            raise checksums.mismatch("Content-MD5")
        stated = self._stated or checksums.stated_checksum(self._payload.trailers)
        if self.digest and (stated or self._trailer) and stated != self.digest.checksum():
            raise checksums.mismatch(self.digest.algorithm)


def split_path(path: bytes) -> tuple[str, str]:
    """The bucket and the key. A key is never normalised, and never used as a file's name."""
    bucket, _, key = path.removeprefix(b"/").partition(b"/")
    try:
        return unquote_to_bytes(bucket).decode(), checked_key(unquote_to_bytes(key).decode())
    except UnicodeDecodeError:
        raise InvalidURI("The path is not valid UTF-8.") from None


def check_version(version_id: str | None) -> None:
    if version_id not in (None, "null"):
        raise InvalidArgument("Invalid version id specified", ArgumentName="versionId")


def header_text(text: str) -> str:
    """A parameter's value as a header would have brought it."""
    if _CONTROL.search(text):
        raise InvalidArgument("The value of a header cannot hold a control character.")
    return text.encode().strip().decode("latin-1")


def tags_in(parent: rest_xml.Element, list_name: str) -> Tags:
    elements = parent.within(list_name, "Tag")
    tags = {tag.required("Key"): tag.required("Value") for tag in elements}
    if len(tags) < len(elements):
        raise InvalidTag("Cannot provide multiple Tags with the same key")
    return tags


def checked_object_tags(tags: Tags) -> Tags:
    if len(tags) > _OBJECT_TAGS_MAX:
        raise InvalidTag(f"An object can have at most {_OBJECT_TAGS_MAX} tags.")
    TAG_RULES.check(tags)
    return tags


def tags_reply(tags: Tags) -> Response:
    listed = [{"Key": key, "Value": value} for key, value in tags.items()]
    return xml_reply("Tagging", {"TagSet": {"Tag": listed}})


def xml_reply(root: str, content: Tree | str) -> Response:
    return Response(200, XML, rest_xml.encode(root, content))


def empty_reply(status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(status, XML, b"", encoded(headers or {}))


def encoded(headers: dict[str, str]) -> Headers:
    return [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]


def _is_unicode(text: str) -> bool:
    return not re.search("[\ud800-\udfff]", text)
