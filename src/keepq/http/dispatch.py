"""Takes a request to an AWS service through codec, caller and handler, and back."""

import logging
import re
import time
import traceback
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property

from keepq.base.errors import AwsError, InternalFailure, ResourceNotFoundException
from keepq.http.authenticator import Authenticator, check_service
from keepq.http.guards import check_code_upload
from keepq.http.messages import Request, Response
from keepq.http.rest import Route, find_route
from keepq.http.service import Action, Call, JsonDialect, QueryDialect, Service
from keepq.http.settings import HttpSettings
from keepq.services.lambda_.errors import UnsupportedOperationException
from keepq.telemetry.latency import Requests
from keepq.telemetry.logs import RequestScope, request_id
from keepq.wire import json_protocol, query_replies, query_requests, rest_json, sigv4
from keepq.wire.errors import InvalidAction, MethodNotAllowed, fault
from keepq.wire.query_requests import Form

logger = logging.getLogger(__name__)

OWN_API = "/_keepq/api/"
METRICS_PATH = "/_keepq/metrics"

_LARGE_BODY_BYTES = 1024 * 1024
_XML = b"text/xml"
_JSON = b"application/json"
_REST_PATH = re.compile(rb"/20[0-9]{2}-[0-9]{2}-[0-9]{2}/|/_keepq/")


class Dispatcher:
    """SQS answers for requests that name no known service. The rest is loaded on first use."""

    def __init__(
        self,
        settings: HttpSettings,
        authenticator: Authenticator,
        sqs: Service,
        load_services: Callable[[], Sequence[Service]],
        load_routes: Callable[[], Sequence[Route]],
        requests: Requests,
    ) -> None:
        self._requests = requests
        self._settings = settings
        self._authenticator = authenticator
        self.check_route_in = authenticator.check_route_in
        self._sqs = sqs
        self._load_services = load_services
        self._load_routes = load_routes
        self._json_targets: dict[bytes, tuple[JsonDialect, Service, str]] = {}
        assert sqs.json and sqs.query
        self._default_json, self._default_query = sqs.json, sqs.query

    @cached_property
    def _services(self) -> Sequence[Service]:
        return [self._sqs, *self._load_services()]

    @cached_property
    def _routes(self) -> Sequence[Route]:
        return self._load_routes()

    @cached_property
    def _query(self) -> Sequence[tuple[QueryDialect, Service]]:
        return [(each.query, each) for each in self._services if each.query]

    def _json_target(self, target: bytes) -> tuple[JsonDialect, Service | None, str]:
        """With the action's name. There is no service unless it has that action."""
        if known := self._json_targets.get(target):
            return known
        prefix, _, name = target.decode("latin-1").rpartition(".")
        is_sqs = prefix == self._default_json.target_prefix
        for service in [self._sqs] if is_sqs else self._services:
            if service.json and service.json.target_prefix == prefix:
                if name not in service.actions:
                    return service.json, None, name
                self._json_targets[target] = service.json, service, name
                return service.json, service, name
        return self._default_json, None, name

    def answer(self, request: Request, scope: RequestScope) -> Awaitable[Response]:
        if _speaks_rest(request):
            return self._answer_rest(request, scope)
        if _speaks_json(request):
            return self._answer_json(request, scope)
        return self._answer_query(request, scope)

    def refusal(self, request: Request, error: AwsError) -> Response:
        """The error in the protocol of a request of which only the head is known."""
        if _speaks_rest(request):
            return _rest_error(error)
        if _speaks_json(request):
            dialect, _, _ = self._json_target(request.headers.get(b"x-amz-target", b""))
            return _json_error(error, dialect)
        return _query_error(error, self._default_query, request)

    def admits_zip(self, head: Request) -> bool:
        """Whether the request's route takes a zip. Raises AccessDenied if it may not send one."""
        if not self._takes_zip(head):
            return False
        self._authenticator.check_route_in(head)
        check_code_upload(self._settings)
        return True

    async def check_head(self, head: Request) -> None:
        """Raises AwsError for a request whose body is not worth reading."""
        self._authenticator.check_route_in(head)
        if _may_be_large(head):
            await self._authenticator.check_uploader(head, of_code=self._takes_zip(head))

    def body_kind(self, head: Request) -> str:
        """A route's `body`."""
        found = _speaks_rest(head) and find_route(self._routes, head.scope["method"], head.raw_path)
        return found[0].body if found else "shape"

    def _takes_zip(self, head: Request) -> bool:
        return self.body_kind(head) == "zip"

    async def _answer_rest(self, request: Request, scope: RequestScope) -> Response:
        method, query = request.scope["method"], request.scope["query_string"]
        try:
            scope.service = "keepq" if request.raw_path.startswith("/_keepq/") else "lambda"
            if found := find_route(self._routes, method, request.raw_path):
                scope.action = f"{method} {found[0].path}"
            admit = (
                self._authenticator.admit_scraper
                if request.raw_path == METRICS_PATH
                else self._authenticator.admit
            )
            call = await admit(request, query_requests.parse_form(query))
            check_service(call, scope.service)
            if found is None:
                raise _no_route(method, request.scope["path"])
            route, labels = found
            body = b"" if route.body == "raw" else request.body
            reply = await route.handler(call, rest_json.decode(labels, query, body, route.shape))
            if not isinstance(reply, Response):
                encoded = b"" if route.status == 204 else json_protocol.encode(reply)
                reply = Response(route.status, _JSON, encoded)
        except Exception as error:
            reply = _rest_error(_as_aws_error(error))
        reply.request_id = scope.request_id
        return self._timed(scope, reply)

    async def _answer_json(self, request: Request, scope: RequestScope) -> Response:
        dialect, service, name = self._json_target(request.headers.get(b"x-amz-target", b""))
        if service is not None:
            scope.service, scope.action = service.name, name
        try:
            query = request.scope["query_string"]
            form = query_requests.parse_form(query) if query else {}
            call = await self._authenticator.admit(request, form)
            _check_method(request)
            if service is None:
                raise InvalidAction(name, dialect.unknown_action_note)
            shape, handler = _checked_action(call, service, name)
            if not request.body and b"X-Amz-Signature=" in query:
                asked = query_requests.decode_flat(form, shape)
            else:
                asked = json_protocol.decode(request.body, shape)
            body = json_protocol.encode(await handler(call, asked))
        except Exception as error:
            return self._timed(scope, _json_error(_as_aws_error(error), dialect))
        return self._timed(scope, Response(200, dialect.content_type, body, [], scope.request_id))

    async def _answer_query(self, request: Request, scope: RequestScope) -> Response:
        dialect = self._default_query
        try:
            form = query_requests.parse_form(request.scope["query_string"])
            form |= query_requests.parse_form(request.body)
            call = await self._authenticator.admit(request, form)
            _check_method(request)
            name = form.get("Action")
            if not name:
                return self._timed(scope, Response(404, _XML, b"<UnknownOperationException/>"))
            dialect, service = self._query_service(request, form, name)
            if name not in service.actions:
                raise InvalidAction(name, dialect.unknown_action_note)
            scope.service, scope.action = service.name, name
            action = _checked_action(call, service, name)
            form = dialect.parameters_in_path(name, request.scope["path"]) | form
            reply = await action.handler(call, query_requests.decode(form, action.shape))
            reply_id, as_json = request_id(), _accepts_json(request)
            body = query_replies.encode(
                name, reply, namespace=dialect.xml_namespace, request_id=reply_id, as_json=as_json
            )
        except Exception as error:
            return self._timed(scope, _query_error(_as_aws_error(error), dialect, request))
        return self._timed(
            scope, Response(200, _JSON if as_json else _XML, body, request_id=reply_id)
        )

    def _timed(self, scope: RequestScope, response: Response) -> Response:
        duration_s = time.monotonic() - scope.started_s
        self._requests.observe(scope.service, scope.action, response.status, duration_s)
        return response

    def _query_service(
        self, request: Request, form: Form, action: str
    ) -> tuple[QueryDialect, Service]:
        """Services share some names. The signature's scope tells them apart, else the version."""
        offers = [offer for offer in self._query if action in offer[1].actions] or self._query
        if len(offers) == 1:
            return offers[0]
        credential = sigv4.parse_credential(request.headers.get(b"authorization", b""), form)
        signed_for, version = credential.service if credential else None, form.get("Version")
        return min(
            offers, key=lambda offer: (offer[1].name != signed_for, offer[0].version != version)
        )


def _check_method(request: Request) -> None:
    if request.scope["method"] not in ("POST", "GET"):
        # A HEAD, for one, would take messages and throw them away.
        raise MethodNotAllowed("Send the request as a POST or a GET.")


def _checked_action(call: Call, service: Service, name: str) -> Action:
    check_service(call, service.name, admits_anonymous=name in service.anonymous_actions)
    return service.actions[name]


def _may_be_large(head: Request) -> bool:
    length = int(head.headers.get(b"content-length", 0))
    return length > _LARGE_BODY_BYTES or b"transfer-encoding" in head.headers


def _speaks_rest(request: Request) -> bool:
    """Lambda's paths begin with the date of an API version, as no queue's URL does."""
    path = request.scope["raw_path"]
    return path != b"/" and _REST_PATH.match(path) is not None


def _speaks_json(request: Request) -> bool:
    headers = request.headers
    if b"x-amz-target" in headers:
        return True
    return headers.get(b"content-type", b"").startswith(b"application/x-amz-json")


def _accepts_json(request: Request) -> bool:
    """Only as the sole type: some HTTP libraries list JSON by default, and expect XML."""
    return request.headers.get(b"accept", b"").partition(b";")[0].strip().lower() == _JSON


def _no_route(method: str, path: str) -> AwsError:
    if path.startswith("/_keepq/"):
        return ResourceNotFoundException("Not found.")
    return UnsupportedOperationException(
        f"keepq does not support {method} {path}. Of Lambda it has functions, versions, tags,"
        " permissions, reserved concurrency, Invoke and event source mappings."
    )


def _rest_error(error: AwsError) -> Response:
    headers = [(b"x-amzn-errortype", rest_json.error_code(error).encode())]
    return Response(error.status, _JSON, rest_json.encode_error(error), headers, request_id())


def _json_error(error: AwsError, dialect: JsonDialect) -> Response:
    error = dialect.reword(error)
    headers = []
    if dialect.error_namespace:
        headers.append((b"x-amzn-query-error", f"{error.query_code};{fault(error)}".encode()))
    body = json_protocol.encode_error(error, dialect.error_namespace)
    return Response(error.status, dialect.content_type, body, headers, request_id())


def _query_error(error: AwsError, dialect: QueryDialect, request: Request) -> Response:
    error.message = dialect.error_texts.get(type(error), error.message)
    reply_id, as_json = request_id(), _accepts_json(request)
    body = query_replies.encode_error(
        error, namespace=dialect.xml_namespace, request_id=reply_id, as_json=as_json
    )
    return Response(error.status, _JSON if as_json else _XML, body, request_id=reply_id)


def _as_aws_error(error: Exception) -> AwsError:
    if isinstance(error, AwsError):
        return error
    # The exception's own text is left out, because it may quote a message.
    where = "".join(traceback.format_tb(error.__traceback__))
    logger.error("A request failed with %s:\n%s", type(error).__name__, where)
    return InternalFailure("The request failed because of an internal error.")
