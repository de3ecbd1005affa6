"""What is kept of a discarded copy for a topic or bus, and how that becomes a copy again."""

import msgspec
from msgspec.structs import replace

from keepq.base.messages import Content, MessageAttribute, OutgoingMessage
from keepq.services.fanout.routes import Copy, EventFields, Route, to_json
from keepq.services.sqs.drops import source_arn
from keepq.store.records import DocumentKey

_SUBJECT = "Subject"
_EVENT = "EventFields"


def kept_message(copy: Copy, target_kind: str) -> OutgoingMessage:
    """What the target would have got besides the body goes into an attribute."""
    added = {}
    if target_kind == "topic" and copy.subject:
        added[_SUBJECT] = MessageAttribute("String", copy.subject)
    elif target_kind == "bus" and copy.event:
        added[_EVENT] = MessageAttribute("String", to_json(copy.event))
    return replace(copy.message, attributes={**copy.message.attributes, **added})


def copy_again(source: DocumentKey, target_arn: str, kept: Content) -> Copy:
    """It is granted, since only an admin key may redrive what was meant for no queue."""
    route = Route(
        name="redrive",
        description="a redrive",
        source_arn=source_arn(source),
        source_account=source.address.account,
        target_arn=target_arn,
        granted=True,
    )
    attributes = dict(kept.attributes)
    subject, event = (attributes.pop(name, None) for name in (_SUBJECT, _EVENT))
    return Copy(
        route,
        OutgoingMessage(kept.body, attributes, trace_header=kept.trace_header),
        subject=subject.string_value if subject else None,
        event=msgspec.json.decode(event.string_value or "", type=EventFields) if event else None,
    )
