"""AWS's JSON and Query protocols, in which a request names its action."""

from collections.abc import Callable, Mapping
from typing import NoReturn

from msgspec import Struct

from keepq.base.errors import AwsError
from keepq.http.messages import Request, Response
from keepq.http.service import Action, Call
from keepq.wire import json_protocol, query_protocol
from keepq.wire.errors import InvalidAction, MethodNotAllowed, fault
from keepq.wire.query_protocol import Form
from keepq.wire.shapes import VALUES_MAX

_XML = b"text/xml"
_JSON = b"application/json"


class JsonProtocol:
    def __init__(
        self,
        actions: Mapping[str, Action],
        *,
        target_prefix: str,
        content_type: bytes,
        error_namespace: str | None = None,
        unknown_action_note: str = "",
        reword: Callable[[AwsError], AwsError] = lambda error: error,
        values_max: int = VALUES_MAX,
    ) -> None:
        """Only a service that once spoke Query has an `error_namespace`, and gives older codes."""
        self.actions = actions
        self._targets = {f"{target_prefix}.{name}".encode(): each for name, each in actions.items()}
        self._content_type = content_type
        self._error_namespace = error_namespace
        self._unknown_action_note = unknown_action_note
        self._reword = reword
        self._values_max = values_max

    def speaks(self, request: Request) -> bool:
        return _is_json(request)

    def find(self, request: Request) -> Action | None:
        return self._targets.get(request.headers.get(b"x-amz-target", b""))

    def parameters(self, request: Request) -> Form:
        return request.url_parameters

    async def answer(self, call: Call, action: Action, request_id: str) -> Response:
        request = call.request
        _check_method(request)
        if not request.body and b"X-Amz-Signature=" in request.scope["query_string"]:
            decoded = query_protocol.decode_flat(request.url_parameters, action.shape)
        else:
            decoded = json_protocol.decode(request.body, action.shape, self._values_max)
        reply = await action.handler(call, decoded)
        if isinstance(reply, Response):
            return reply
        return Response(200, self._content_type, json_protocol.encode(reply))

    def answer_unknown(self, request: Request) -> NoReturn:
        _check_method(request)
        name = request.header(b"x-amz-target").rpartition(".")[2]
        raise InvalidAction(name, self._unknown_action_note)

    def encode_error(self, request: Request, error: AwsError, request_id: str) -> Response:
        error = self._reword(error)
        headers = []
        if self._error_namespace:
            headers.append((b"x-amzn-query-error", f"{error.query_code};{fault(error)}".encode()))
        body = json_protocol.encode_error(error, self._error_namespace)
        return Response(error.status, self._content_type, body, headers)


class QueryProtocol(Struct, frozen=True):
    actions: Mapping[str, Action]
    xml_namespace: str
    error_texts: Mapping[type[AwsError], str] = {}
    """For errors that this protocol words in its own way."""
    unknown_action_note: str = ""
    """For a service that is here only in part: says which part."""
    errors_have_detail: bool = False
    """An empty element, which only SQS sends."""
    parameters_in_path: Callable[[str, str], Form] = lambda action, path: {}

    def speaks(self, request: Request) -> bool:
        return not _is_json(request)

    def find(self, request: Request) -> Action | None:
        return self.actions.get(request.form_value("Action"))

    def parameters(self, request: Request) -> Form:
        return request.form

    async def answer(self, call: Call, action: Action, request_id: str) -> Response:
        request = call.request
        _check_method(request)
        form = self.parameters_in_path(action.name, request.scope["path"]) | request.form
        reply = await action.handler(call, query_protocol.decode(form, action.shape))
        if isinstance(reply, Response):
            return reply
        as_json = _accepts_json(request)
        body = query_protocol.encode(
            action.name, reply, namespace=self.xml_namespace, request_id=request_id, as_json=as_json
        )
        return Response(200, _JSON if as_json else _XML, body)

    def answer_unknown(self, request: Request) -> Response:
        _check_method(request)
        if name := request.form_value("Action"):
            raise InvalidAction(name, self.unknown_action_note)
        return Response(404, _XML, b"<UnknownOperationException/>")

    def encode_error(self, request: Request, error: AwsError, request_id: str) -> Response:
        error.message = self.error_texts.get(type(error), error.message)
        as_json = _accepts_json(request)
        body = query_protocol.encode_error(
            error,
            namespace=self.xml_namespace,
            request_id=request_id,
            as_json=as_json,
            with_detail=self.errors_have_detail,
        )
        return Response(error.status, _JSON if as_json else _XML, body)


def _check_method(request: Request) -> None:
    if request.scope["method"] not in ("POST", "GET"):
        # A HEAD, for one, would take messages and throw them away.
        raise MethodNotAllowed("Send the request as a POST or a GET.")


def _is_json(request: Request) -> bool:
    headers = request.headers
    if b"x-amz-target" in headers:
        return True
    return headers.get(b"content-type", b"").startswith(b"application/x-amz-json")


def _accepts_json(request: Request) -> bool:
    """Only as the sole type: some HTTP libraries list JSON by default, and expect XML."""
    return request.headers.get(b"accept", b"").partition(b";")[0].strip().lower() == _JSON
