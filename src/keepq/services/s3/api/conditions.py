"""The conditions and ranges of a request for an object."""

import re
from email.utils import mktime_tz, parsedate_tz

from keepq.services.s3.api.requests import S3Request
from keepq.services.s3.documents import StoredObject
from keepq.services.s3.errors import InvalidRange, NoSuchKey, PreconditionFailed, Unsupported
from keepq.services.s3.objects import Slot

_RANGE = re.compile(r"bytes=([0-9]{0,30})-([0-9]{0,30})")


def unmodified_by(request: S3Request, stored: StoredObject, prefix: str = "") -> str | None:
    """The header by which the client has the object already. Raises PreconditionFailed."""
    headers, modified_s = request.headers, stored.modified_at_ms // 1000
    since_s = _epoch_s(headers.get(f"{prefix}if-unmodified-since"))
    if (etags := headers.get(f"{prefix}if-match")) is not None:
        if not _matches(etags, stored):
            raise PreconditionFailed(f"{prefix}If-Match")
    elif since_s is not None and modified_s > since_s:
        raise PreconditionFailed(f"{prefix}If-Unmodified-Since")
    if (etags := headers.get(f"{prefix}if-none-match")) is not None:
        return f"{prefix}If-None-Match" if _matches(etags, stored) else None
    since_s = _epoch_s(headers.get(f"{prefix}if-modified-since"))
    return f"{prefix}If-Modified-Since" if since_s is not None and modified_s <= since_s else None


def has_write_conditions(request: S3Request) -> bool:
    return "if-match" in request.headers or "if-none-match" in request.headers


def check_write(request: S3Request, slot: Slot) -> None:
    if (etags := request.headers.get("if-none-match")) is not None:
        if etags != "*":
            raise Unsupported("any If-None-Match on a write but *")
        if slot.stored:
            raise PreconditionFailed("If-None-Match")
    check_etag(slot, request.headers.get("if-match"))


def check_etag(slot: Slot, etags: str | None) -> None:
    if etags is None:
        return
    if slot.stored is None:
        raise NoSuchKey(slot.key)
    if not _matches(etags, slot.stored):
        raise PreconditionFailed("If-Match")


def asked_span(request: S3Request, stored: StoredObject) -> range | None:
    """None for the whole. As on AWS, a range that makes no sense is ignored."""
    size_bytes, text = stored.size_bytes, request.headers.get("range", "")
    if "partNumber" in request.parameters:
        number = request.number("partNumber", 1)
        if not 1 <= number <= len(stored.segments):
            raise InvalidRange("The requested partnumber is not satisfiable")
        start = sum(segment.size_bytes for segment in stored.segments[: number - 1])
        return range(start, start + stored.segments[number - 1].size_bytes) or None
    found = _RANGE.fullmatch(text)
    if found is None or not any(found.groups()) or not _is_same_version(request, stored):
        return None
    first, last = found.groups()
    if first and last and int(first) > int(last):
        return None
    if first:
        span = range(int(first), min(int(last) + 1, size_bytes) if last else size_bytes)
    else:
        span = range(max(size_bytes - int(last), 0), size_bytes)
    if not span:
        raise InvalidRange(
            "The requested range is not satisfiable",
            RangeRequested=text,
            ActualObjectSize=str(size_bytes),
        )
    return span


def _is_same_version(request: S3Request, stored: StoredObject) -> bool:
    """A download that is resumed must not join the parts of two objects."""
    had = request.headers.get("if-range")
    return had is None or _matches(had, stored) or _epoch_s(had) == stored.modified_at_ms // 1000


def _matches(etags: str, stored: StoredObject) -> bool:
    listed = (each.strip().removeprefix("W/").strip('"') for each in etags.split(","))
    return any(each in ("*", stored.etag) for each in listed)


def _epoch_s(date: str | None) -> int | None:
    try:
        parts = parsedate_tz(date or "")
        return mktime_tz(parts) if parts else None
    except (ValueError, OverflowError):
        return None
