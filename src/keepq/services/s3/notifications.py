"""The routes of a bucket, and the messages that they carry."""

from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote_plus

from keepq.base.address import Address, Caller
from keepq.base.messages import OutgoingMessage
from keepq.services.fanout.routes import Copy, EventFields, Route, time_in_milliseconds, to_json
from keepq.services.s3.buckets import BucketEntry
from keepq.services.s3.documents import Notification, StoredObject, bucket_arn
from keepq.services.s3.rules import applies

_SUBJECT = "Amazon S3 Notification"
_ON_THE_BUS = {
    "ObjectCreated:Put": ("Object Created", "PutObject"),
    "ObjectCreated:Copy": ("Object Created", "CopyObject"),
    "ObjectCreated:CompleteMultipartUpload": ("Object Created", "CompleteMultipartUpload"),
    "ObjectRemoved:Delete": ("Object Deleted", "DeleteObject"),
    "ObjectTagging:Put": ("Object Tags Added", None),
    "ObjectTagging:Delete": ("Object Tags Deleted", None),
}


class Cause(NamedTuple):
    """The request that changes an object."""

    caller: Caller
    request_id: str
    source_ip: str
    trace_header: str | None


class ObjectEvent(NamedTuple):
    name: str
    """Such as ObjectCreated:Put."""
    key: str
    stored: StoredObject | None
    sequence: int
    time_ms: int


def route_of(bucket: BucketEntry, notification: Notification) -> Route:
    return Route(
        name=notification.id,
        description=f"notification {notification.id}",
        source_arn=bucket_arn(bucket.address.name, bucket.value.region),
        source_account=bucket.address.account,
        target_arn=notification.target_arn,
        granted=notification.granted,
        filtered=bool(notification.prefix or notification.suffix),
    )


def route_to_bus(bucket: BucketEntry) -> Route:
    bus = Address(bucket.address.account, bucket.value.region, "event-bus/default").arn("events")
    return route_of(bucket, Notification(id="EventBridge", target_arn=bus, events=(), granted=True))


def routes(bucket: BucketEntry) -> list[Route]:
    to_bus = [route_to_bus(bucket)] if bucket.value.event_bridge else []
    return [*(route_of(bucket, each) for each in bucket.value.notifications), *to_bus]


def copies(bucket: BucketEntry, event: ObjectEvent, cause: Cause) -> Iterator[Copy]:
    for notification in bucket.value.notifications:
        if applies(notification, f"s3:{event.name}", event.key):
            body = to_json({"Records": [_record(bucket, notification, event, cause)]})
            message = OutgoingMessage(body=body, trace_header=cause.trace_header)
            yield Copy(route_of(bucket, notification), message, subject=_SUBJECT)
    if bucket.value.event_bridge:
        route, (detail_type, reason) = route_to_bus(bucket), _ON_THE_BUS[event.name]
        fields = EventFields(
            source="aws.s3", detail_type=detail_type, resources=(route.source_arn,)
        )
        body = to_json(_detail(bucket, event, cause, reason))
        yield Copy(route, OutgoingMessage(body=body, trace_header=cause.trace_header), event=fields)


def test_event(bucket: BucketEntry, route: Route, cause: Cause, time_ms: int) -> Copy:
    body = {
        "Service": "Amazon S3",
        "Event": "s3:TestEvent",
        "Time": time_in_milliseconds(time_ms),
        "Bucket": bucket.address.name,
        "RequestId": cause.request_id,
        "HostId": cause.request_id,
    }
    return Copy(route, OutgoingMessage(body=to_json(body)), subject=_SUBJECT)


def _record(
    bucket: BucketEntry, notification: Notification, event: ObjectEvent, cause: Cause
) -> dict[str, object]:
    name, region = bucket.address.name, bucket.value.region
    return {
        "eventVersion": "2.1",
        "eventSource": "aws:s3",
        "awsRegion": region,
        "eventTime": time_in_milliseconds(event.time_ms),
        "eventName": event.name,
        "userIdentity": {"principalId": f"AWS:{cause.caller.principal_id}"},
        "requestParameters": {"sourceIPAddress": cause.source_ip},
        "responseElements": {"x-amz-request-id": cause.request_id, "x-amz-id-2": cause.request_id},
        "s3": {
            "s3SchemaVersion": "1.0",
            "configurationId": notification.id,
            "bucket": {
                "name": name,
                "ownerIdentity": {"principalId": bucket.address.account},
                "arn": bucket_arn(name, region),
            },
            "object": _object(event, quote_plus(event.key, safe="/"), "eTag"),
        },
    }


def _detail(
    bucket: BucketEntry, event: ObjectEvent, cause: Cause, reason: str | None
) -> dict[str, object]:
    return {
        "version": "0",
        "bucket": {"name": bucket.address.name},
        "object": _object(event, event.key, "etag"),
        "request-id": cause.request_id,
        "requester": cause.caller.account or "anonymous",
        "source-ip-address": cause.source_ip,
        **({"reason": reason} if reason else {}),
        **({} if event.stored else {"deletion-type": "Permanently Deleted"}),
    }


def _object(event: ObjectEvent, key: str, etag_name: str) -> dict[str, object]:
    stored = event.stored
    content = {"size": stored.size_bytes, etag_name: stored.etag} if stored else {}
    return {"key": key, **content, "sequencer": f"{event.sequence:018X}"}
