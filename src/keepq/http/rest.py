"""AWS's REST-JSON protocol, in which method and path name the action."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn, get_type_hints
from urllib.parse import parse_qs, unquote

import msgspec

from keepq.base.errors import (
    AwsError,
    InvalidParameterValue,
    MissingParameter,
    ResourceNotFoundException,
)
from keepq.http.messages import Request, Response
from keepq.http.service import Action, BodyKind, Call, Handler
from keepq.wire import constraints, json_protocol
from keepq.wire.errors import SerializationException, error_text
from keepq.wire.query_protocol import Form
from keepq.wire.shapes import Member, Shape, build, members

_JSON = b"application/json"
_INTEGER = re.compile(r"-?[0-9]{1,10}")


class Route(NamedTuple):
    """The handler's `request` is annotated with its shape. A `{Label}` names a member of it."""

    method: str
    path: str
    handler: Handler
    status: int = 200
    body: BodyKind = "shape"
    takes_metrics_token: bool = False


def _not_found(method: str, path: str) -> AwsError:
    return ResourceNotFoundException("Not found.")


def _code_and_message(error: AwsError) -> tuple[str, dict[str, str]]:
    return error.json_type, {"message": error_text(error.message)}


class RestJsonProtocol:
    def __init__(
        self,
        routes: Sequence[Route],
        *,
        unknown_route: Callable[[str, str], AwsError] = _not_found,
        describe_error: Callable[[AwsError], tuple[str, dict[str, str]]] = _code_and_message,
    ) -> None:
        """`unknown_route` is given method and path. `describe_error` returns code and body."""
        self.routes = {f"{route.method} {route.path}": route for route in routes}
        self.actions = {name: _action(name, route) for name, route in self.routes.items()}
        self._unknown_route = unknown_route
        self._describe_error = describe_error

    def speaks(self, request: Request) -> bool:
        return True

    def find(self, request: Request) -> Action | None:
        method, path = request.scope["method"], request.raw_path
        for name, route in self.routes.items():
            if route.method == method and match_path(route.path, path) is not None:
                # As in AWS's models, a route may end in a parameter that sets it apart.
                required = route.path.partition("?")[2].encode()
                if not required or required in request.scope["query_string"].split(b"&"):
                    return self.actions[name]
        return None

    def parameters(self, request: Request) -> Form:
        return request.url_parameters

    async def answer(self, call: Call, action: Action, request_id: str) -> Response:
        route = self.routes[action.name]
        reply = await action.handler(call, _decode(call.request, route, action.shape))
        if isinstance(reply, Response):
            return reply
        body = b"" if route.status == 204 else json_protocol.encode(reply)
        return Response(route.status, _JSON, body)

    def answer_unknown(self, request: Request) -> NoReturn:
        raise self._unknown_route(request.scope["method"], request.scope["path"])

    def encode_error(self, request: Request, error: AwsError, request_id: str) -> Response:
        code, document = self._describe_error(error)
        headers = [(b"x-amzn-errortype", code.encode())]
        return Response(error.status, _JSON, msgspec.json.encode(document), headers)


def _action(name: str, route: Route) -> Action:
    shape = get_type_hints(route.handler)["request"]
    return Action(name, shape, route.handler, route.body, route.takes_metrics_token)


def match_path(template: str, raw_path: str) -> dict[str, str] | None:
    """The values of the template's `{Labels}`. Older SDKs end some paths with a slash."""
    wanted, given = template.partition("?")[0].split("/"), raw_path.removesuffix("/").split("/")
    if len(wanted) != len(given):
        return None
    labels = {}
    for part, text in zip(wanted, given, strict=True):
        if part.startswith("{") and text:
            labels[part[1:-1]] = unquote(text)
        elif part != text:
            return None
    return labels


def _decode(request: Request, route: Route, shape: type[Shape]) -> Shape:
    """From the body, the URL's parameters and the path, of which the last wins."""
    document = json_protocol.parse(b"" if route.body == "raw" else request.body)
    if not isinstance(document, dict):
        raise SerializationException("The request is not a JSON object.")
    parameters = parse_qs(request.scope["query_string"].decode("latin-1"))
    labels = match_path(route.path, request.raw_path) or {}
    for member in members(shape):
        if member.name in labels:
            document[member.name] = _from_query(member, [labels[member.name]])
        elif texts := parameters.get(member.query.name):
            document[member.name] = _from_query(member, texts)
    try:
        decoded = build(document, shape)
    except MissingParameter as error:
        raise constraints.missing(error.parameter) from None
    constraints.check(decoded)
    return decoded


def _from_query(member: Member, texts: list[str]) -> object:
    if member.kind == "list":
        return texts
    if member.value_type is not int:
        return texts[-1]
    if not _INTEGER.fullmatch(texts[-1]):
        raise InvalidParameterValue(f"{member.name} must be an integer.")
    return int(texts[-1])
