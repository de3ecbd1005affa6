"""What a search or a repair looks for."""

import base64
import hashlib
import json
import re
import zlib
from array import array
from bisect import bisect_left
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from typing import Literal

import msgspec
from msgspec import Struct

from keepq.base.errors import InvalidParameterValue
from keepq.base.messages import Content, Failure, MessageAttribute
from keepq.store.records import Discard, StoredMessage

SHORT_ID_LENGTH = 8
"""As much of an id as lists show."""
_JSON_LAYERS_MAX = 3
"""JSON inside a JSON string is escaped twice, as in a topic's envelope."""
NO_FAILURE = "none"
"""The key of messages that have no recorded failure."""
LOCKED = "locked"
"""The key of messages whose failure cannot be read, because their encryption key is disabled."""
_PYTHON_FRAME = re.compile(r' *File "([^"\n]*)", line (\d+), in (\S+)')
_NODE_FRAME = re.compile(r" +at (?:async )?(?:([^(\n]*) \()?([^()\n]*):(\d+):\d+\)?$")
_LIBRARY_PATH = re.compile(r"site-packages|node_modules|/lib/python|\\Lib\\|^node:|^<")
_WORD = re.compile(r"[\w-]+")
_DIGIT = re.compile(r"\d")
_HTTP_STATUS = re.compile(r"[1-5]\d\d")
_MESSAGE_CHARACTERS_COMPARED = 200
_UNPACKED_BYTES_MAX = 8 * 1024 * 1024
"""The gap between two neighbours mostly takes one byte."""


class Inspected(Struct, frozen=True):
    stored: StoredMessage
    content: Content | None
    failure: Failure | None
    unreadable: Literal["locked", "damaged"] | None = None
    """Why there is no content. A locked message is under a key that is disabled."""
    qualifier: str | None = None
    """The version that an asynchronous event was for."""

    @property
    def may_be_held(self) -> bool:
        """One that a consumer keeps retrying is ready at one moment and in flight at the next."""
        stored = self.stored
        return not stored.discarded and stored.receive_count > stored.earlier_receives

    @property
    def failure_key(self) -> str:
        return LOCKED if self.unreadable == "locked" else key_of(self.failure)


class Sequences:
    """A set of messages' sequences, which are added in rising order."""

    def __init__(self) -> None:
        self._rising = array("q")

    def add(self, sequence: int) -> None:
        self._rising.append(sequence)

    def __contains__(self, sequence: int) -> bool:
        place = bisect_left(self._rising, sequence)
        return place < len(self._rising) and self._rising[place] == sequence

    def packed(self) -> str:
        gaps = [later - earlier for earlier, later in pairwise(chain([0], self._rising))]
        return base64.urlsafe_b64encode(zlib.compress(msgspec.msgpack.encode(gaps), 1)).decode()

    @classmethod
    def unpacked(cls, text: str) -> "Sequences":
        sequences = cls()
        try:
            packed = base64.urlsafe_b64decode(text)
            data = zlib.decompressobj().decompress(packed, _UNPACKED_BYTES_MAX)
            sequences._rising.extend(accumulate(msgspec.msgpack.decode(data, type=list[int])))
        except (ValueError, OverflowError, zlib.error, msgspec.DecodeError):
            raise InvalidParameterValue(
                "The list of the messages that were found is damaged or too long."
                " Search again, for fewer."
            ) from None
        return sequences


class Criteria(Struct, frozen=True, kw_only=True):
    """A message matches if it meets all that are given."""

    text: str | None = None
    """In the body or the failure, in any case. Or the message's id, whole or short."""
    text_in_attributes: bool = False
    """The text may also be an attribute's whole value."""
    id_prefixes: tuple[str, ...] = ("",)
    message_ids: frozenset[str] | None = None
    """An empty selection matches nothing."""
    group_id: str | None = None
    attribute_name: str | None = None
    attribute_value: str | None = None
    """The whole value of the named attribute or, without a name, of any."""
    state: Literal["ready", "in-flight", "delayed"] | None = None
    failure_key: str | None = None
    discard: Discard | None = None
    last_sequence: int | None = None
    """Keeps a repair of all messages to those that had arrived when they were counted."""
    sequences: Sequences | None = None
    """Keeps a repair to those that a search found, since others may have come to match."""

    @property
    def reads_content(self) -> bool:
        asked = (self.text, self.attribute_name, self.attribute_value, self.failure_key)
        return any(each is not None for each in asked)

    def admits(self, stored: StoredMessage) -> bool:
        """The part that needs no decryption."""
        return (
            (self.message_ids is None or stored.receipt.message_id in self.message_ids)
            and stored.receipt.message_id.startswith(self.id_prefixes)
            and self.group_id in (None, stored.group_id)
            and self.state in (None, stored.state)
            and self.discard in (None, stored.discarded and stored.discarded.discard)
            and (self.last_sequence is None or stored.receipt.sequence <= self.last_sequence)
            and (self.sequences is None or stored.receipt.sequence in self.sequences)
        )

    def matches(self, message: Inspected) -> bool:
        return (
            self.admits(message.stored)
            and self._has_attribute(message.content)
            and (self.failure_key is None or self.failure_key == message.failure_key)
            and self._has_text(message)
        )

    def _has_attribute(self, content: Content | None) -> bool:
        if self.attribute_name is None and self.attribute_value is None:
            return True
        return content is not None and any(
            self.attribute_name in (None, name)
            and (self.attribute_value is None or _has_value(each, self.attribute_value))
            for name, each in content.attributes.items()
        )

    def _has_text(self, message: Inspected) -> bool:
        if not self.text:
            return True
        wanted = self.text.casefold()
        bare, content = wanted.strip(), message.content
        if len(bare) >= SHORT_ID_LENGTH and message.stored.receipt.message_id.startswith(bare):
            return True
        if content and _body_contains(content.body, wanted):
            return True
        attributes = content.attributes.values() if content and self.text_in_attributes else ()
        if any(_has_value(each, self.text) for each in attributes):
            return True
        failure = message.failure
        if failure is None:
            return False
        lines = (f"{failure.error_type}: {failure.message}", *failure.stack_trace)
        return wanted in "\n".join(lines).casefold()


def _has_value(attribute: MessageAttribute, typed: str) -> bool:
    """A number is stored without its spare zeros, and bytes are shown as base64."""
    if attribute.string_value is None:
        return base64.b64encode(attribute.binary_value or b"").decode() == typed.strip()
    if attribute.data_type.startswith("Number"):
        with suppress(InvalidOperation):
            return Decimal(typed) == Decimal(attribute.string_value)
    return attribute.string_value == typed


def _body_contains(body: str, wanted: str) -> bool:
    for _ in range(_JSON_LAYERS_MAX):
        if wanted in body.casefold():
            return True
        if "\\" not in body:
            return False
        try:
            body = _unescaped(body)
        except ValueError:
            return False  # Its backslashes are not JSON's.
    return wanted in body.casefold()


def _unescaped(text: str) -> str:
    """Reads the whole text as one JSON string, so that its size and depth cost next to nothing."""
    quoted = text.replace("\\\\", "\\u005c").replace('\\"', '"').replace('"', '\\"')
    return str(json.loads(f'"{quoted}"', strict=False))


def key_of(failure: Failure | None) -> str:
    """Without a stack trace to give the place, the message stands in for it, less its ids."""
    if failure is None:
        return NO_FAILURE
    where = place_of(failure.stack_trace) or _without_ids(failure.message)
    return hashlib.sha256(ascii((failure.error_type, where)).encode()).hexdigest()[:16]


@lru_cache(maxsize=128)
def place_of(stack_trace: tuple[str, ...]) -> str | None:
    """The innermost frame of the handler's own code, such as `app.py:12 in charge`.

    A library raises the same error for many callers, so its frames count only if there are no
    others. The folder is left out, since it differs between nodes and uploads.
    """
    frames = [
        found.groups() for line in reversed(stack_trace) if (found := _PYTHON_FRAME.match(line))
    ]
    frames += [found.group(2, 3, 1) for line in stack_trace if (found := _NODE_FRAME.match(line))]
    if not frames:
        return None
    own = (frame for frame in frames if not _LIBRARY_PATH.search(frame[0]))
    path, line_number, function = next(own, frames[0])
    file_name = path.replace("\\", "/").rpartition("/")[2]
    return f"{file_name}:{line_number}" + (f" in {function}" if function else "")


def _without_ids(message: str) -> str:
    """Takes any word with a digit for an id, except the status that follows `HTTP` or `status`."""
    kept: list[str] = []
    for word in _WORD.findall(message[:_MESSAGE_CHARACTERS_COMPARED]):
        follows_label = bool(kept) and kept[-1].lower() in ("http", "status")
        if not _DIGIT.search(word) or (follows_label and _HTTP_STATUS.fullmatch(word)):
            kept.append(word)
    return " ".join(kept)
