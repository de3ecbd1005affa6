"""What SQS demands of a send, a receive and a change of visibility."""

import re
from collections.abc import Iterable
from hashlib import md5, sha256

from msgspec.structs import replace

from keepq.base.errors import InvalidParameterValue, MissingParameter, invalid_value
from keepq.base.limits import Limits
from keepq.base.messages import Content, MessageAttribute, OutgoingMessage
from keepq.base.text import ALLOWED_CHARACTERS, excerpt, forbidden_character, size_bytes, utf8
from keepq.services.sqs.documents import QueueSettings
from keepq.services.sqs.errors import InvalidMessageContents
from keepq.store.records import VISIBILITY_S_MAX

WAIT_S_MAX = 20

_RECEIVE_COUNT_MAX = 10
# The header does not count towards a message's size, so it needs a bound of its own.
_TRACE_HEADER_BYTES_MAX = 8192
_IDENTIFIER = re.compile(r"[!-~]{1,128}")
ATTRIBUTES_MAX = 10
_NAME_LENGTH_MAX = 256
_TYPE_LENGTH_MAX = 256
_PRECISION_MAX = 38
_MAGNITUDE_MIN = -128
_MAGNITUDE_MAX = 126
_NAME = re.compile(r"[\w-]+(\.[\w-]+)*")
_NUMBER = re.compile(
    r"(?P<sign>[+-]?)(?=\.?[0-9])(?P<whole>[0-9]*+)(?:\.(?P<fraction>[0-9]*+))?"
    r"(?P<suffix>[eE](?P<exponent>[+-]?[0-9]{1,10}))?"
)
_TEXT_MARK = b"\x01"
_BINARY_MARK = b"\x02"


def check_outgoing(
    message: OutgoingMessage, settings: QueueSettings, limits: Limits
) -> OutgoingMessage:
    """Refuse a message that this queue does not take, or return it as it is to be stored."""
    if not message.body:
        raise MissingParameter("MessageBody")
    attributes = message.attributes and check_attributes(message.attributes)
    size = message_size_bytes(message)
    if size > settings.max_message_bytes or size > limits.max_message_bytes:
        size_bytes_max = min(settings.max_message_bytes, limits.max_message_bytes)
        raise InvalidParameterValue(
            "One or more parameters are invalid. "
            f"Reason: Message must be shorter than {size_bytes_max} bytes."
        )
    if character := forbidden_character(message.body):
        raise InvalidMessageContents(
            f"Invalid binary character '#x{ord(character):X}' was found in the message body, "
            f"the set of allowed characters is {ALLOWED_CHARACTERS}"
        )
    if message.trace_header is not None:
        check_trace_header(message.trace_header)
    if message.delay_s is not None and not 0 <= message.delay_s <= limits.max_delay_seconds:
        reason = f"DelaySeconds must be >= 0 and <= {limits.max_delay_seconds}."
        raise invalid_value("DelaySeconds", message.delay_s, reason)
    if message.group_id is not None:
        _check_identifier("MessageGroupId", message.group_id)
    if message.deduplication_id is not None:
        _check_identifier("MessageDeduplicationId", message.deduplication_id)

    if attributes:
        message = replace(message, attributes=attributes)
    if settings.fifo:
        return _check_fifo(message, settings)
    if message.deduplication_id is not None:
        raise invalid_value(
            "MessageDeduplicationId",
            message.deduplication_id,
            "The request includes a parameter that is not valid for this queue type.",
        )
    return message


def check_batch_identifiers(message: OutgoingMessage, settings: QueueSettings) -> None:
    """Raise the faults of one entry for which AWS refuses a whole batch to a FIFO queue."""
    if message.group_id is None:
        raise InvalidParameterValue(MissingParameter("MessageGroupId").message)
    _require_deduplication(message, settings)


def message_size_bytes(message: OutgoingMessage) -> int:
    if not message.attributes and message.body.isascii():
        return len(message.body)
    size = size_bytes(message.body)
    for name, attribute in message.attributes.items():
        size += size_bytes(name) + size_bytes(attribute.data_type)
        size += size_bytes(attribute.string_value or "") + len(attribute.binary_value or b"")
    return size


def is_too_large_to_move(content: Content, target: QueueSettings, limits: Limits) -> bool:
    """A queue at the highest limit takes any, since an envelope can take a copy past them all."""
    if target.max_message_bytes >= limits.max_message_bytes:
        return False
    message = OutgoingMessage(body=content.body, attributes=content.attributes)
    return message_size_bytes(message) > target.max_message_bytes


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


def _check_fifo(message: OutgoingMessage, settings: QueueSettings) -> OutgoingMessage:
    if message.delay_s:
        # The grammar is AWS's.
        raise invalid_value(
            "DelaySeconds",
            message.delay_s,
            "The request include parameter that is not valid for this queue type.",
        )
    if message.group_id is None:
        raise MissingParameter("MessageGroupId")
    if message.deduplication_id is not None and message.delay_s is None:
        return message
    _require_deduplication(message, settings)
    deduplication_id = message.deduplication_id or sha256(message.body.encode()).hexdigest()
    # A delay of 0 is accepted here, but does not replace the queue's.
    return replace(message, deduplication_id=deduplication_id, delay_s=None)


def _require_deduplication(message: OutgoingMessage, settings: QueueSettings) -> None:
    if message.deduplication_id is None and not settings.content_based_deduplication:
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


# AWS's guide lists only ASCII, but the service takes any letter.


def check_attributes(attributes: dict[str, MessageAttribute]) -> dict[str, MessageAttribute]:
    """The attributes as a receiver will see them."""
    if len(attributes) > ATTRIBUTES_MAX:
        raise InvalidParameterValue(
            f"Number of message attributes [{len(attributes)}] exceeds the allowed maximum "
            f"[{ATTRIBUTES_MAX}]."
        )
    checked = {}
    for name, attribute in attributes.items():
        _check_name(name)
        checked[name] = _check_value(name, attribute)
    return checked


def select_attributes(
    attributes: dict[str, MessageAttribute], names: Iterable[str]
) -> dict[str, MessageAttribute]:
    """Those that a receive's MessageAttributeNames ask for."""
    if not attributes:
        return {}
    wanted = set(names)
    if "All" in wanted or "*" in wanted:
        return attributes
    prefixes = tuple(name.removesuffix(".*") for name in wanted if name.endswith(".*"))
    return {
        name: attribute
        for name, attribute in attributes.items()
        if name in wanted or name.startswith(prefixes)
    }


def _check_name(name: str) -> None:
    if not name:
        raise InvalidParameterValue(
            "The request must contain non-empty message (user) attribute names."
        )
    if len(name) > _NAME_LENGTH_MAX:
        raise _refusal(name, f"has a name longer than {_NAME_LENGTH_MAX} characters.")
    if name.lower().startswith(("aws.", "amazon.")):
        raise _refusal(name, "uses a prefix that is reserved for internal use: AWS. or Amazon.")
    if not _NAME.fullmatch(name):
        raise _refusal(
            name,
            "has an invalid name. A name can only include letters, digits, hyphens, underscores "
            "and periods, with no period at either end or next to another.",
        )


def _check_value(name: str, attribute: MessageAttribute) -> MessageAttribute:
    kind = _check_type(name, attribute.data_type)
    text, data = attribute.string_value, attribute.binary_value
    if text and data:
        raise _refusal(name, "must contain a single value.")
    if kind == "Binary" and data:
        return MessageAttribute(attribute.data_type, binary_value=data)
    if kind == "Binary" or not text:
        raise _refusal(name, f"must contain a non-empty value of type '{kind}'.")
    if kind == "Number":
        text = _trimmed_number(name, text)
    else:
        _check_characters(name, "value", text)
    return MessageAttribute(attribute.data_type, string_value=text)


def _check_type(name: str, data_type: str) -> str:
    """The type without its label."""
    if not data_type:
        raise _refusal(name, "must contain a non-empty attribute type.")
    if len(data_type) > _TYPE_LENGTH_MAX:
        raise _refusal(name, f"has a type longer than {_TYPE_LENGTH_MAX} characters.")
    kind, dot, label = data_type.partition(".")
    if kind not in ("String", "Number", "Binary") or (dot and not label):
        raise InvalidParameterValue(
            f"The type of message (user) attribute '{name}' is invalid. You must use only the "
            "following supported type prefixes: Binary, Number, String."
        )
    _check_characters(name, "type", label)
    return kind


def _check_characters(name: str, part: str, text: str) -> None:
    if character := forbidden_character(text):
        raise _refusal(
            name,
            f"has the invalid binary character '#x{ord(character):X}' in its {part}, the set of "
            f"allowed characters is {ALLOWED_CHARACTERS}",
        )


def _trimmed_number(name: str, text: str) -> str:
    """The number without leading and trailing zeroes."""
    number = _NUMBER.fullmatch(text)
    if number is None:
        raise InvalidParameterValue(
            f"Can't cast the value of message (user) attribute '{name}' to a number."
        )
    whole = number["whole"].lstrip("0")
    fraction = (number["fraction"] or "").rstrip("0")
    digits = (whole + fraction).lstrip("0")
    if not digits:
        return "0"
    significant = digits.rstrip("0")
    if len(significant) > _PRECISION_MAX:
        raise _refusal(
            name,
            f"number value [{excerpt(text)}] must contain fewer than {_PRECISION_MAX} precision "
            "digits.",
        )
    # The power of ten at which the first digit stands.
    magnitude = len(digits) - len(fraction) - 1 + int(number["exponent"] or 0)
    at_maximum = magnitude == _MAGNITUDE_MAX and significant == "1"
    if not (_MAGNITUDE_MIN <= magnitude < _MAGNITUDE_MAX or at_maximum):
        raise _refusal(
            name,
            f"number value [{excerpt(text)}] must be between 10^{_MAGNITUDE_MIN} and "
            f"10^{_MAGNITUDE_MAX}.",
        )
    sign = "-" if number["sign"] == "-" else ""
    decimals = f".{fraction}" if fraction else ""
    return f"{sign}{whole or 0}{decimals}{number['suffix'] or ''}"


def _refusal(name: str, fault: str) -> InvalidParameterValue:
    return InvalidParameterValue(f"Message (user) attribute '{excerpt(name)}' {fault}")


def body_md5(body: str) -> str:
    return md5(body.encode(), usedforsecurity=False).hexdigest()


def attributes_md5(attributes: dict[str, MessageAttribute]) -> str:
    digest = md5(usedforsecurity=False)
    for name in sorted(attributes):
        attribute = attributes[name]
        digest.update(_with_length(utf8(name)) + _with_length(utf8(attribute.data_type)))
        if attribute.string_value:
            digest.update(_TEXT_MARK + _with_length(utf8(attribute.string_value)))
        else:
            digest.update(_BINARY_MARK + _with_length(attribute.binary_value or b""))
    return digest.hexdigest()


def _with_length(data: bytes) -> bytes:
    return len(data).to_bytes(4, "big") + data
