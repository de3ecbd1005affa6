"""Checks an entry of PutEvents, wraps it as EventBridge does, and cuts values out of it.

JSON paths work on the text of an event, so that each value stays as it was written.
"""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec

from keepq.base.ids import new_id
from keepq.base.text import forbidden_character, size_bytes
from keepq.patterns import Budget, parse_event
from keepq.patterns.documents import is_nested_beyond
from keepq.services.events.errors import (
    InvalidArgument,
    MalformedDetail,
    NotAuthorizedForSourceException,
)
from keepq.services.fanout.routes import sendable, time_in_milliseconds, time_in_seconds, to_json

DETAIL_DEPTH_MAX = 500
_DETAIL_TYPE_LENGTH_MAX = 128
_RESOURCE_LENGTH_MAX = 2_048
_TRACE_HEADER_LENGTH_MAX = 2_048
_TIME_BYTES = 14
_BETWEEN_SPACES = re.compile(r'(?:[^" \t\r\n]++|"(?:[^"\\]++|\\.)*+")++')
JsonPath = tuple[str | int | None, ...]
"""Keys and indexes. None is the wildcard."""

CHARACTERS_COPIED_PER_STEP = 64
_STEPS_MAX = 32
_STEP = re.compile(
    r"""\.\*|\[\*\]|\.(?P<key>[^.\[\]*\s]+)|\[(?P<index>[0-9]{1,256})\]|\['(?P<quoted>[^']+)'\]"""
)
_CHILD_STEPS = 4
_CHARACTERS_READ_PER_STEP = 8
# Numbers are only stepped over, and int() refuses very long ones.
_read_value = json.JSONDecoder(parse_int=len, parse_float=len).raw_decode


def parse_path(text: str) -> JsonPath | None:
    if not text.startswith("$"):
        return None
    steps: list[str | int | None] = []
    position = 1
    while position < len(text):
        step = _STEP.match(text, position)
        if step is None or len(steps) == _STEPS_MAX:
            return None
        steps.append(int(step["index"]) if step["index"] else step["key"] or step["quoted"])
        position = step.end()
    return tuple(steps)


class Node:
    """A value in valid JSON that has no spaces. It is split once, however many paths pass."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._children: dict[str | int, Node] | None = None

    def select(self, path: JsonPath, budget: Budget) -> str | None:
        """The JSON at the path, if there is any. With a wildcard, an array of all that is."""
        nodes = [self]
        for step in path:
            budget.spend(len(nodes) * _CHILD_STEPS)
            families = [node._split(budget) for node in nodes]
            if step is None:
                budget.spend(sum(map(len, families)))
                nodes = [child for children in families for child in children.values()]
            else:
                nodes = [children[step] for children in families if step in children]
        if None in path:
            budget.spend(sum(len(node.text) for node in nodes) // CHARACTERS_COPIED_PER_STEP)
            return f"[{','.join(node.text for node in nodes)}]"
        return nodes[0].text if nodes else None

    def _split(self, budget: Budget) -> dict[str | int, "Node"]:
        if self._children is None:
            self._children = self._read_children(budget) if self.text[0] in "[{" else {}
        return self._children

    def _read_children(self, budget: Budget) -> dict[str | int, "Node"]:
        text, position = self.text, 1
        budget.spend(len(text) // _CHARACTERS_READ_PER_STEP)
        children: dict[str | int, Node] = {}
        while position < len(text) - 1:
            budget.spend(_CHILD_STEPS)
            key: str | int = len(children)
            if text[0] == "{":
                key, colon = _read_value(text, position)
                position = colon + 1
            _, end = _read_value(text, position)
            children[key] = Node(text[position:end])
            position = end + 1
        return children


class EventEntry(msgspec.Struct, frozen=True, kw_only=True):
    """An event as its publisher gave it."""

    source: str | None = None
    detail_type: str | None = None
    detail: str | None = None
    resources: Sequence[str] = ()
    time_s: float | None = None
    trace_header: str | None = None
    is_from_service: bool = False

    @property
    def size_bytes(self) -> int:
        texts = (self.source, self.detail_type, self.detail, *self.resources)
        time_bytes = 0 if self.time_s is None else _TIME_BYTES
        return time_bytes + sum(size_bytes(text) for text in texts if text)


class Event:
    def __init__(self, entry: EventEntry, *, account: str, region: str, now_ms: int) -> None:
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
        if source.startswith("aws.") and not entry.is_from_service:
            raise NotAuthorizedForSourceException("Not authorized for the source.")
        self.id = new_id()
        self.trace_header = entry.trace_header
        self._now_ms = now_ms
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

    @classmethod
    def forwarded(cls, text: str, trace_header: str | None, now_ms: int) -> "Event":
        """One that another bus has made, which stays as it is. Raises EntryError."""
        document = parse_event(text)
        if document is None or not isinstance(document.get("id"), str):
            raise MalformedDetail("It is not an event.")
        event = cls.__new__(cls)
        event.id, event.trace_header, event._now_ms = document["id"], trace_header, now_ms
        event.head = {key: value for key, value in document.items() if key != "detail"}
        event.document, event.text = document, text
        return event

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
