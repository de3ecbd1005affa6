"""Finds a request's service and action, has its caller admitted, and times the answer."""

import logging
import re
import time
import traceback
from collections.abc import Awaitable, Callable, Sequence

from msgspec import Struct

from keepq.base.errors import AwsError, InternalFailure
from keepq.http.authenticator import Authenticator, check_service
from keepq.http.guards import check_code_upload
from keepq.http.messages import Request, Response
from keepq.http.other_services import refusal_for
from keepq.http.rpc import QueryProtocol
from keepq.http.service import Action, BodyKind, Call, Registration, Service, WireProtocol
from keepq.http.settings import HttpSettings
from keepq.telemetry.counters import Requests
from keepq.telemetry.logs import RequestScope, request_id
from keepq.wire import sigv4
from keepq.wire.errors import MalformedQueryString
from keepq.wire.query_protocol import Form

logger = logging.getLogger(__name__)

_LARGE_BODY_BYTES = 1024 * 1024


class _Match(Struct):
    registration: Registration
    service: Service
    protocol: WireProtocol
    action: Action | None
    is_certain: bool = False
    """Whether the request's target names both the service and the action."""


class _ServiceTable:
    def __init__(self, rows: Sequence[Registration]) -> None:
        self._default = rows[0]
        self._by_name = {row.name: row for row in rows if not row.streams}
        self._streaming = [(row.streams, row) for row in rows if row.streams]
        self._by_prefix = {row.target_prefix: row for row in rows if row.target_prefix}
        self._by_version = {row.query_version: row for row in rows if row.query_version}
        self._by_path = [(re.compile(row.path_pattern), row) for row in rows if row.path_pattern]
        self._names = {row.name for row in rows}
        self._loaded: dict[str, Service] = {}
        self._by_target: dict[bytes, _Match] = {}
        """The JSON actions that have been called. Searching for each call cost 6% of a send."""

    def match(self, request: Request) -> _Match:
        target = request.headers.get(b"x-amz-target")
        if target is None or request.scope["raw_path"] != b"/":
            return self._search(request)
        match = self._by_target.get(target)
        if match is None:
            match = self._search(request)
            if match.action and match.registration is self._named_by_head(request):
                match.is_certain = True
                self._by_target[target] = match
        return match

    def lacked(self, request: Request, match: _Match) -> str | None:
        """The service that a request is signed for, if it is neither here nor a wrong scope."""
        if match.action is not None:
            if not isinstance(match.protocol, QueryProtocol):
                return None
            version = request.form_value("Version")
            if not version or version in self._by_version:  # Else only the action's name is alike.
                return None
        scope = _scope_of(request)
        return scope if scope and scope not in self._names else None

    def streaming(self, head: Request) -> Registration | None:
        if b"x-amz-target" in head.headers:
            return None
        for streams, row in self._streaming:
            if streams(head):
                return row
        return None

    def _search(self, request: Request) -> _Match:
        """The signature's scope decides, if that service has the action.

        Otherwise the request is read as if unsigned, so that a wrong scope is refused as such.
        """
        if streaming := self._match_in(self.streaming(request), request):
            return streaming
        signed_for = self._match_in(self._by_name.get(_scope_of(request)), request)
        if signed_for and signed_for.action:
            return signed_for
        if named := self._match_in(self._named_by_head(request), request):
            return named
        of_version = self._match_in(self._by_version.get(request.form_value("Version")), request)
        if of_version and of_version.action:
            return of_version
        default = self._match_in(self._default, request)
        assert default, "The first service must speak a protocol that takes any request."
        if request.form_value("Action"):
            for row in self._by_version.values():
                if (match := self._match_in(row, request)) and match.action:
                    return match
        return signed_for or of_version or default

    def _named_by_head(self, request: Request) -> Registration | None:
        for pattern, row in self._by_path:
            if pattern.match(request.raw_path):
                return row
        return self._by_prefix.get(request.header(b"x-amz-target").rpartition(".")[0])

    def _match_in(self, row: Registration | None, request: Request) -> _Match | None:
        """None unless the service speaks the request's protocol."""
        if row is None:
            return None
        service = self._loaded.get(row.name)
        if service is None:
            service = self._loaded[row.name] = row.load()
        for protocol in service.protocols:
            if protocol.speaks(request):
                return _Match(row, service, protocol, protocol.find(request))
        return None


class Dispatcher:
    """The first of the services answers for requests that name none."""

    def __init__(
        self,
        settings: HttpSettings,
        authenticator: Authenticator,
        services: Sequence[Registration],
        requests: Requests,
    ) -> None:
        self._settings = settings
        self.use(authenticator, services, requests)

    def use(
        self, authenticator: Authenticator, services: Sequence[Registration], requests: Requests
    ) -> None:
        self._authenticator = authenticator
        self._services = _ServiceTable(services)
        self._requests = requests
        self.check_host_and_origin = authenticator.check_host_and_origin

    async def answer(self, request: Request, scope: RequestScope) -> Response:
        match = self._services.match(request)
        if not match.is_certain and (lacked := self._services.lacked(request, match)):
            response = refusal_for(lacked, request)
            response.request_id = scope.request_id
            self._requests.observe(scope.service, scope.action, response.status, 0)
            return response
        name, protocol, action = match.registration.name, match.protocol, match.action
        # A service with paths of its own does not tell strangers which of them exist.
        is_for_service = action is not None or match.registration.path_pattern is not None
        if is_for_service:
            scope.service = name
        admit: Callable[[Request, Form], Awaitable[Call]] = self._authenticator.admit
        if action is not None:
            scope.action = action.name
            if action.takes_metrics_token:
                admit = self._authenticator.admit_scraper
        if match.registration.streams:
            admit = self._authenticator.admit_for_s3
        try:
            call = await admit(request, protocol.parameters(request))
            if is_for_service:
                check_service(call, name, scope.action, match.service.anonymous_actions)
            if action is None:
                response = protocol.answer_unknown(request)
            else:
                response = await protocol.answer(call, action, scope.request_id)
        except Exception as error:
            response = protocol.encode_error(request, as_aws_error(error), scope.request_id)
        response.request_id = scope.request_id
        duration_s = time.monotonic() - scope.started_s
        self._requests.observe(scope.service, scope.action, response.status, duration_s)
        return response

    def refusal(self, head: Request, error: AwsError) -> Response:
        """The error in the protocol of a request of which only the head is known."""
        reply_id = request_id()
        response = self._services.match(head).protocol.encode_error(head, error, reply_id)
        response.request_id = reply_id
        return response

    def streams(self, head: Request) -> bool:
        """Whether to `answer` it at once, with its `stream` set. Its service checks the head."""
        return self._services.streaming(head) is not None

    def admits_zip(self, head: Request) -> bool:
        """Whether the request's action takes a zip. Raises AccessDenied if it may not send one."""
        if self.body_kind(head) != "zip":
            return False
        self.check_host_and_origin(head)
        check_code_upload(self._settings)
        return True

    async def check_uploader(self, head: Request) -> None:
        """Raises AwsError for a request whose body is not worth reading."""
        length_bytes = int(head.headers.get(b"content-length", 0))
        if length_bytes > _LARGE_BODY_BYTES or b"transfer-encoding" in head.headers:
            await self._authenticator.check_uploader(head, of_code=self.body_kind(head) == "zip")

    def body_kind(self, head: Request) -> BodyKind:
        if self.streams(head):
            return "stream"
        action = self._services.match(head).action
        return action.body if action else "shape"


def _scope_of(request: Request) -> str:
    """The name of the service that the request was signed for. Empty if there is none."""
    try:
        parameters = request.url_parameters
    except MalformedQueryString:
        parameters = {}
    credential = sigv4.parse_credential(request.headers.get(b"authorization", b""), parameters)
    return credential.service if credential else ""


def as_aws_error(error: Exception) -> AwsError:
    if isinstance(error, AwsError):
        return error
    # The exception's own text is left out, because it may quote a message.
    where = "".join(traceback.format_tb(error.__traceback__))
    logger.error("A request failed with %s:\n%s", type(error).__name__, where)
    return InternalFailure("The request failed because of an internal error.")
