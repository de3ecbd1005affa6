"""Smithy's RPC v2 CBOR protocol, in which the path names the action."""

from collections.abc import Mapping
from typing import NoReturn

from msgspec import Struct

from keepq.base.errors import AwsError
from keepq.http.messages import Request, Response
from keepq.http.service import Action, Call
from keepq.wire import cbor_protocol
from keepq.wire.errors import InvalidAction, MethodNotAllowed, fault
from keepq.wire.query_protocol import Form

_CBOR = b"application/cbor"
_PROTOCOL_HEADER = b"smithy-protocol", b"rpc-v2-cbor"


class CborProtocol(Struct, frozen=True):
    actions: Mapping[str, Action]
    service_name: str
    error_namespace: str
    values_max: int
    unknown_action_note: str = ""

    def speaks(self, request: Request) -> bool:
        return request.raw_path.startswith(f"/service/{self.service_name}/operation/")

    def find(self, request: Request) -> Action | None:
        return self.actions.get(_action_name(request))

    def parameters(self, request: Request) -> Form:
        return request.url_parameters

    async def answer(self, call: Call, action: Action, request_id: str) -> Response:
        if call.request.scope["method"] != "POST":
            raise MethodNotAllowed("Send the request as a POST.")
        decoded = cbor_protocol.decode(call.request.body, action.shape, self.values_max)
        reply = await action.handler(call, decoded)
        if isinstance(reply, Response):
            return reply
        return Response(200, _CBOR, cbor_protocol.encode(reply), [_PROTOCOL_HEADER])

    def answer_unknown(self, request: Request) -> NoReturn:
        raise InvalidAction(_action_name(request), self.unknown_action_note)

    def encode_error(self, request: Request, error: AwsError, request_id: str) -> Response:
        code = b"x-amzn-query-error", f"{error.query_code};{fault(error)}".encode()
        body = cbor_protocol.encode_error(error, self.error_namespace)
        return Response(error.status, _CBOR, body, [_PROTOCOL_HEADER, code])


def _action_name(request: Request) -> str:
    return request.raw_path.rpartition("/")[2]
