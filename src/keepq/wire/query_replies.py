"""Replies in AWS's Query protocol: XML, or the same tree as JSON for those who ask for it."""

from base64 import b64encode
from html import escape

import msgspec

from keepq.base.errors import AwsError
from keepq.wire.errors import error_text, fault, representable
from keepq.wire.shapes import QueryName, Shape, members

Tree = dict[str, object]
"""Elements by name. A list stands for an element that repeats."""


def encode(
    action: str, reply: Shape | None, *, namespace: str, request_id: str, as_json: bool
) -> bytes:
    content: Tree = {} if reply is None else {f"{action}Result": _tree(reply)}
    content["ResponseMetadata"] = {"RequestId": request_id}
    root = f"{action}Response"
    return msgspec.json.encode({root: content}) if as_json else _xml(root, content, namespace)


def encode_error(error: AwsError, *, namespace: str, request_id: str, as_json: bool) -> bytes:
    details = {"Type": fault(error), "Code": error.query_code, "Message": error_text(error.message)}
    if as_json:
        return msgspec.json.encode({"Error": details, "RequestId": request_id})
    content: Tree = {"Error": {**details, "Detail": {}}, "RequestId": request_id}
    return _xml("ErrorResponse", content, namespace)


def _tree(shape: Shape) -> Tree:
    tree: Tree = {}
    for member in members(type(shape)):
        value = getattr(shape, member.attribute)
        if member.kind == "single":
            if value is not None:
                tree[member.query.name] = _node(value)
        elif member.query.wrapper:
            tree[member.query.name] = {member.query.wrapper: _items(value, member.query)}
        elif value:
            tree[member.query.name] = _items(value, member.query)
    return tree


def _items(items: list[object] | dict[str, object], names: QueryName) -> list[object]:
    if isinstance(items, list):
        return [_node(item) for item in items]
    return [{names.key: key, names.value: _node(item)} for key, item in items.items()]


def _node(value: object) -> object:
    if isinstance(value, Shape):
        return _tree(value)
    return b64encode(value).decode() if isinstance(value, bytes) else value


def _xml(root: str, content: Tree, namespace: str) -> bytes:
    inside = _content(content)
    return f'<?xml version="1.0"?><{root} xmlns="{namespace}">{inside}</{root}>'.encode()


def _element(name: str, value: object) -> str:
    if isinstance(value, list):
        return "".join(_element(name, item) for item in value)
    inside = _content(value)
    return f"<{name}>{inside}</{name}>" if inside else f"<{name}/>"


def _content(value: object) -> str:
    if isinstance(value, dict):
        return "".join(_element(name, child) for name, child in value.items())
    if isinstance(value, str):
        # A parser turns a bare CR into LF, after which the client's checksum would fail.
        return escape(representable(value), quote=False).replace("\r", "&#xD;")
    return str(value).lower()
