"""A queue that a command sends to, with the rules that its messages must meet."""

from collections.abc import Sequence
from typing import Any

import msgspec

from keepq.base.limits import Limits
from keepq.base.messages import OutgoingMessage
from keepq.cli.client import Client
from keepq.services.sqs.documents import QueueSettings
from keepq.services.sqs.message_rules import check_outgoing


class Destination:
    def __init__(self, client: Client, queue: str) -> None:
        rules = client.call("GET", "queues", queue, "send-rules")
        self._client = client
        self._arn = rules["QueueArn"]
        self.name: str = rules["Name"]
        self.settings = QueueSettings(
            fifo=rules["Fifo"],
            content_based_deduplication=rules["ContentBasedDeduplication"],
            max_message_bytes=rules["MaximumMessageSize"],
        )

    def check(self, draft: OutgoingMessage) -> None:
        """Raises the `AwsError` that the server would."""
        check_outgoing(draft, self.settings, Limits())

    def send(self, drafts: Sequence[OutgoingMessage]) -> list[Any]:
        """In order, and in one transaction."""
        request = {"Messages": msgspec.to_builtins([_on_the_wire(each) for each in drafts])}
        return list(
            self._client.call("POST", "queues", self._arn, "messages", body=request)["Sent"]
        )


def _on_the_wire(draft: OutgoingMessage) -> dict[str, object]:
    attributes = {
        name: {
            "DataType": each.data_type,
            "StringValue": each.string_value,
            "BinaryValue": each.binary_value,
        }
        for name, each in draft.attributes.items()
    }
    return {
        "Body": draft.body,
        "MessageAttributes": attributes,
        "MessageGroupId": draft.group_id,
        "MessageDeduplicationId": draft.deduplication_id,
        "DelaySeconds": draft.delay_s,
        "TraceHeader": draft.trace_header,
    }
