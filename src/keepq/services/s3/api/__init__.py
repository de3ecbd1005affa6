"""S3's REST-XML API: which action a request is, and what every reply has."""

from typing import NoReturn

from keepq.base.errors import AccessDenied, AwsError
from keepq.http.messages import Request, Response
from keepq.http.service import Action, Call, Service
from keepq.services.s3.api.buckets import BucketHandlers
from keepq.services.s3.api.cors import Cors
from keepq.services.s3.api.listings import ListingHandlers
from keepq.services.s3.api.objects import ObjectHandlers
from keepq.services.s3.api.requests import XML, Routes, S3Request, encoded
from keepq.services.s3.api.uploads import UploadHandlers
from keepq.services.s3.errors import NoSuchSetting, S3Error, Unsupported
from keepq.services.s3.service import S3
from keepq.wire import rest_xml
from keepq.wire.errors import MalformedQueryString, error_text
from keepq.wire.query_protocol import Form, Tree
from keepq.wire.s3_signatures import SUBRESOURCES
from keepq.wire.shapes import Shape

_CODES = {
    "IncompleteSignature": "AuthorizationHeaderMalformed",
    "InternalFailure": "InternalError",
    "InvalidClientTokenId": "InvalidAccessKeyId",
    "InvalidParameterValue": "InvalidArgument",
    "MalformedQueryString": "InvalidURI",
    "RequestEntityTooLarge": "EntityTooLarge",
    "Unsupported": "NotImplemented",
}
_SKEWED = ("Signature expired", "Signature not yet current")
# Buckets share the console's origin. In a sandbox, an uploaded page has none and runs no script.
_NO_SCRIPTS = "sandbox; default-src 'none'; img-src 'self' data:; style-src 'unsafe-inline'"


class S3Protocol:
    """An action is named by its method, level and subresource, as in `PUT bucket?cors`."""

    def __init__(self, s3: S3) -> None:
        self._buckets = s3.buckets
        self._cors = Cors(s3)
        self._on_objects = {
            **ObjectHandlers(s3).routes(),
            **UploadHandlers(s3).routes(),
            **ListingHandlers(s3).routes(),
        }
        self._handlers: Routes = {
            **self._on_objects,
            **BucketHandlers(s3).routes(),
            "OPTIONS": self._cors.answer_preflight,
        }
        self.actions = {name: self._action(name) for name in self._handlers}

    def speaks(self, request: Request) -> bool:
        return True

    def find(self, request: Request) -> Action | None:
        return self.actions.get(_route_of(request))

    def parameters(self, request: Request) -> Form:
        return request.url_parameters

    async def answer(self, call: Call, action: Action, request_id: str) -> Response:
        response = await action.handler(call, S3Request(call, request_id))
        assert isinstance(response, Response)
        return self._finished(call.request, response, request_id)

    def answer_unknown(self, request: Request) -> NoReturn:
        route = _route_of(request)
        if route == "POST bucket":
            raise Unsupported("uploads by a form, only by a presigned PUT")
        raise Unsupported(f"the action {route}")

    def encode_error(self, request: Request, error: AwsError, request_id: str) -> Response:
        code = _CODES.get(error.query_code, error.query_code)
        if isinstance(error, NoSuchSetting):
            code = error.code
        elif error.message.startswith(_SKEWED):
            code = "RequestTimeTooSkewed"
        content: Tree = {"Code": code, "Message": error_text(error.message)}
        content |= error.details if isinstance(error, S3Error) else {}
        body = rest_xml.encode("Error", {**content, "RequestId": request_id}, namespace=None)
        return self._finished(request, Response(error.status, XML, body), request_id)

    def _action(self, name: str) -> Action:
        async def handle(call: Call, request: S3Request) -> Response:
            if name != "OPTIONS":
                await self._cors.check_site(request, is_on_objects=name in self._on_objects)
                await self._check_owner(request)
            return await self._handlers[name](request)

        return Action(name, Shape, handle, body="stream")

    async def _check_owner(self, request: S3Request) -> None:
        if owner := request.headers.get("x-amz-expected-bucket-owner"):
            await self._buckets.catalog.refresh()
            bucket = self._buckets.named(request.bucket)
            if bucket and bucket.address.account != owner:
                raise AccessDenied("The bucket does not belong to the expected owner.")

    def _finished(self, request: Request, response: Response, request_id: str) -> Response:
        headers = {"x-amz-request-id": request_id, "content-security-policy": _NO_SCRIPTS}
        response.extra_headers += encoded(headers | self._cors.reply_headers(request))
        return response


def _route_of(request: Request) -> str:
    method = request.scope["method"]
    if method == "OPTIONS":
        return method
    bucket, _, key = request.s3_path[1:].partition(b"/")
    try:
        subresources = sorted(request.url_parameters.keys() & SUBRESOURCES)
    except MalformedQueryString:
        subresources = []
    level = "object" if key else "bucket" if bucket else "service"
    return "?".join((f"{method} {level}", *subresources))


def service(s3: S3) -> Service:
    protocol = S3Protocol(s3)
    return Service([protocol], anonymous_actions=frozenset(protocol.actions))
