"""AWS's JSON protocol, which current SDKs speak."""

import json

import msgspec

from keepq.base.errors import AwsError
from keepq.wire.errors import SerializationException, error_text
from keepq.wire.shapes import VALUES_MAX, Shape, ShapeT, build

_encode = msgspec.json.Encoder().encode


def decode(body: bytes, shape: type[ShapeT], values_max: int = VALUES_MAX) -> ShapeT:
    _check_value_count(body, values_max)
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        # msgspec refuses nulls and lone surrogates outright. AWS reads them, so look again.
        return build(_parse_without_nulls(body), shape)


def parse(body: bytes) -> object:
    """Plain values, for a shape that the body alone does not fill."""
    _check_value_count(body, VALUES_MAX)
    return _parse_without_nulls(body)


def encode(reply: Shape | None) -> bytes:
    return b"{}" if reply is None else _encode(reply)


def encode_error(error: AwsError, namespace: str | None) -> bytes:
    name = f"{namespace}#{error.json_type}" if namespace else error.json_type
    return _encode({"__type": name, "message": error_text(error.message)})


def _check_value_count(body: bytes, values_max: int) -> None:
    # A value and what separates it from the next take two bytes at least.
    if len(body) > 2 * values_max and _has_too_many_values(body, values_max):
        raise SerializationException(f"The request holds more than {values_max} values.")


def _has_too_many_values(body: bytes, values_max: int) -> bool:
    """Counts separators outside strings, so that no value has to be built."""
    if _count_separators(body) <= values_max:
        return False
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    # A value and its key have four quotes at most, so a part left unsplit is past the limit.
    outside_strings = unescaped.split(b'"', 4 * values_max + 4)[::2]
    return _count_separators(b"".join(outside_strings)) > values_max


def _count_separators(text: bytes) -> int:
    return text.count(b",") + text.count(b"[") + text.count(b"{")


def _parse_without_nulls(body: bytes) -> object:
    try:
        return _without_nulls(json.loads(body.decode() or "{}", parse_constant=_refuse_constant))
    except RecursionError:
        raise SerializationException("The request's JSON is nested too deeply.") from None
    except (json.JSONDecodeError, UnicodeError) as error:
        raise SerializationException(f"The request is not valid JSON: {error}") from None
    except ValueError:
        raise SerializationException("The request holds a number with too many digits.") from None


def _refuse_constant(name: str) -> None:
    raise SerializationException(f"The request is not valid JSON: {name} is not a value")


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value if item is not None]
    return value
