"""How an action's input and output are declared, once for every protocol."""

import re
from dataclasses import dataclass, replace
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec

from keepq.base.errors import InvalidParameterValue, MissingParameter
from keepq.wire.errors import SerializationException

# A full batch has about 500. The limit keeps a body of tiny values from filling memory.
VALUES_MAX = 10_000

Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)]

_MISSING_FIELD = re.compile(r"Object missing required field `(\w+)`")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Shape(msgspec.Struct, rename="pascal", omit_defaults=True):
    """A member without a default is required. One that has its default is left out of replies."""


ShapeT = TypeVar("ShapeT", bound=Shape)


@dataclass(frozen=True)
class QueryName:
    """Annotates a list or map with what the Query protocol calls each of its items.

    With a `wrapper`, the name is of the whole and the wrapper of each item: `Tags.member.1`.
    """

    name: str = ""
    """The member's own, if empty."""
    key: str = "Name"
    value: str = "Value"
    wrapper: Literal["member", "entry"] | None = None


class RawText:
    """Annotates a member whose own rules refuse lone surrogates, so that it can fail alone."""


class Timestamp:
    """Annotates seconds since the epoch, or a list of them, which Query and CBOR mark as times."""


@dataclass(frozen=True)
class Member:
    attribute: str
    name: str
    query: QueryName
    kind: Literal["single", "list", "map"]
    value_type: type
    """Of the member itself, or of each of its items."""
    raw_text: bool
    is_timestamp: bool


@cache
def members(shape: type[Shape]) -> tuple[Member, ...]:
    return tuple(_member(field) for field in msgspec.structs.fields(shape))


def _member(field: msgspec.structs.FieldInfo) -> Member:
    notes = getattr(field.type, "__metadata__", ())
    declared = _bare(field.type)
    kind: Literal["single", "list", "map"] = "single"
    if container := get_origin(declared):
        kind = "list" if container is list else "map"
        declared = _bare(get_args(declared)[-1])
    query = next((n for n in notes if isinstance(n, QueryName)), QueryName())
    query = replace(query, name=query.name or field.encode_name)
    marks = RawText in notes, Timestamp in notes
    return Member(field.name, field.encode_name, query, kind, declared, *marks)


def _bare(annotation: Any) -> Any:
    """The type without its annotations and its `| None`."""
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return _bare(next(arg for arg in get_args(annotation) if arg is not NoneType))
    return annotation


def build(document: object, shape: type[ShapeT]) -> ShapeT:
    """Check plain values against a shape. Blobs are given as base64."""
    try:
        built = msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        if missing := _MISSING_FIELD.match(str(error)):
            raise MissingParameter(missing[1]) from None
        raise SerializationException(str(error)) from None
    except UnicodeError:
        raise SerializationException("The request holds text that is not valid Unicode.") from None
    _refuse_surrogates(built, shape.__name__)
    return built


def _refuse_surrogates(value: object, name: str) -> None:
    """They have no UTF-8 form, so nothing further in could store, hash or log them."""
    match value:
        case str() if not value.isascii() and _SURROGATE.search(value):
            raise InvalidParameterValue(f"Value for parameter {name} is not valid Unicode.")
        case list():
            for item in value:
                _refuse_surrogates(item, name)
        case dict():
            _refuse_surrogates([*value, *value.values()], name)
        case Shape():
            for member in members(type(value)):
                if not member.raw_text:
                    _refuse_surrogates(getattr(value, member.attribute), member.name)
