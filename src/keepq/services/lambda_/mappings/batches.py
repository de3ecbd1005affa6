"""A batch: how it fills, its event, and what the reply means for each of its messages.

Pure: time comes in as an argument.
"""

import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from keepq.base.address import Address
from keepq.base.messages import Failure, MessageAttribute
from keepq.patterns import Budget, Pattern, TooCostly, parse_event
from keepq.services.lambda_.documents import PAYLOAD_BYTES_MAX, Backoff, EventSourceMapping, Result
from keepq.services.sqs.message_rules import attributes_md5, body_md5
from keepq.services.sqs.received import ReceivedMessage

_FIFO_BATCH_SIZE_MAX = 10
_FIRST_LONE_ATTEMPT = 4


def size_on_attempt(attempt: int, batch_size: int, *, max_receives: int | None) -> int:
    """The largest batch that a message may be in, so that it does not die of another's fault.

    It runs alone on its last attempt, and on attempts 4, 8, 16 and so on. The attempt before each
    of those is in a small batch, which frees most healthy messages at a fraction of the cost. The
    rest are in full batches, which keeps a long outage cheap. Only the stored count of receives
    decides, so it holds after a restart and on every node.
    """

    def is_alone(number: int) -> bool:
        return number == max_receives or (number >= _FIRST_LONE_ATTEMPT and number.bit_count() == 1)

    if attempt <= 1:
        return batch_size
    if is_alone(attempt):
        return 1
    return math.ceil(math.sqrt(batch_size)) if is_alone(attempt + 1) else batch_size


class Batch:
    """It closes on its size, its payload or its window, which opens with the first message."""

    def __init__(
        self,
        mapping: EventSourceMapping,
        *,
        fifo: bool,
        window_ms: int,
        size_for: Callable[[int, int], int],
    ) -> None:
        """`size_for` takes a message's attempt and the full size, like `size_on_attempt`."""
        self.messages: list[ReceivedMessage] = []
        self._records: list[bytes] = []
        self._size = min(mapping.batch_size, _FIFO_BATCH_SIZE_MAX) if fifo else mapping.batch_size
        self._full_size = self._size
        self._size_for = size_for
        self.next_size = self._size
        """What the next batch is likely to hold, since retries come back together."""
        max_bytes = mapping.max_batch_kb * 1024 if mapping.max_batch_kb else PAYLOAD_BYTES_MAX
        self.free_bytes = min(max_bytes, PAYLOAD_BYTES_MAX) - EMPTY_EVENT_BYTES
        self._window_ms = window_ms
        self._closes_at_ms: float | None = None
        self._overflowed = False

    @property
    def free_places(self) -> int:
        return 0 if self._overflowed or self.free_bytes <= 0 else self._size - len(self.messages)

    def window_left_ms(self, now_ms: float) -> int:
        return 0 if self._closes_at_ms is None else max(0, int(self._closes_at_ms - now_ms))

    def add(self, message: ReceivedMessage, encoded_record: bytes, now_ms: float) -> bool:
        """False if it has to wait for the next batch. The first message always fits."""
        needed_bytes = len(encoded_record) + (1 if self.messages else 0)  # With its comma.
        if self._overflowed:
            return False  # Even if it fits: on a FIFO queue it would overtake.
        self.next_size = self._size_for(message.attempt, self._full_size)
        size = min(self._size, self.next_size)
        if self.messages and (needed_bytes > self.free_bytes or len(self.messages) >= size):
            self._overflowed = True
            return False
        self._size = size
        if self._closes_at_ms is None:
            self._closes_at_ms = now_ms + self._window_ms
        self.messages.append(message)
        self._records.append(encoded_record)
        self.free_bytes -= needed_bytes
        return True

    def event(self) -> bytes:
        return event_of(self._records)


Record = dict[str, Any]

_OPENING, _CLOSING = b'{"Records":[', b"]}"
EMPTY_EVENT_BYTES = len(_OPENING + _CLOSING)


def record_of(message: ReceivedMessage, queue: Address) -> Record:
    content = message.content
    attributes = content.attributes
    return {
        "messageId": message.message_id,
        "receiptHandle": message.receipt_handle,
        "body": content.body,
        "attributes": message.system_attributes(),
        "messageAttributes": {name: _attribute(value) for name, value in attributes.items()},
        "md5OfMessageAttributes": attributes_md5(attributes) if attributes else None,
        "md5OfBody": content.body_md5 or body_md5(content.body),
        "eventSource": "aws:sqs",
        "eventSourceARN": queue.arn("sqs"),
        "awsRegion": queue.region,
    }


def event_of(encoded_records: Sequence[bytes]) -> bytes:
    return _OPENING + b",".join(encoded_records) + _CLOSING


def passes(filters: Sequence[Pattern], record: Record) -> bool:
    """A body that is a JSON object is matched as one, and any other as text.

    One that takes too many steps passes, because to fail a filter is to be discarded.
    """
    if not filters:
        return True
    body = parse_event(record["body"])
    seen = record if body is None else record | {"body": body}
    budget = Budget()
    try:
        return any(pattern.matches(seen, budget) for pattern in filters)
    except TooCostly:
        return True


def _attribute(attribute: MessageAttribute) -> dict[str, Any]:
    if attribute.binary_value is None:
        value = {"stringValue": attribute.string_value}
    else:
        value = {"binaryValue": msgspec.to_builtins(attribute.binary_value)}  # As base64.
    return {
        **value,
        "stringListValues": [],
        "binaryListValues": [],
        "dataType": attribute.data_type,
    }


_TEXT_CHARACTERS_MAX = 2_000
_STACK_LINES_MAX = 30
_STACK_LINE_CHARACTERS_MAX = 400


class BatchOutcome(Struct, kw_only=True):
    """By MessageId. Messages that it does not name are deleted."""

    failed: dict[str, Failure] = {}
    """These come back after a while, and their receive counts."""
    held_back: set[str] = set()
    """These come back too, but through no fault of their own, so the receive does not count."""


class _ItemFailure(Struct, rename="camel"):
    item_identifier: str


class _Report(Struct, rename="camel"):
    batch_item_failures: list[_ItemFailure] | None = None


def outcome_of(
    messages: Sequence[ReceivedMessage], result: Result, *, reports_items: bool, keeps_order: bool
) -> BatchOutcome:
    """With `keeps_order`, a failure also holds back the later messages of its group."""
    message_ids = [message.message_id for message in messages]
    if result.status == "throttled":
        return BatchOutcome(held_back=set(message_ids))
    if result.status == "failed":
        return BatchOutcome(failed=dict.fromkeys(message_ids, failure_in(result.payload)))
    if not reports_items:
        return BatchOutcome()
    try:
        reported = _reported_ids(result.payload, set(message_ids))
    except (ValueError, RecursionError) as error:
        text = f"The reply is not a valid report of failed items: {error}"
        malformed = Failure(error_type="MalformedReply", message=text[:_TEXT_CHARACTERS_MAX])
        return BatchOutcome(failed=dict.fromkeys(message_ids, malformed))

    listed = Failure(
        error_type="BatchItemFailure", message="The function listed it in batchItemFailures."
    )
    outcome = BatchOutcome(failed=dict.fromkeys(reported, listed))
    stopped_groups = set()
    for message in messages if keeps_order else ():
        if message.message_id in reported:
            stopped_groups.add(message.group_id)
        elif message.group_id in stopped_groups:
            outcome.held_back.add(message.message_id)
    return outcome


def lists_failures(reply: bytes) -> bool:
    """Whether it is an object with a non-empty list batchItemFailures, valid or not."""
    if b"batchItemFailures" not in reply:
        return False
    try:
        document = json.loads(reply)  # Unlike msgspec, it reads the NaN that Python writes.
    except (ValueError, RecursionError):
        return False
    listed = document.get("batchItemFailures") if isinstance(document, dict) else None
    return isinstance(listed, list) and bool(listed)


def failure_in(payload: bytes) -> Failure:
    """Lambda's error document, from a runtime that may have sent anything at all."""
    try:
        document = msgspec.json.decode(payload, type=dict)
    except (ValueError, RecursionError):
        document = {"errorMessage": payload[:_TEXT_CHARACTERS_MAX].decode(errors="replace")}
    trace = document.get("stackTrace") or document.get("trace")  # Node's runtime uses the second.
    lines = trace[-_STACK_LINES_MAX:] if isinstance(trace, list) else []
    return Failure(
        error_type=str(document.get("errorType") or "Unhandled")[:_TEXT_CHARACTERS_MAX],
        message=str(document.get("errorMessage") or "")[:_TEXT_CHARACTERS_MAX],
        stack_trace=tuple(str(line)[:_STACK_LINE_CHARACTERS_MAX] for line in lines),
    )


def backoff_ms(backoff: Backoff, receive_count: int) -> int:
    try:
        wait_s = backoff.initial_s * math.pow(backoff.multiplier, receive_count - 1)
    except OverflowError:
        wait_s = backoff.max_s
    return round(min(wait_s, backoff.max_s) * 1000)


def _reported_ids(reply: bytes, message_ids: set[str]) -> set[str]:
    report = msgspec.json.decode(reply.strip() or b"null", type=_Report | None)
    reported = {item.item_identifier for item in (report and report.batch_item_failures) or ()}
    if not reported <= message_ids:
        raise ValueError("an itemIdentifier is not the messageId of a record in this batch")
    return reported
