"""A server's queues, topics and rules, in few words."""

import json

from tests.support.accounts import arn
from tests.support.sqs import create


class Site:
    def __init__(self, server):
        self.server = server
        self.sqs, self.sns, self.events = map(server.client, ("sqs", "sns", "events"))

    def queue(self, name, **attributes):
        create(self.sqs, name, **attributes)
        return name

    def topic(self, name, *queues, **attributes):
        fifo = {"FifoTopic": "true"} if name.endswith(".fifo") else {}
        topic = self.sns.create_topic(Name=name, Attributes=fifo)["TopicArn"]
        for queue in queues:
            self.subscribe(topic, queue, **attributes)
        return topic

    def subscribe(self, topic, queue, dead_letter=None, **attributes):
        attributes.setdefault("RawMessageDelivery", "true")
        if dead_letter:
            attributes["RedrivePolicy"] = json.dumps({"deadLetterTargetArn": arn(dead_letter)})
        return self.sns.subscribe(
            TopicArn=topic, Protocol="sqs", Endpoint=arn(queue), Attributes=attributes
        )["SubscriptionArn"]

    def rule(self, name, *queues, bus="default", source="shop", dead_letter=None):
        pattern = json.dumps({"source": [source]})
        rule = self.events.put_rule(Name=name, EventBusName=bus, EventPattern=pattern)["RuleArn"]
        extra = {"DeadLetterConfig": {"Arn": arn(dead_letter)}} if dead_letter else {}
        targets = [{"Id": queue, "Arn": arn(queue), **extra} for queue in queues]
        self.events.put_targets(Rule=name, EventBusName=bus, Targets=targets)
        return rule

    def put(self, *buses):
        entry = {"Source": "shop", "DetailType": "Placed", "Detail": "{}"}
        entries = [entry | {"EventBusName": bus} for bus in buses or ["default"]]
        assert self.events.put_events(Entries=entries)["FailedEntryCount"] == 0

    def set_policy(self, queue, source_arn, effect="Allow"):
        statement = {
            "Effect": effect,
            "Principal": {"Service": f"{source_arn.split(':')[2]}.amazonaws.com"},
            "Action": "sqs:SendMessage",
            "Resource": arn(queue),
            "Condition": {"ArnEquals": {"aws:SourceArn": source_arn}},
        }
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        self.sqs.set_queue_attributes(QueueUrl=queue, Attributes={"Policy": policy})

    def drain(self, queue, **options):
        options |= {"MaxNumberOfMessages": 10, "MessageAttributeNames": ["All"]}
        found = []
        while messages := self.sqs.receive_message(QueueUrl=queue, **options).get("Messages"):
            found += messages
            options.pop("WaitTimeSeconds", None)
            entries = [
                {"Id": str(number), "ReceiptHandle": each["ReceiptHandle"]}
                for number, each in enumerate(messages)
            ]
            self.sqs.delete_message_batch(QueueUrl=queue, Entries=entries)
        return found

    def bodies(self, queue, **options):
        return [each["Body"] for each in self.drain(queue, **options)]
