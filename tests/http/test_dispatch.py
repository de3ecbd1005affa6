"""Which service a request goes to, with a table of services that keepq does not have."""

import re
from unittest.mock import Mock

import pytest

from keepq.http.authenticator import Authenticator
from keepq.http.dispatch import Dispatcher
from keepq.http.messages import Request, Response
from keepq.http.rest import RestJsonProtocol, Route
from keepq.http.rpc import JsonProtocol, QueryProtocol
from keepq.http.service import Action, Registration, Service
from keepq.http.settings import HttpSettings
from keepq.telemetry.counters import Requests
from keepq.telemetry.logs import RequestScope
from keepq.wire.shapes import Shape

ROWS = [
    Registration("queues", None, target_prefix="Queues", query_version="2012"),
    Registration("users", None, query_version="2010"),
    Registration("logs", None, target_prefix="Logs"),
    Registration("schedules", None, path_pattern="/schedules"),
    Registration("buckets", None),
]


class Nothing(Shape):
    pass


def service_of(row):
    async def handler(call, request: Nothing):
        return Response(200, b"text/plain", row.name.encode())

    actions = {name: Action(name, Nothing, handler) for name in ("Tag", row.name.title())}
    protocols = []
    if row.target_prefix:
        protocols.append(JsonProtocol(actions, target_prefix=row.target_prefix, content_type=b""))
    if row.query_version:
        protocols.append(QueryProtocol(actions, xml_namespace=row.name))
    return Service(protocols or [RestJsonProtocol([Route("POST", "/{Name}", handler)])])


async def answer(*, path="/", body="", target=None, scope=None):
    """The reply's body, and the services that were loaded for it."""
    loaded = []

    def loader(row):
        return lambda: loaded.append(row.name) or service_of(row)

    settings = HttpSettings()
    table = [row._replace(load=loader(row)) for row in ROWS]
    authenticator = Authenticator(settings, Mock(required=False))
    headers = [(b"x-amz-target", target.encode())] if target else []
    if scope:
        credential = f"AWS4-HMAC-SHA256 Credential=key/20260101/us-east-1/{scope}/aws4_request"
        headers.append((b"authorization", credential.encode()))
    head = {"method": "POST", "path": path, "raw_path": path.encode(), "query_string": b""}
    request = Request(head | {"headers": headers, "scheme": "http", "server": None}, body.encode())
    dispatcher = Dispatcher(settings, authenticator, table, Requests())
    return (await dispatcher.answer(request, RequestScope())).body.decode(), loaded


@pytest.mark.parametrize(
    ("service", "sent"),
    [
        ("users", {"scope": "users", "body": "Action=Tag&Version=2012"}),
        ("users", {"body": "Action=Tag&Version=2010"}),
        ("queues", {"body": "Action=Tag"}),
        ("logs", {"target": "Logs.Tag"}),
        ("schedules", {"path": "/schedules"}),
        ("buckets", {"scope": "buckets", "path": "/schedules"}),
    ],
)
async def test_a_request_reaches_and_loads_only_its_own_service(service, sent):
    assert await answer(**sent) == (service, [service])


@pytest.mark.parametrize(
    ("expected", "sent"),
    [
        ("^users$", {"body": "Action=Users"}),
        ("^users$", {"scope": "queues", "body": "Action=Users"}),
        ("^logs$", {"scope": "queues", "target": "Logs.Tag"}),
        ("^schedules$", {"scope": "queues", "path": "/schedules", "body": '{"a": "100%"}'}),
        ('xmlns="users"><Error>', {"scope": "users", "body": "Action=Other"}),
        ("UnknownOperationException", {"target": "Other.Tag"}),
        ('{"message":"Not found."}', {"path": "/schedules/a/b"}),
        ('{"message":"The request is not valid JSON', {"path": "/schedules", "body": "{"}),
    ],
)
async def test_a_request_that_is_less_clear_goes_to_the_likeliest_service(expected, sent):
    body, _ = await answer(**sent)
    assert re.search(expected, body)
