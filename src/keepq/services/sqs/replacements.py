"""Makes the message that takes another's place when it is redriven."""

import uuid

from keepq.base.messages import Content
from keepq.services.sqs.directory import QueueEntry, storage_of
from keepq.services.sqs.payloads import Payloads
from keepq.store.records import Move, NewMessage, StoredMessage


async def redriven(
    payloads: Payloads, message: StoredMessage, content: Content | None, target: QueueEntry
) -> Move:
    """As on AWS, it arrives as a new message, with a new id and no receives.

    Raises `KmsDisabled` if the target's key is disabled.
    """
    if content is None:
        # A damaged message goes unchanged, so that it neither stops the work nor is lost.
        message_id, payload = message.receipt.message_id, message.payload
    else:
        message_id = str(uuid.uuid4())
        payload = payloads.seal(await payloads.key_for(target), message_id, content)
    settings = target.value.settings
    replacement = NewMessage(
        message_id=message_id,
        payload=payload,
        delay_ms=0 if settings.fifo else settings.delay_s * 1000,
        group_id=message.group_id,
        deduplication_id=message.deduplication_id,
    )
    return Move(message.receipt, storage_of(target), replacement)
