"""AWS's Query protocol.

A request is a form whose dotted names spell out lists and maps. A reply is XML, or the same tree as
JSON for those who ask for it.
"""

import binascii
import math
import re
from base64 import b64encode
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from html import escape

import msgspec

from keepq.base.errors import AwsError, MissingParameter, invalid_value
from keepq.wire.errors import MalformedQueryString, error_text, fault, representable
from keepq.wire.shapes import VALUES_MAX, Member, QueryName, Shape, ShapeT, build, members

Form = dict[str, str]

_BROKEN_ESCAPE = re.compile(rb"%(?![0-9A-Fa-f]{2})")
_INTEGER = re.compile(r"[+-]?[0-9]{1,10}")
_INDEX_DIGITS_MAX = 9

Tree = dict[str, object]
"""Elements by name. A list stands for an element that repeats."""


def parse_form(encoded: bytes) -> Form:
    """Bytes that are not UTF-8 become lone surrogates, and are refused as those are."""
    if not encoded:
        return {}
    if encoded.count(b"&") >= VALUES_MAX:
        raise MalformedQueryString(f"The request holds more than {VALUES_MAX} parameters.")
    if _BROKEN_ESCAPE.search(encoded):
        raise MalformedQueryString("A % must be followed by two hex digits. Send % itself as %25.")
    pairs = (field.partition(b"=") for field in encoded.split(b"&") if field)
    return {_unquote(name): _unquote(value) for name, _, value in pairs}


def _unquote(text: bytes) -> str:
    # Quoted-printable is the same code with = for %. urllib makes an object of every escape,
    # which for one 1 MiB message takes over 100 MiB.
    quoted = text.replace(b"+", b" ").replace(b"=", b"=3D").replace(b"%", b"=")
    return binascii.a2b_qp(quoted).decode(errors="surrogateescape")


def decode(form: Form, shape: type[ShapeT]) -> ShapeT:
    return build(_structure(form, shape), shape)


def decode_flat(form: Form, shape: type[ShapeT]) -> ShapeT:
    """To presign a JSON call, botocore moves its members to the URL, and mangles nested ones."""
    document = {}
    for member in members(shape):
        if member.name not in form:
            continue
        if member.kind != "single" or issubclass(member.value_type, Shape):
            raise MalformedQueryString(
                f"A presigned JSON call cannot carry {member.name}. Use the Query protocol."
            )
        document[member.name] = _value({"": form[member.name]}, member)
    return build(document, shape)


def _structure(form: Form, shape: type[Shape]) -> dict[str, object]:
    groups = _group(form)
    document = {}
    for member in members(shape):
        if fields := groups.get(member.query.name):
            document[member.name] = _member(fields, member)
    return document


def _group(form: Form) -> dict[str, Form]:
    """By the first part of each name. A name that ends there goes on as the empty name."""
    groups: dict[str, Form] = defaultdict(dict)
    for name, value in form.items():
        first, _, rest = name.partition(".")
        groups[first][rest] = value
    return groups


def _member(fields: Form, member: Member) -> object:
    if member.kind == "single":
        return _value(fields, member)
    items = _items(_unwrapped(fields, member), member)
    if member.kind == "list":
        return [_value(item, member) for item in items]
    entries = {}
    for item in items:
        if member.query.key not in item:
            raise MissingParameter(f"{member.query.name}.{member.query.key}")
        entries[item[member.query.key]] = _value(_group(item)[member.query.value], member)
    return entries


def _unwrapped(fields: Form, member: Member) -> Form:
    name, wrapper = member.query.name, member.query.wrapper
    if wrapper is None or fields == {"": ""}:
        return fields
    groups = _group(fields)
    if groups.keys() != {wrapper}:
        raise MalformedQueryString(f"Each item of {name} must be named {name}.{wrapper}.N.")
    return groups[wrapper]


def _items(fields: Form, member: Member) -> list[Form]:
    """In the order of their numbers, which may have gaps. A lone item needs no number."""
    if fields == {"": ""}:  # How SDKs send an empty list.
        return []
    items: dict[int, Form] = defaultdict(dict)
    for name, value in fields.items():
        index, _, rest = name.partition(".")
        if not (index.isascii() and index.isdigit()):
            items[0][name] = value
        elif len(index) <= _INDEX_DIGITS_MAX:
            items[int(index)][rest] = value
        else:
            raise MalformedQueryString(f"An index of {member.query.name} is too large.")
    return [items[index] for index in sorted(items)]


def _value(fields: Form, member: Member) -> object:
    if issubclass(member.value_type, Shape):
        return _structure(fields, member.value_type)
    text = fields.get("", "")
    if member.value_type is bool:
        if text.lower() not in ("true", "false"):
            raise invalid_value(member.name, text, "Must be true or false.")
        return text.lower() == "true"
    if member.is_timestamp:
        return _seconds(text, member)
    if member.value_type is float:
        return _number(text, member)
    if member.value_type is bool:
        if text.lower() not in ("true", "false"):
            raise invalid_value(member.name, text, "Must be true or false.")
        return text.lower() == "true"
    if member.value_type is not int:
        return text
    if not _INTEGER.fullmatch(text):
        raise invalid_value(member.name, text, "Must be an integer.")
    return int(text)


def _number(text: str, member: Member) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise invalid_value(member.name, text, "Must be a finite number.")


def _seconds(text: str, member: Member) -> float:
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        raise invalid_value(member.name, text, "Must be a time in ISO 8601.") from None


def encode(
    action: str, reply: Shape | None, *, namespace: str, request_id: str, as_json: bool
) -> bytes:
    content: Tree = {} if reply is None else {f"{action}Result": _tree(reply)}
    content["ResponseMetadata"] = {"RequestId": request_id}
    root = f"{action}Response"
    return msgspec.json.encode({root: content}) if as_json else _xml(root, content, namespace)


def encode_error(
    error: AwsError, *, namespace: str, request_id: str, as_json: bool, with_detail: bool = True
) -> bytes:
    details = {"Type": fault(error), "Code": error.query_code, "Message": error_text(error.message)}
    if as_json:
        return msgspec.json.encode({"Error": details, "RequestId": request_id})
    content: Tree = {
        "Error": {**details, "Detail": {}} if with_detail else details,
        "RequestId": request_id,
    }
    return _xml("ErrorResponse", content, namespace)


def _tree(shape: Shape) -> Tree:
    tree: Tree = {}
    for member in members(type(shape)):
        value = getattr(shape, member.attribute)
        if value is None:
            continue
        if member.is_timestamp:
            value = _iso_time(value) if member.kind == "single" else [*map(_iso_time, value)]
        if member.kind == "single":
            tree[member.query.name] = _node(value)
        elif member.query.wrapper:
            tree[member.query.name] = {member.query.wrapper: _reply_items(value, member.query)}
        elif value:
            tree[member.query.name] = _reply_items(value, member.query)
    return tree


def _iso_time(epoch_s: float) -> str:
    moment = datetime.fromtimestamp(epoch_s, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _reply_items(items: list[object] | dict[str, object], names: QueryName) -> list[object]:
    if isinstance(items, list):
        return [_node(item) for item in items]
    return [{names.key: key, names.value: _node(item)} for key, item in items.items()]


def _node(value: object) -> object:
    if isinstance(value, Shape):
        return _tree(value)
    return b64encode(value).decode() if isinstance(value, bytes) else value


def _xml(root: str, content: Tree, namespace: str) -> bytes:
    inside = xml_content(content)
    return f'<?xml version="1.0"?><{root} xmlns="{namespace}">{inside}</{root}>'.encode()


def _element(name: str, value: object) -> str:
    if isinstance(value, list):
        return "".join(_element(name, item) for item in value)
    inside = xml_content(value)
    return f"<{name}>{inside}</{name}>" if inside else f"<{name}/>"


def xml_content(value: object) -> str:
    if isinstance(value, dict):
        return "".join(_element(name, child) for name, child in value.items())
    if isinstance(value, str):
        # A parser turns a bare CR into LF, after which the client's checksum would fail.
        return escape(representable(value), quote=False).replace("\r", "&#xD;")
    return str(value).lower()
