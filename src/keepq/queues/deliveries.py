"""Turns a stored message into what its receiver sees."""

from keepq.model.messages import Content, Delivery
from keepq.queues.directory import QueueEntry
from keepq.queues.handles import Handles
from keepq.queues.outgoing import sequence_number
from keepq.store.records import StoredMessage


def delivery_of(
    queue: QueueEntry, message: StoredMessage, content: Content, handles: Handles
) -> Delivery:
    receipt = message.receipt
    return Delivery(
        message_id=receipt.message_id,
        receipt_handle=handles.write(queue.id, receipt),
        content=content,
        sent_at_ms=message.sent_at_ms,
        first_received_at_ms=message.first_received_at_ms or 0,
        receive_count=message.receive_count,
        group_id=message.group_id,
        deduplication_id=message.deduplication_id,
        sequence_number=sequence_number(receipt.sequence, queue.value.settings),
        dead_letter_source_arn=message.dead_letter_source_arn,
    )
