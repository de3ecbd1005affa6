"""Checks an entry of PutEvents, and wraps it as EventBridge does."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec

from keepq.base.ids import new_id
from keepq.base.messages import OutgoingMessage
from keepq.base.text import forbidden_character, size_bytes
from keepq.patterns import parse_event
from keepq.patterns.documents import is_nested_beyond
from keepq.services.events.errors import (
    InvalidArgument,
    MalformedDetail,
    NotAuthorizedForSourceException,
)
from keepq.services.events.paths import Node
from keepq.services.fanout.envelopes import sendable, time_in_milliseconds, time_in_seconds, to_json

DETAIL_DEPTH_MAX = 500
_DETAIL_TYPE_LENGTH_MAX = 128
_RESOURCE_LENGTH_MAX = 2_048
_TRACE_HEADER_LENGTH_MAX = 2_048
_TIME_BYTES = 14
_BETWEEN_SPACES = re.compile(r'(?:[^" \t\r\n]++|"(?:[^"\\]++|\\.)*+")++')


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    """An event as its publisher gave it."""

    bus: str | None = None
    """A name or an ARN."""
    source: str | None = None
    detail_type: str | None = None
    detail: str | None = None
    resources: Sequence[str] = ()
    time_s: float | None = None
    trace_header: str | None = None

    @property
    def size_bytes(self) -> int:
        texts = (self.source, self.detail_type, self.detail, *self.resources)
        time_bytes = 0 if self.time_s is None else _TIME_BYTES
        return time_bytes + sum(size_bytes(text) for text in texts if text)


class Event:
    def __init__(self, entry: Entry, *, account: str, region: str, now_ms: int) -> None:
        """Raises EntryError."""
        source = _required("Source", entry.source)
        detail_type = _required("DetailType", entry.detail_type)
        self._detail = _required("Detail", entry.detail)
        _check_length("DetailType", detail_type, _DETAIL_TYPE_LENGTH_MAX)
        for resource in entry.resources:
            _check_length("Resources", resource, _RESOURCE_LENGTH_MAX)
        # Every queue would refuse these, the dead-letter queue too, and the event would be lost.
        _check_length("TraceHeader", entry.trace_header or "", _TRACE_HEADER_LENGTH_MAX)
        if forbidden_character(entry.trace_header or ""):
            raise InvalidArgument("TraceHeader", "It holds a character that is not allowed.")
        if source.startswith("aws."):
            raise NotAuthorizedForSourceException("Not authorized for the source.")
        self.id = new_id()
        self.trace_header = entry.trace_header
        self._now_ms = now_ms
        self._last_draft: OutgoingMessage | None = None
        self.head = {
            "version": "0",
            "id": self.id,
            "detail-type": detail_type,
            "source": source,
            "account": account,
            "time": _time(now_ms // 1000 if entry.time_s is None else entry.time_s),
            "region": region,
            "resources": list(entry.resources),
        }
        self.document = self.head | {"detail": _parse_detail(self._detail)}

    def draft(self, body: str, group_id: str | None) -> OutgoingMessage:
        """Targets in a row that get the same share one draft, which is then checked once."""
        draft = self._last_draft
        if draft is None or draft.body != body or draft.group_id != group_id:
            draft = OutgoingMessage(body=body, group_id=group_id, trace_header=self.trace_header)
            self._last_draft = draft
        return draft

    @cached_property
    def text(self) -> str:
        """The detail is never written anew, which would change its numbers."""
        detail = "".join(_BETWEEN_SPACES.findall(self._detail))
        return sendable(f'{to_json(self.head)[:-1]},"detail":{detail}}}')

    @cached_property
    def root(self) -> Node:
        return Node(self.text)

    @cached_property
    def text_without_detail(self) -> str:
        return to_json({key.replace("-type", "Type"): each for key, each in self.head.items()})

    @property
    def ingestion_time(self) -> str:
        return time_in_milliseconds(self._now_ms)


def _required(name: str, value: str | None) -> str:
    if not value:
        raise InvalidArgument(name, f"{name} is a required argument.")
    return value


def _check_length(name: str, value: str, length_max: int) -> None:
    if len(value) > length_max:
        raise InvalidArgument(name, f"It is longer than {length_max} characters.")


def _time(epoch_s: float) -> str:
    try:
        return time_in_seconds(epoch_s)
    except OverflowError:
        raise InvalidArgument("Time", "Time must be in the years 1 to 9999.") from None


def _parse_detail(text: str) -> dict[str, Any]:
    if is_nested_beyond(text, DETAIL_DEPTH_MAX):
        raise MalformedDetail(f"Detail is nested more than {DETAIL_DEPTH_MAX} levels deep.")
    detail = parse_event(text)
    if detail is None:
        raise MalformedDetail("Detail is malformed.")
    return detail
