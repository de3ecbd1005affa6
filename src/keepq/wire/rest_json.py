"""AWS's REST-JSON protocol, which Lambda speaks. A shape is filled from path, query and body."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qs, unquote

import msgspec

from keepq.base.errors import AwsError, InvalidParameterValue, MissingParameter
from keepq.services.lambda_.errors import (
    InvalidRequestContentException,
    TooManyRequestsException,
    ValidationException,
)
from keepq.wire import constraints, json_protocol
from keepq.wire.errors import SerializationException, error_text
from keepq.wire.shapes import Member, ShapeT, build, members

_INTEGER = re.compile(r"-?[0-9]{1,10}")
_CODES = {
    "InternalFailure": "ServiceException",
    "ServiceUnavailable": "ServiceException",
    "RequestEntityTooLarge": "RequestEntityTooLargeException",
}
_CAPITALISED_MESSAGE = {"ResourceNotFoundException", "ResourceInUseException", "ServiceException"}


def match_path(template: str, raw_path: str) -> dict[str, str] | None:
    """The values of the template's `{Labels}`. Older SDKs end some paths with a slash."""
    wanted, given = template.split("/"), raw_path.removesuffix("/").split("/")
    if len(wanted) != len(given):
        return None
    labels = {}
    for part, text in zip(wanted, given, strict=True):
        if part.startswith("{") and text:
            labels[part[1:-1]] = unquote(text)
        elif part != text:
            return None
    return labels


def decode(labels: Mapping[str, str], query: bytes, body: bytes, shape: type[ShapeT]) -> ShapeT:
    try:
        document = json_protocol.parse(body)
        if not isinstance(document, dict):
            raise SerializationException("The request is not a JSON object.")
        parameters = parse_qs(query.decode("latin-1"))
        for member in members(shape):
            if texts := parameters.get(member.query.name):
                document[member.name] = _from_query(member, texts)
        request = build({**document, **labels}, shape)
    except SerializationException as error:
        raise unparsable(error.message) from None
    except MissingParameter as error:
        field = constraints.camel_case(error.parameter)
        raise ValidationException(None, field, "not be null") from None
    constraints.check(request)
    return request


def unparsable(detail: str) -> InvalidRequestContentException:
    return InvalidRequestContentException(f"Could not parse request body into json: {detail}")


def error_code(error: AwsError) -> str:
    return _CODES.get(error.json_type, error.json_type)


def encode_error(error: AwsError) -> bytes:
    key = "Message" if error_code(error) in _CAPITALISED_MESSAGE else "message"
    document = {"Type": "User" if error.status < 500 else "Service", key: error_text(error.message)}
    if isinstance(error, TooManyRequestsException):
        document["Reason"] = error.reason
    return msgspec.json.encode(document)


def _from_query(member: Member, texts: list[str]) -> object:
    if member.kind == "list":
        return texts
    if member.value_type is not int:
        return texts[-1]
    if not _INTEGER.fullmatch(texts[-1]):
        raise InvalidParameterValue(f"{member.name} must be an integer.")
    return int(texts[-1])
