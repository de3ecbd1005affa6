"""A bus, its rules and their queues, through boto3."""

import json
from contextlib import contextmanager

import pytest
from botocore.exceptions import ClientError

from tests.support.accounts import arn

SHOP = {"source": ["shop"]}


def entry(detail=None, **members):
    text = detail if isinstance(detail, str) else json.dumps(detail or {})
    return {"Source": "shop", "DetailType": "placed", "Detail": text, **members}


@contextmanager
def fails(code, text=""):
    with pytest.raises(ClientError) as caught:
        yield
    error = caught.value.response["Error"]
    assert error["Code"] == code
    assert text in error["Message"]


class Rig:
    def __init__(self, server):
        self.server = server
        self.events = server.client("events")
        self.sqs = server.client("sqs")

    def queue(self, name, **attributes):
        self.sqs.create_queue(QueueName=name, Attributes=attributes)
        return arn(name)

    def route(self, name, pattern=SHOP, **target):
        """A rule on the default bus with one target, by default a queue of the rule's name."""
        rule_arn = self.events.put_rule(Name=name, EventPattern=json.dumps(pattern))["RuleArn"]
        target = {"Id": "t", "Arn": target.get("Arn") or self.queue(name), **target}
        self.events.put_targets(Rule=name, Targets=[target])
        return rule_arn

    def put(self, detail=None, **members):
        [result] = self.events.put_events(Entries=[entry(detail, **members)])["Entries"]
        return result

    def take(self, queue):
        return self.sqs.receive_message(
            QueueUrl=queue,
            MaxNumberOfMessages=10,
            MessageAttributeNames=["All"],
            MessageSystemAttributeNames=["All"],
        ).get("Messages", [])

    def bodies(self, queue):
        return [message["Body"] for message in self.take(queue)]
