"""EventBridge's rows in the table of every route."""

import json

from tests.support.accounts import HOME, arn, request

BUS_ARN = f"arn:aws:events:us-east-1:{HOME}:event-bus/private"
PATTERN = '{"source": ["private"]}'
EVENT = json.dumps(dict.fromkeys(("id", "account", "source", "time", "region", "detail-type"), ""))
BUS = {"EventBusName": BUS_ARN}
NAME = {"Name": "private", **BUS}
RULE = {"Rule": "private", **BUS}
TAGGED = {"ResourceARN": BUS_ARN}

# With a status, the action takes only a name, so another account asks about its own bus.
_ROWS = {
    "CreateEventBus": ({"Name": "new"}, 200),
    "ListEventBuses": ({}, 200),
    "DescribeEventBus": ({"Name": BUS_ARN},),
    "UpdateEventBus": ({"Description": "new"}, 200),
    "PutPermission": ({"StatementId": "a", "Action": "events:PutEvents", "Principal": HOME}, 200),
    "RemovePermission": ({"StatementId": "a"}, 200),
    "TagResource": (TAGGED | {"Tags": [{"Key": "a", "Value": "b"}]},),
    "ListTagsForResource": (TAGGED,),
    "UntagResource": (TAGGED | {"TagKeys": ["a"]},),
    "PutRule": (NAME | {"EventPattern": PATTERN},),
    "DescribeRule": (NAME,),
    "DisableRule": (NAME,),
    "EnableRule": (NAME,),
    "ListRules": (BUS,),
    "PutTargets": (RULE | {"Targets": [{"Id": "a", "Arn": arn("private")}]},),
    "ListTargetsByRule": (RULE,),
    "ListRuleNamesByTarget": (BUS | {"TargetArn": arn("private")},),
    "PutEvents": ({"Entries": [BUS | {"Source": "a", "DetailType": "a", "Detail": "{}"}]},),
    "TestEventPattern": ({"EventPattern": PATTERN, "Event": EVENT}, 200),
    "RemoveTargets": (RULE | {"Ids": ["a"]},),
    "DeleteRule": (NAME,),
    "DeleteEventBus": ({"Name": "private"}, 200),
}
EVENTS_ROWS = {f"events:{name}": (f"events:{name}", *row) for name, row in _ROWS.items()}


def events_caller(server):
    server.client("events").create_event_bus(Name="private")

    def call(name, members, key):
        headers = {
            "Content-Type": "application/x-amz-json-1.1",
            "X-Amz-Target": name.replace("events:", "AWSEvents."),
        }
        return request(server, key, "events", "POST", "/", json.dumps(members).encode(), headers)

    return call
