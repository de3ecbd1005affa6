"""Holds every registered service to botocore's model of it, so that no action can be missed."""

import asyncio
import json
from contextlib import closing
from functools import cache
from http.client import HTTPConnection
from inspect import get_annotations
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints
from urllib.parse import urlencode

import botocore.session
import msgspec
import pytest
from botocore.serialize import create_serializer

from keepq.http.messages import Response
from keepq.services.registry import TABLE
from keepq.wire.shapes import Shape, members
from tests.services.iam.support import ACCOUNT, make_role, trusting
from tests.support.accounts import HOME, allow, arn, policy
from tests.support.functions import create
from tests.support.http import Reply

NAMES = {row.signing_name: attribute for attribute, row in TABLE.items() if attribute != "s3"}
"""S3 reads headers and streams, and has no typed shapes."""
MODEL_NAMES = {"monitoring": "cloudwatch"}
"""Where botocore does not go by the name in a signature."""
OWN_ROUTES = {"GET /2015-03-31/code/{Key}", "GET /2018-10-31/code/{Key}"}
"""On AWS, the link to a function's code leads to S3."""
UNCHECKED = (None, NoneType, Any, object, dict[str, object], dict[str, Any], Response)
"""What is absent, passed on as it is, or read only to be refused."""
TYPES = {
    "structure": (Shape,),
    "list": (list,),
    "map": (dict,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "long": (int,),
    "float": (float,),
    "double": (float,),
    "timestamp": (float, int, str),
    "blob": (bytes, str),
}
PLAUSIBLE = {
    **dict.fromkeys(("QueueUrl", "QueueName", "Name", "Rule"), "jobs"),
    **dict.fromkeys(("SourceArn", "Endpoint", "Arn", "EventSourceArn"), arn("jobs")),
    **dict.fromkeys(("TopicArn", "ResourceArn"), f"arn:aws:sns:us-east-1:{HOME}:jobs"),
    "ResourceARN": f"arn:aws:events:us-east-1:{HOME}:rule/jobs",
    "DataType": "String",
    "Protocol": "sqs",
    "EventBusName": "default",
    "EventPattern": '{"a": [1]}',
    "Detail": "{}",
    "ScheduleExpression": "rate(1 day)",
    "GroupName": "default",
    **dict.fromkeys(("FunctionName", "RoleName"), "jobs"),
    "RoleArn": f"arn:aws:iam::{HOME}:role/jobs",
    "PolicyArn": f"arn:aws:iam::{HOME}:policy/jobs",
    "PolicyDocument": policy(allow()),
    "AssumeRolePolicyDocument": trusting(ACCOUNT),
}
MAP_KEY = "AWSTraceHeader"
ODD_TEXTS = ["", "\ud800", "\x00<é\r\n", "x" * 5000]
ODD_VALUES = [*ODD_TEXTS, None, -1, 2**31 - 1, 2**64, [], {}]


@pytest.fixture
def server(start_server):
    return start_server(allow_code_upload=True)


@cache
def model_of(name):
    return botocore.session.get_session().get_service_model(MODEL_NAMES.get(name, name))


def offered(server, name):
    """Each action of the service, by its operation in the model."""
    row = TABLE[NAMES[name]]

    async def load():
        return server._run.server.services.load_api(NAMES[name])

    service = asyncio.run_coroutine_threadsafe(load(), server._run.loop).result()
    model = model_of(name)
    assert row.target_prefix in (None, model.metadata.get("targetPrefix"))
    assert row.query_version in (None, model.api_version)
    operations = {each: model.operation_model(each) for each in model.operation_names}
    by_route = {
        f"{each.http['method']} {each.http['requestUri'].removesuffix('/')}": each
        for each in operations.values()
    }
    found = {}
    for protocol in service.protocols:
        for key, action in protocol.actions.items():
            if key not in OWN_ROUTES:
                found[operations.get(key) or by_route[key]] = action
    return found


def pairs(ours, theirs):
    """Each type within an annotation, with the shape that the model has in its place."""
    origin, arguments = get_origin(ours), get_args(ours)
    if origin in (Annotated, Union, UnionType):
        for each in arguments[:1] if origin is Annotated else arguments:
            yield from pairs(each, theirs)
    elif origin is list and theirs.type_name == "list":
        yield from pairs(arguments[0], theirs.member)
    elif origin is dict and theirs.type_name == "map":
        yield from pairs(arguments[1], theirs.value)
    elif ours not in UNCHECKED and theirs is not None:
        yield ours, theirs
        for name, field in fields_of(ours).items():
            if name in getattr(theirs, "members", ()):
                yield from pairs(field.type, theirs.members[name])


def fields_of(ours):
    is_shape = isinstance(ours, type) and issubclass(ours, Shape)
    return {each.encode_name: each for each in msgspec.structs.fields(ours)} if is_shape else {}


@pytest.mark.parametrize("name", NAMES)
def test_the_shapes_agree_with_the_model(server, name):
    """A shape may leave out optional members. One that is shared may have those of each use."""
    faults, known, unknown = [], set(), set()
    for operation, action in offered(server, name).items():
        inputs = list(pairs(action.shape, operation.input_shape))
        replies = pairs(get_type_hints(action.handler)["return"], operation.output_shape)
        for ours, theirs in (*inputs, *replies):
            if not issubclass(get_origin(ours) or ours, TYPES[theirs.type_name]):
                faults.append(f"{operation.name}: {ours} is not a {theirs.type_name}")
            if theirs.type_name != "structure":
                continue
            fields, required = fields_of(ours), set(theirs.required_members)
            for key, field in fields.items():
                owner = next(each for each in ours.__mro__ if field.name in get_annotations(each))
                (known if key in theirs.members else unknown).add(f"{owner.__name__}.{key}")
            faults += [f"{ours} lacks {each}" for each in required - fields.keys()]
            if (ours, theirs) in inputs:
                demanded = {key for key, field in fields.items() if field.required}
                faults += [f"{ours} must not demand {each}" for each in demanded - required]
    faults += [f"{each} is not in the model" for each in unknown - known]
    assert not faults, "\n".join(faults)


def plausible(shape, ours, name=""):
    """With the members that keepq reads: it never looks at the others."""
    match shape.type_name:
        case "structure":
            return {
                each.name: plausible(shape.members[each.name], each.value_type, each.name)
                for each in (members(ours) if fields_of(ours) else ())
                if each.name in shape.members and each.value_type not in UNCHECKED
            }
        case "list":
            return [plausible(shape.member, ours)]
        case "map":
            return {MAP_KEY: plausible(shape.value, ours)}
        case "integer" | "long" | "double" | "timestamp":
            return 0 if name.endswith("Seconds") else 1
        case "boolean":
            return False
        case "string" | "blob":
            return PLAUSIBLE.get(name) or shape.metadata.get("enum", ["YWJj"])[0]
    return None


def spoiled(value):
    """Copies of the value, in each of which one part is odd."""
    yield from ODD_VALUES
    if isinstance(value, list):
        yield from ([item] for item in spoiled(value[0]))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from (value | {key: each} for each in spoiled(item))
        if MAP_KEY in value:
            yield from ({text: value[MAP_KEY]} for text in ODD_TEXTS)


def send(connection, operation, parameters):
    """As an SDK would if it checked nothing. None if the protocol has no form for them."""
    protocol = operation.service_model.resolved_protocol
    serialize = create_serializer(protocol, include_validation=False).serialize_to_request
    try:
        call = serialize({} if protocol == "json" else parameters, operation)
        path = f"{call['url_path']}?{urlencode(call['query_string'] or {}, doseq=True)}"
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
        return None
    body = json.dumps(parameters) if protocol == "json" else call["body"]
    if isinstance(body, dict):
        body = urlencode(body, errors="surrogatepass")
    if path.startswith("/tags/"):  # Many services have this path, so the signature's scope decides.
        scope = f"key/20260101/us-east-1/{operation.service_model.signing_name}/aws4_request"
        call["headers"]["Authorization"] = f"AWS4-HMAC-SHA256 Credential={scope}"
    connection.request(call["method"], path, body, call["headers"])
    return Reply(connection.getresponse())


@pytest.mark.parametrize("name", NAMES)
def test_no_odd_value_in_any_member_of_any_action_is_a_server_error(server, name, cleanup):
    server.client("sqs").create_queue(QueueName="jobs")
    server.client("sns").create_topic(Name="jobs")
    server.client("events").put_rule(Name="jobs", EventPattern=PLAUSIBLE["EventPattern"])
    if name in ("iam", "sts"):
        make_role(server.client("iam"), "jobs", ACCOUNT)
        server.client("iam").create_policy(PolicyName="jobs", PolicyDocument=policy(allow()))
    functions = server.client("lambda")
    create(functions, "jobs")
    functions.put_function_concurrency(FunctionName="jobs", ReservedConcurrentExecutions=0)
    actions = offered(server, name)
    connection = cleanup.enter_context(
        closing(HTTPConnection("127.0.0.1", server.port, timeout=10))
    )
    # The others need what these delete.
    for operation in sorted(actions, key=lambda each: each.name.startswith("Delete")):
        whole = plausible(operation.input_shape, actions[operation].shape)
        assert send(connection, operation, whole), f"{operation.name} is never called"
        for parameters in (whole, *spoiled(whole)):
            if reply := send(connection, operation, parameters):
                context = f"{operation.name} {json.dumps(parameters)[:500]}: {reply.body}"
                assert reply.status < 500, context
                assert b"UnknownOperation" not in reply.body, context
