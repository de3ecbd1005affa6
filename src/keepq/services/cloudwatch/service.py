"""Puts the parts of CloudWatch together, and offers them over its three protocols."""

import zlib
from collections.abc import Mapping
from functools import wraps

from keepq.base.errors import AwsError
from keepq.http.cbor_rpc import CborProtocol
from keepq.http.messages import Request, Response
from keepq.http.rpc import JsonProtocol, QueryProtocol
from keepq.http.service import Action, Call, Service, WireProtocol, actions
from keepq.resources.core import Core
from keepq.services.cloudwatch.alarms import AlarmActions
from keepq.services.cloudwatch.custom_metrics import CustomMetrics
from keepq.services.cloudwatch.documents import Alarms
from keepq.services.cloudwatch.errors import ValidationError
from keepq.services.cloudwatch.evaluator import Evaluator
from keepq.services.cloudwatch.metrics import Metrics
from keepq.services.cloudwatch.queries import Queries
from keepq.services.fanout.service import Fanout
from keepq.services.sqs.service import Sqs
from keepq.wire import constraints
from keepq.wire.errors import RequestEntityTooLarge, SerializationException
from keepq.wire.query_protocol import Form
from keepq.wire.shapes import Shape

_NAME = "GraniteServiceVersion20100801"
_ERROR_NAMESPACE = "com.amazonaws.cloudwatch"
_BODY_BYTES_MAX = 1024 * 1024
_VALUES_MAX = 60_000
"""A thousand data points, each with many dimensions."""
_GZIP_WINDOW_BITS = 31
_NOTE = (
    "Of CloudWatch, keepq has GetMetricData, GetMetricStatistics, ListMetrics, PutMetricData,"
    " and metric alarms with their tags."
)


class CloudWatch:
    def __init__(self, core: Core, sqs: Sqs, fanout: Fanout) -> None:
        self.alarms = alarms = Alarms(core)
        self.sources = alarms.sources
        metrics = Metrics(core, sqs, fanout.functions)
        evaluator = Evaluator(core, alarms, metrics, fanout)
        self.queries = Queries(metrics, alarms)
        self.custom_metrics = CustomMetrics(core, alarms)
        self.alarm_actions = AlarmActions(core, alarms, evaluator, fanout)
        core.tasks.start("Evaluating alarms", evaluator.run)


def service(cloudwatch: CloudWatch) -> Service:
    queries, alarms = cloudwatch.queries, cloudwatch.alarm_actions
    plain = actions(
        queries.get_data,
        queries.get_statistics,
        queries.list_metrics,
        cloudwatch.custom_metrics.put,
        alarms.put,
        alarms.delete,
        alarms.enable,
        alarms.disable,
        alarms.set_state,
        alarms.describe,
        alarms.describe_for_metric,
        alarms.describe_history,
        alarms.tag,
        alarms.untag,
        alarms.list_tags,
    )
    offered = {name: _constrained(action) for name, action in plain.items()}
    cbor = CborProtocol(offered, _NAME, _ERROR_NAMESPACE, _VALUES_MAX, _NOTE)
    json = JsonProtocol(
        offered,
        target_prefix=_NAME,
        content_type=b"application/x-amz-json-1.0",
        error_namespace=_ERROR_NAMESPACE,
        unknown_action_note=_NOTE,
        values_max=_VALUES_MAX,
    )
    namespace = "http://monitoring.amazonaws.com/doc/2010-08-01/"
    query = QueryProtocol(offered, namespace, unknown_action_note=_NOTE)
    return Service([_Gunzipping(each, offered) for each in (cbor, json, query)])


class _Gunzipping:
    """SDKs compress a large PutMetricData, and no other call."""

    def __init__(self, protocol: WireProtocol, offered: Mapping[str, Action]) -> None:
        self.actions = offered
        self._protocol = protocol

    def speaks(self, request: Request) -> bool:
        return self._protocol.speaks(request)

    def find(self, request: Request) -> Action | None:
        return self.actions["PutMetricData"] if _is_gzip(request) else self._protocol.find(request)

    def parameters(self, request: Request) -> Form:
        return request.url_parameters if _is_gzip(request) else self._protocol.parameters(request)

    async def answer(self, call: Call, action: Action, request_id: str) -> Response:
        request = call.request
        if _is_gzip(request):
            call.request = Request(request.scope, _gunzipped(request.body), request.headers)
        if len(call.request.body) > _BODY_BYTES_MAX:
            raise RequestEntityTooLarge(f"A request may have {_BODY_BYTES_MAX} bytes, unzipped.")
        if self._protocol.find(call.request) is not action:
            raise SerializationException("Only PutMetricData may be compressed.")
        return await self._protocol.answer(call, action, request_id)

    def answer_unknown(self, request: Request) -> Response:
        return self._protocol.answer_unknown(request)

    def encode_error(self, request: Request, error: AwsError, request_id: str) -> Response:
        if isinstance(error, constraints.ValidationException):
            error = ValidationError(error.message)
        return self._protocol.encode_error(request, error, request_id)


def _is_gzip(request: Request) -> bool:
    return request.header(b"content-encoding").lower() == "gzip"


def _gunzipped(body: bytes) -> bytes:
    try:
        return zlib.decompressobj(_GZIP_WINDOW_BITS).decompress(body, _BODY_BYTES_MAX + 1)
    except zlib.error as error:
        raise SerializationException(f"The request is not valid gzip: {error}") from None


def _constrained(action: Action) -> Action:
    @wraps(action.handler)
    async def handle(call: Call, request: Shape) -> Shape | Response | None:
        constraints.check(request)
        return await action.handler(call, request)

    return action._replace(handler=handle)
