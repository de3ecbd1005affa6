"""What a search or a repair looks for."""

import json
from typing import Literal

from msgspec import Struct

from keepq.base.messages import Content
from keepq.services.lambda_.documents import Failure
from keepq.services.sqs.repair.failure_keys import LOCKED, key_of
from keepq.services.sqs.repair.sequences import Sequences
from keepq.store.records import Discard, StoredMessage

_JSON_LAYERS_MAX = 3
"""JSON inside a JSON string is escaped twice, as in a topic's envelope."""


class Inspected(Struct, frozen=True):
    stored: StoredMessage
    content: Content | None
    failure: Failure | None
    unreadable: Literal["locked", "damaged"] | None = None
    """Why there is no content. A locked message is under a key that is disabled."""
    qualifier: str | None = None
    """The version that an asynchronous event was for."""

    @property
    def failure_key(self) -> str:
        return LOCKED if self.unreadable == "locked" else key_of(self.failure)


class Criteria(Struct, frozen=True, kw_only=True):
    """A message matches if it meets all that are given."""

    text: str | None = None
    """In the body or the failure, in any case."""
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
            and self.attribute_value in (None, each.string_value)
            for name, each in content.attributes.items()
        )

    def _has_text(self, message: Inspected) -> bool:
        if not self.text:
            return True
        wanted = self.text.casefold()
        if message.content and _body_contains(message.content.body, wanted):
            return True
        failure = message.failure
        if failure is None:
            return False
        lines = (f"{failure.error_type}: {failure.message}", *failure.stack_trace)
        return wanted in "\n".join(lines).casefold()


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
