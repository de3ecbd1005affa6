"""Buses, rules, targets and tags, as boto3 and Terraform manage them."""

import json

import pytest
from botocore.config import Config

from tests.services.events.support import SHOP, Rig, fails
from tests.support.accounts import arn

PREFIX = "arn:aws:events:us-east-1:000000000000"
PATTERN = json.dumps(SHOP)


@pytest.fixture
def events(server):
    return Rig(server).events


def test_a_bus_is_made_changed_tagged_and_deleted(events):
    assert [bus["Name"] for bus in events.list_event_buses()["EventBuses"]] == ["default"]
    tags = [{"Key": "a", "Value": "1"}]
    bus = events.create_event_bus(Name="shop", Description="old", Tags=tags)["EventBusArn"]
    assert bus == f"{PREFIX}:event-bus/shop"
    for name in ("shop", "default"):
        with fails("ResourceAlreadyExistsException", f"Event bus {name} already exists."):
            events.create_event_bus(Name=name)

    settings = {"Description": "new", "LogConfig": {"Level": "OFF"}}
    events.update_event_bus(Name="shop", **settings)
    assert events.describe_event_bus(Name=bus).items() >= settings.items()
    events.tag_resource(ResourceARN=bus, Tags=[{"Key": "b", "Value": ""}])
    events.untag_resource(ResourceARN=bus, TagKeys=["a"])
    assert events.list_tags_for_resource(ResourceARN=bus)["Tags"] == [{"Key": "b", "Value": ""}]

    events.put_rule(Name="r", EventBusName="shop", EventPattern=PATTERN)
    with fails("ValidationException", "since it has rules"):
        events.delete_event_bus(Name="shop")
    for _ in range(2):
        events.delete_rule(Name="r", EventBusName="shop")
    for _ in range(2):
        events.delete_event_bus(Name="shop")
    with fails("ResourceNotFoundException", "Event bus shop does not exist."):
        events.describe_event_bus(Name="shop")
    with fails("ValidationException", "Cannot delete event bus default."):
        events.delete_event_bus(Name="default")


def test_a_replaced_rule_keeps_its_tags_and_every_field_of_its_targets(events):
    tags = [{"Key": "a", "Value": "1"}]
    rule = events.put_rule(Name="r", EventPattern=PATTERN, Description="d", Tags=tags)["RuleArn"]
    target = {
        "Id": "t",
        "Arn": arn("q.fifo"),
        "RoleArn": "arn:aws:iam::000000000000:role/r",
        "InputTransformer": {"InputPathsMap": {"a": "$.id"}, "InputTemplate": '"<a>"'},
        "SqsParameters": {"MessageGroupId": "g"},
        "DeadLetterConfig": {"Arn": arn("dead")},
        "RetryPolicy": {"MaximumRetryAttempts": 0, "MaximumEventAgeInSeconds": 60},
    }
    assert events.put_targets(Rule="r", Targets=[target])["FailedEntries"] == []
    events.put_rule(Name="r", EventPattern=PATTERN, State="DISABLED")

    described = events.describe_rule(Name="r")
    del described["ResponseMetadata"]
    assert described == {
        "Name": "r",
        "Arn": f"{PREFIX}:rule/r",
        "EventPattern": PATTERN,
        "State": "DISABLED",
        "EventBusName": "default",
        "CreatedBy": "000000000000",
    }
    assert events.list_tags_for_resource(ResourceARN=rule)["Tags"] == tags
    assert events.list_targets_by_rule(Rule="r")["Targets"] == [target]
    assert events.list_rule_names_by_target(TargetArn=arn("q.fifo"))["RuleNames"] == ["r"]
    with fails("ValidationException", "Rule can't be deleted since it has targets."):
        events.delete_rule(Name="r")
    events.remove_targets(Rule="r", Ids=["t"])
    events.delete_rule(Name="r")
    with fails("ResourceNotFoundException", "Rule r does not exist on EventBus default."):
        events.list_targets_by_rule(Rule="r")


def test_lists_come_in_pages(events):
    for name in ("a3", "a1", "b", "a2"):
        events.put_rule(Name=name, EventPattern=PATTERN)
    paging = {"NamePrefix": "a", "PaginationConfig": {"PageSize": 2}}
    pages = events.get_paginator("list_rules").paginate(**paging)
    assert [[rule["Name"] for rule in page["Rules"]] for page in pages] == [["a1", "a2"], ["a3"]]
    with fails("InvalidToken"):
        events.list_rules(NextToken="?")


def test_what_is_wrong_or_unsupported_is_refused_with_its_cause(server):
    events = server.client("events", config=Config(parameter_validation=False))
    for pattern, reason in {
        "{}": "Empty objects are not allowed",
        "[]": "Filter is not an object",
        '{"a": 1}': '"a" must be an object or an array',
        '{"a": [{"wildcard": "**"}]}': "Consecutive wildcard characters",
    }.items():
        with fails("InvalidEventPatternException", f"Event pattern is not valid. Reason: {reason}"):
            events.put_rule(Name="r", EventPattern=pattern)
    with fails("UnknownOperationException", "endpoint. Of EventBridge, keepq has buses"):
        events.list_archives()
    with fails("ValidationException", "at 'name' failed to satisfy constraint"):
        events.put_rule(Name="a b", EventPattern=PATTERN)
    with fails("ValidationException", "Value null at 'name'"):
        events.put_rule(EventPattern=PATTERN)
    with fails("ValidationException", "at 'entries' failed to satisfy constraint"):
        events.put_events(Entries=[])
    for policy in ("{", '{"Statement": 1}'):
        with fails("ValidationException", "The policy is not valid"):
            events.put_permission(Policy=policy)

    def template(text):
        return {"InputTransformer": {"InputPathsMap": {"a": "$.id"}, "InputTemplate": text}}

    events.put_rule(Name="r", EventPattern=PATTERN)
    for members, reason in [
        ({"Arn": "arn:aws:kinesis:us-east-1:000000000000:stream/s"}, "only queues, functions"),
        ({"Arn": "arn:aws:sns:us-east-1:000000000000:t.fifo"}, "A FIFO topic cannot"),
        ({"Arn": "arn:aws:events:us-east-1:000000000000:event-bus/default"}, "not be the same"),
        ({"Arn": "arn:aws:events:us-east-1:000000000000:event-bus/b", "Input": "1"}, "Modifying"),
        ({"KinesisParameters": {"PartitionKeyPath": "$.id"}}, "only queues, functions"),
        ({"Arn": "q"}, "Provided Arn is not in correct format."),
        ({"Arn": arn("q.fifo")}, "SqsParameters must be specified for target: t."),
        ({"DeadLetterConfig": {"Arn": arn("d.fifo")}}, "standard queue"),
        ({"Input": "{}", "InputPath": "$"}, "Only one of Input, InputPath, or InputTransformer"),
        ({"Input": "words"}, "JSON syntax error"),
        ({"InputPath": "$..a"}, "InputPath for target t is invalid."),
        (template('"<b>"'), "InputTemplate for target t contains invalid placeholder b."),
        (template('"\\u00<a>"'), "Invalid InputTemplate"),
        (template("{<a>: 1}"), "Invalid InputTemplate"),
    ]:
        with fails("ValidationException", reason):
            events.put_targets(Rule="r", Targets=[{"Id": "t", "Arn": arn("q"), **members}])
    with fails("LimitExceededException"):
        events.put_targets(Rule="r", Targets=[{"Id": id, "Arn": arn("q")} for id in "abcdef"])
    assert events.list_targets_by_rule(Rule="r")["Targets"] == []


def test_a_pattern_can_be_tried_on_an_event(events):
    event = dict.fromkeys(("id", "account", "time", "region", "detail-type"), "x")
    for source, result in (("shop", True), ("bank", False)):
        text = json.dumps(event | {"source": source})
        assert events.test_event_pattern(EventPattern=PATTERN, Event=text)["Result"] is result
    with fails("ValidationException", "Parameter Event is not valid."):
        events.test_event_pattern(EventPattern=PATTERN, Event=json.dumps(event))
    with fails("ValidationException", "longer than 1048576"):
        events.test_event_pattern(EventPattern=PATTERN, Event="[" * 1_048_577)
