"""The rules for the attributes that a sender attaches to a message."""

import re
from collections.abc import Iterable

from keepq.base.errors import InvalidParameterValue
from keepq.base.messages import MessageAttribute
from keepq.base.text import ALLOWED_CHARACTERS, excerpt, forbidden_character

ATTRIBUTES_MAX = 10

_NAME_LENGTH_MAX = 256
_TYPE_LENGTH_MAX = 256
_PRECISION_MAX = 38
_MAGNITUDE_MIN = -128
_MAGNITUDE_MAX = 126

# AWS's guide lists only ASCII, but the service takes any letter.
_NAME = re.compile(r"[\w-]+(\.[\w-]+)*")
_NUMBER = re.compile(
    r"(?P<sign>[+-]?)(?=\.?[0-9])(?P<whole>[0-9]*+)(?:\.(?P<fraction>[0-9]*+))?"
    r"(?P<suffix>[eE](?P<exponent>[+-]?[0-9]{1,10}))?"
)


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
