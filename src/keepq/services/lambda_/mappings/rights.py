"""The rights to its queues that a mapping takes, of its function and of whoever sets it up."""

from keepq.base.address import Caller, parse_arn
from keepq.services.lambda_.mappings.documents import EventSourceMapping
from keepq.services.sqs.directory import Directory


def check_queue_rights(directory: Directory, caller: Caller, mapping: EventSourceMapping) -> None:
    """Raises `AccessDenied`."""
    if source := parse_arn(mapping.queue_arn, "sqs"):
        for action in ("ReceiveMessage", "DeleteMessage", "GetQueueAttributes"):
            directory.check(caller, source, action)
    if filtered_to := parse_arn(mapping.filtered_to_arn or "", "sqs"):
        directory.check(caller, filtered_to, "SendMessage")
