"""Walks botocore's model of SQS, so that no action or member can be missed."""

import json

import pytest

from tests.support.http import ACCOUNT, call_json

ARN = f"arn:aws:sqs:us-east-1:{ACCOUNT}:jobs"
PLAUSIBLE = {"QueueUrl": "jobs", "QueueName": "jobs", "SourceArn": ARN, "DataType": "String"}
ODD_TEXTS = ["", "\ud800", "\x00<é\r\n", "x" * 5000]
ODD_VALUES = [*ODD_TEXTS, None, -1, 2**31 - 1, 2**64, [], {}]


def plausible(shape, name=""):
    match shape.type_name:
        case "structure":
            return {name: plausible(member, name) for name, member in shape.members.items()}
        case "list":
            return [plausible(shape.member)]
        case "map":
            return {"AWSTraceHeader": plausible(shape.value)}
        case "integer":
            return 0 if name.endswith("Seconds") else 1
    return PLAUSIBLE.get(name, "YWJj")


def spoiled(value):
    """Copies of the value, in each of which one part is odd."""
    yield from ODD_VALUES
    if isinstance(value, list):
        yield from ([item] for item in spoiled(value[0]))
    elif isinstance(value, dict):
        for key, item in value.items():
            if not key.endswith("ListValues"):
                yield from (value | {key: each} for each in spoiled(item))
        yield from (value | {text: item} for text in ODD_TEXTS)


@pytest.mark.usefixtures("queue")
def test_no_odd_value_in_any_member_of_any_action_is_a_server_error(server, sqs):
    model = sqs.meta.service_model
    # The others need the queue.
    for action in sorted(model.operation_names, key=lambda name: name == "DeleteQueue"):
        for body in spoiled(plausible(model.operation_model(action).input_shape)):
            reply = call_json(server, action, body)
            context = f"{action} {json.dumps(body)[:500]}: {reply.body}"
            assert reply.status in (200, 400, 404), context
            assert "UnknownOperation" not in reply.json.get("__type", ""), context
