"""Turns stored messages into what their receiver sees."""

from collections.abc import Sequence

from keepq.base.messages import Delivery
from keepq.services.sqs.directory import QueueEntry
from keepq.services.sqs.opener import Opened
from keepq.services.sqs.outgoing import fifo_sequence_number
from keepq.services.sqs.receipt_handles import Handles


def deliveries_of(queue: QueueEntry, opened: Sequence[Opened], secret: bytes) -> list[Delivery]:
    handles, fifo = Handles(secret, queue.id), queue.value.settings.fifo
    return [
        Delivery(
            message.receipt.message_id,
            handles.write(message.receipt),
            content,
            message.sent_at_ms,
            message.first_received_at_ms or 0,
            message.receive_count,
            message.group_id,
            message.deduplication_id,
            fifo_sequence_number(message.receipt.sequence) if fifo else None,
            message.dead_letter_source_arn,
        )
        for message, content in opened
    ]
