"""Questions to the directory that are answered from the catalog's copy, which may lag."""

from keepq.model.address import Address, Caller, parse_arn
from keepq.model.errors import AccessDenied
from keepq.queues.directory import Directory, QueueEntry


def queue_at(directory: Directory, arn: str | None) -> QueueEntry | None:
    address = parse_arn(arn, "sqs") if arn else None
    return directory.get(address) if address else None


def dead_letter_queue_of(directory: Directory, queue: QueueEntry) -> QueueEntry | None:
    redrive = queue.value.settings.redrive
    return queue_at(directory, redrive.target_arn) if redrive else None


def permits(directory: Directory, caller: Caller, address: Address, *actions: str) -> bool:
    try:
        for action in actions:
            directory.check(caller, address, action)
    except AccessDenied:
        return False
    return True
