"""What SQS demands of a send, a receive and a change of visibility."""

import re
from hashlib import sha256

from msgspec.structs import replace

from keepq.base.errors import InvalidParameterValue, MissingParameter, invalid_value
from keepq.base.limits import Limits
from keepq.base.messages import OutgoingMessage
from keepq.base.text import ALLOWED_CHARACTERS, excerpt, forbidden_character, size_bytes
from keepq.services.sqs.documents import VISIBILITY_S_MAX, QueueSettings
from keepq.services.sqs.errors import InvalidMessageContents
from keepq.services.sqs.message_attributes import check_attributes, select_attributes

__all__ = [
    "check_batch_identifiers",
    "check_outgoing",
    "check_receive",
    "check_trace_header",
    "check_visibility",
    "message_size_bytes",
    "select_attributes",
]

DELAY_S_MAX = 900
WAIT_S_MAX = 20

_RECEIVE_COUNT_MAX = 10
# The header does not count towards a message's size, so it needs a bound of its own.
_TRACE_HEADER_BYTES_MAX = 8192
_IDENTIFIER = re.compile(r"[!-~]{1,128}")


def check_outgoing(
    draft: OutgoingMessage, settings: QueueSettings, limits: Limits
) -> OutgoingMessage:
    """Refuse a message that this queue does not take, or return it as it is to be stored."""
    if not draft.body:
        raise MissingParameter("MessageBody")
    attributes = draft.attributes and check_attributes(draft.attributes)
    size = message_size_bytes(draft)
    if size > settings.max_message_bytes or size > limits.max_message_bytes:
        size_bytes_max = min(settings.max_message_bytes, limits.max_message_bytes)
        raise InvalidParameterValue(
            "One or more parameters are invalid. "
            f"Reason: Message must be shorter than {size_bytes_max} bytes."
        )
    if character := forbidden_character(draft.body):
        raise InvalidMessageContents(
            f"Invalid binary character '#x{ord(character):X}' was found in the message body, "
            f"the set of allowed characters is {ALLOWED_CHARACTERS}"
        )
    if draft.trace_header is not None:
        check_trace_header(draft.trace_header)
    if draft.delay_s is not None and not 0 <= draft.delay_s <= DELAY_S_MAX:
        raise invalid_value(
            "DelaySeconds", draft.delay_s, f"DelaySeconds must be >= 0 and <= {DELAY_S_MAX}."
        )
    if draft.group_id is not None:
        _check_identifier("MessageGroupId", draft.group_id)
    if draft.deduplication_id is not None:
        _check_identifier("MessageDeduplicationId", draft.deduplication_id)

    if attributes:
        draft = replace(draft, attributes=attributes)
    if settings.fifo:
        return _check_fifo_draft(draft, settings)
    if draft.deduplication_id is not None:
        raise invalid_value(
            "MessageDeduplicationId",
            draft.deduplication_id,
            "The request includes a parameter that is not valid for this queue type.",
        )
    return draft


def check_batch_identifiers(draft: OutgoingMessage, settings: QueueSettings) -> None:
    """Raise the faults of one entry for which AWS refuses a whole batch to a FIFO queue."""
    if draft.group_id is None:
        raise InvalidParameterValue(MissingParameter("MessageGroupId").message)
    _require_deduplication(draft, settings)


def message_size_bytes(draft: OutgoingMessage) -> int:
    if not draft.attributes and draft.body.isascii():
        return len(draft.body)
    size = size_bytes(draft.body)
    for name, attribute in draft.attributes.items():
        size += size_bytes(name) + size_bytes(attribute.data_type)
        size += size_bytes(attribute.string_value or "") + len(attribute.binary_value or b"")
    return size


def check_receive(
    *, limit: int, wait_s: int | None, visibility_s: int | None, attempt_id: str | None
) -> None:
    if not 1 <= limit <= _RECEIVE_COUNT_MAX:
        raise invalid_value(
            "MaxNumberOfMessages",
            limit,
            f"Must be between 1 and {_RECEIVE_COUNT_MAX}, if provided.",
        )
    if wait_s is not None and not 0 <= wait_s <= WAIT_S_MAX:
        raise invalid_value(
            "WaitTimeSeconds", wait_s, f"Must be >= 0 and <= {WAIT_S_MAX}, if provided."
        )
    if visibility_s is not None:
        check_visibility(visibility_s)
    if attempt_id is not None:
        _check_identifier("ReceiveRequestAttemptId", attempt_id)


def check_visibility(visibility_s: int) -> None:
    if not 0 <= visibility_s <= VISIBILITY_S_MAX:
        raise invalid_value(
            "VisibilityTimeout",
            visibility_s,
            f"VisibilityTimeout must be an integer between 0 and {VISIBILITY_S_MAX}.",
        )


def _check_fifo_draft(draft: OutgoingMessage, settings: QueueSettings) -> OutgoingMessage:
    if draft.delay_s:
        # The grammar is AWS's.
        raise invalid_value(
            "DelaySeconds",
            draft.delay_s,
            "The request include parameter that is not valid for this queue type.",
        )
    if draft.group_id is None:
        raise MissingParameter("MessageGroupId")
    if draft.deduplication_id is not None and draft.delay_s is None:
        return draft
    _require_deduplication(draft, settings)
    deduplication_id = draft.deduplication_id or sha256(draft.body.encode()).hexdigest()
    # A delay of 0 is accepted here, but does not replace the queue's.
    return replace(draft, deduplication_id=deduplication_id, delay_s=None)


def _require_deduplication(draft: OutgoingMessage, settings: QueueSettings) -> None:
    if draft.deduplication_id is None and not settings.content_based_deduplication:
        raise InvalidParameterValue(
            "The queue should either have ContentBasedDeduplication enabled or "
            "MessageDeduplicationId provided explicitly"
        )


def _check_identifier(parameter: str, value: str) -> None:
    if not _IDENTIFIER.fullmatch(value):
        raise invalid_value(
            parameter,
            excerpt(value),
            f"{parameter} can only include alphanumeric and punctuation characters. "
            "1 to 128 in length.",
        )


def check_trace_header(header: str) -> None:
    if size_bytes(header) > _TRACE_HEADER_BYTES_MAX or forbidden_character(header):
        raise invalid_value(
            "AWSTraceHeader",
            excerpt(header),
            f"Must be at most {_TRACE_HEADER_BYTES_MAX} bytes of {ALLOWED_CHARACTERS}.",
        )
