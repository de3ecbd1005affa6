"""Turns a checked draft into the message that a queue stores."""

from keepq.base.ids import new_id
from keepq.base.messages import Content, OutgoingMessage
from keepq.services.sqs.documents import QueueSettings
from keepq.services.sqs.payloads import Payloads
from keepq.store.records import NewMessage

_SEQUENCE_NUMBER_BASE = 10**19
"""Gives AWS's 20 digits, so that sequence numbers also sort as text."""


def new_message(
    draft: OutgoingMessage,
    settings: QueueSettings,
    sender_id: str,
    payloads: Payloads,
    key_id: int,
    body_md5: str | None = None,
) -> NewMessage:
    message_id = new_id()
    content = Content(draft.body, draft.attributes, sender_id, draft.trace_header, body_md5)
    delay_s = settings.delay_s if draft.delay_s is None else draft.delay_s
    return NewMessage(
        message_id=message_id,
        payload=payloads.seal(key_id, message_id, content),
        delay_ms=0 if settings.fifo else delay_s * 1000,
        group_id=draft.group_id,
        deduplication_id=draft.deduplication_id,
        deduplication_key=draft.deduplication_id,
        deduplicate_in_group=settings.deduplication_scope == "messageGroup",
    )


def fifo_sequence_number(sequence: int) -> str:
    return str(_SEQUENCE_NUMBER_BASE + sequence)
