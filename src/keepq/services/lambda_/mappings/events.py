"""Lambda's event for a batch of messages, and the filters that look at its records."""

from collections.abc import Sequence
from typing import Any

import msgspec

from keepq.base.address import Address
from keepq.base.messages import Delivery, MessageAttribute
from keepq.patterns import Budget, Pattern, TooCostly, parse_event
from keepq.services.sqs.checksums import attributes_md5, body_md5

Record = dict[str, Any]

_OPENING, _CLOSING = b'{"Records":[', b"]}"
EMPTY_EVENT_BYTES = len(_OPENING + _CLOSING)


def record_of(delivery: Delivery, queue: Address) -> Record:
    content = delivery.content
    attributes = content.attributes
    return {
        "messageId": delivery.message_id,
        "receiptHandle": delivery.receipt_handle,
        "body": content.body,
        "attributes": delivery.system_attributes(),
        "messageAttributes": {name: _attribute(value) for name, value in attributes.items()},
        "md5OfMessageAttributes": attributes_md5(attributes) if attributes else None,
        "md5OfBody": content.body_md5 or body_md5(content.body),
        "eventSource": "aws:sqs",
        "eventSourceARN": queue.arn("sqs"),
        "awsRegion": queue.region,
    }


def event_of(encoded_records: Sequence[bytes]) -> bytes:
    return _OPENING + b",".join(encoded_records) + _CLOSING


def passes(filters: Sequence[Pattern], record: Record) -> bool:
    """A body that is a JSON object is matched as one, and any other as text.

    One that takes too many steps passes, because to fail a filter is to be discarded.
    """
    if not filters:
        return True
    body = parse_event(record["body"])
    seen = record if body is None else record | {"body": body}
    budget = Budget()
    try:
        return any(pattern.matches(seen, budget) for pattern in filters)
    except TooCostly:
        return True


def _attribute(attribute: MessageAttribute) -> dict[str, Any]:
    if attribute.binary_value is None:
        value = {"stringValue": attribute.string_value}
    else:
        value = {"binaryValue": msgspec.to_builtins(attribute.binary_value)}  # As base64.
    return {
        **value,
        "stringListValues": [],
        "binaryListValues": [],
        "dataType": attribute.data_type,
    }
