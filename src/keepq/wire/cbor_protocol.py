"""Smithy's RPC v2 CBOR protocol, in which some SDKs call CloudWatch."""

import math
from collections.abc import Iterator
from typing import NoReturn

import cbor2

from keepq.base.errors import AwsError
from keepq.wire.errors import SerializationException, error_text
from keepq.wire.shapes import Shape, ShapeT, build, members

_EPOCH_TAG = 1
_DEPTH_MAX = 32
_OTHER_TAGS = (0, 2, 3, 4, 5, 25, 28, 29, 30, 35, 36, 37, 52, 54, 100, 256, 258, 260, 261, 1004)
"""The library would build these, and some cost far more than their size. No shape has them."""


def decode(body: bytes, shape: type[ShapeT], values_max: int) -> ShapeT:
    decoders = dict.fromkeys(_OTHER_TAGS, _refuse_tag) | {_EPOCH_TAG: lambda value, _: value}
    try:
        document = cbor2.loads(
            body or b"\xa0",
            semantic_decoders=decoders,
            max_depth=_DEPTH_MAX,
            strict_hashable_types=True,
        )
    except cbor2.CBORError as error:
        raise SerializationException(f"The request is not valid CBOR: {error}") from None
    return build(_plain(document, iter(range(values_max))), shape)


def encode(reply: Shape | None) -> bytes:
    return cbor2.dumps({} if reply is None else _tree(reply))


def encode_error(error: AwsError, namespace: str) -> bytes:
    name = f"{namespace}#{error.json_type}"
    return cbor2.dumps({"__type": name, "message": error_text(error.message)})


def _refuse_tag(*_: object) -> NoReturn:
    raise cbor2.CBORDecodeError("only timestamps may have a tag")


def _plain(value: object, allowance: Iterator[int]) -> object:
    """Without nulls, and with only what JSON could hold."""
    if next(allowance, None) is None:
        raise SerializationException("The request holds too many values.")
    if isinstance(value, dict):
        return {key: _plain(item, allowance) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_plain(item, allowance) for item in value if item is not None]
    if isinstance(value, float) and not math.isfinite(value):
        raise SerializationException(f"The request holds {value}, which is not a finite number.")
    return value


def _tree(shape: Shape) -> dict[str, object]:
    return {
        member.name: _node(value, member.is_timestamp)
        for member in members(type(shape))
        if (value := getattr(shape, member.attribute)) is not None
    }


def _node(value: object, is_timestamp: bool) -> object:
    if isinstance(value, list):
        return [_node(item, is_timestamp) for item in value]
    if isinstance(value, Shape):
        return _tree(value)
    return cbor2.CBORTag(_EPOCH_TAG, value) if is_timestamp else value
