"""The actions on buckets and their settings."""

import re
from collections.abc import Iterator
from functools import partial

from msgspec import structs

from keepq.base.ids import new_id
from keepq.http.messages import Response
from keepq.services.fanout.routes import Delivery, parse_target, time_in_milliseconds
from keepq.services.s3 import notifications, rules
from keepq.services.s3.api.requests import (
    XML,
    Routes,
    S3Request,
    empty_reply,
    tags_in,
    tags_reply,
    xml_reply,
)
from keepq.services.s3.buckets import BucketEntry
from keepq.services.s3.documents import CorsRule, Notification
from keepq.services.s3.errors import (
    AccessControlListNotSupported,
    InvalidArgument,
    MalformedPolicy,
    MaxMessageLengthExceeded,
    NoSuchSetting,
    Unsupported,
)
from keepq.services.s3.service import S3
from keepq.store.catalog import retried
from keepq.wire import rest_xml
from keepq.wire.query_protocol import Tree
from keepq.wire.rest_xml import Element, MalformedXML

_SETTING_BYTES_MAX = 64 * 1024
_TARGET_ELEMENTS = {"queue": "Queue", "topic": "Topic", "function": "CloudFunction"}
_ENCRYPTED: Tree = {
    "Rule": {
        "ApplyServerSideEncryptionByDefault": {"SSEAlgorithm": "AES256"},
        "BucketKeyEnabled": False,
    }
}
# Each has the name that policies know it by, its root element, and what it is until it is set:
# the element's content, or the code of an error. Terraform reads them all.
_ABSENT_SETTINGS: dict[str, tuple[str, str, Tree | str]] = {
    "accelerate": ("AccelerateConfiguration", "AccelerateConfiguration", {}),
    "lifecycle": ("LifecycleConfiguration", "", "NoSuchLifecycleConfiguration"),
    "logging": ("BucketLogging", "BucketLoggingStatus", {}),
    "object-lock": ("BucketObjectLockConfiguration", "", "ObjectLockConfigurationNotFoundError"),
    "replication": ("ReplicationConfiguration", "", "ReplicationConfigurationNotFoundError"),
    "requestPayment": (
        "BucketRequestPayment",
        "RequestPaymentConfiguration",
        {"Payer": "BucketOwner"},
    ),
    "website": ("BucketWebsite", "", "NoSuchWebsiteConfiguration"),
}
_INERT_SETTINGS: dict[str, tuple[str, str, Tree | str]] = {
    "encryption": ("EncryptionConfiguration", "ServerSideEncryptionConfiguration", _ENCRYPTED),
    "ownershipControls": (
        "BucketOwnershipControls",
        "OwnershipControls",
        "OwnershipControlsNotFoundError",
    ),
    "publicAccessBlock": (
        "BucketPublicAccessBlock",
        "PublicAccessBlockConfiguration",
        "NoSuchPublicAccessBlockConfiguration",
    ),
    "versioning": ("BucketVersioning", "VersioningConfiguration", {}),
}
_SETTINGS = _ABSENT_SETTINGS | _INERT_SETTINGS


class BucketHandlers:
    def __init__(self, s3: S3) -> None:
        self.catalog = s3.catalog
        self._buckets = s3.buckets
        self._fanout = s3.fanout
        self._clock = s3.core.clock

    def routes(self) -> Routes:
        return {
            "GET service": self.list_buckets,
            "PUT bucket": self.create,
            "HEAD bucket": self.head,
            "DELETE bucket": self.delete,
            "GET bucket?location": self.get_location,
            "GET bucket?acl": self.get_acl,
            "PUT bucket?acl": self.put_acl,
            "PUT object?acl": self.put_acl,
            "GET bucket?tagging": self.get_tags,
            "PUT bucket?tagging": self.put_tags,
            "DELETE bucket?tagging": partial(self._change, action="PutBucketTagging", tags={}),
            "GET bucket?policy": self.get_policy,
            "PUT bucket?policy": self.put_policy,
            "DELETE bucket?policy": partial(self._change, action="DeleteBucketPolicy", policy=None),
            "GET bucket?cors": self.get_cors,
            "PUT bucket?cors": self.put_cors,
            "DELETE bucket?cors": partial(self._change, action="PutBucketCORS", cors=()),
            "GET bucket?notification": self.get_notifications,
            "PUT bucket?notification": self.put_notifications,
            **{f"GET bucket?{name}": partial(self.get_setting, name) for name in _SETTINGS},
            **{f"PUT bucket?{name}": partial(self.put_setting, name) for name in _INERT_SETTINGS},
            **{f"DELETE bucket?{name}": partial(self.delete_setting, name) for name in _SETTINGS},
        }

    async def list_buckets(self, request: S3Request) -> Response:
        found = await self._buckets.find_all(request.caller, "ListAllMyBuckets")
        given = request.parameters
        buckets = [
            {
                "Name": each.address.name,
                "CreationDate": time_in_milliseconds(each.value.created_at_ms),
                "BucketRegion": each.value.region,
            }
            for each in sorted(found, key=lambda each: each.address.name)
            if each.address.name.startswith(given.get("prefix", ""))
            and each.address.name > given.get("continuation-token", "")
            and given.get("bucket-region") in (None, each.value.region)
        ]
        shown = buckets[: request.number("max-buckets", 0) or None]
        content: Tree = {
            "Owner": {"ID": request.caller.account},
            "Buckets": {"Bucket": shown},
            "ContinuationToken": shown[-1]["Name"] if len(shown) < len(buckets) else None,
        }
        return xml_reply("ListAllMyBucketsResult", content)

    async def create(self, request: S3Request) -> Response:
        if request.headers.get("x-amz-bucket-object-lock-enabled", "").lower() == "true":
            raise Unsupported("object locks")
        region, tags = request.caller.region, {}
        if body := await request.read():
            given = rest_xml.decode(body, "CreateBucketConfiguration")
            region, tags = given.text("LocationConstraint") or region, tags_in(given, "Tags")
        if not re.fullmatch("[A-Za-z0-9_-]{1,64}", region):
            raise InvalidArgument("The LocationConstraint is not the name of a region.")
        await self._buckets.create(request.caller, request.bucket, region, tags)
        return empty_reply(200, {"location": f"/{request.bucket}"})

    async def head(self, request: S3Request) -> Response:
        bucket = await self._open(request, "ListBucket")
        return empty_reply(200, {"x-amz-bucket-region": bucket.value.region})

    async def delete(self, request: S3Request) -> Response:
        await self._buckets.delete(request.caller, request.bucket)
        return empty_reply(204)

    async def get_location(self, request: S3Request) -> Response:
        region = (await self._open(request, "GetBucketLocation")).value.region
        return xml_reply("LocationConstraint", "" if region == "us-east-1" else region)

    async def get_acl(self, request: S3Request) -> Response:
        owner = {"ID": (await self._open(request, "GetBucketAcl")).address.account}
        grant = {"Grantee": owner, "Permission": "FULL_CONTROL"}
        content: Tree = {"Owner": owner, "AccessControlList": {"Grant": grant}}
        typed = b'<Grantee xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:type="CanonicalUser">'  # noqa: E501
        body = rest_xml.encode("AccessControlPolicy", content).replace(b"<Grantee>", typed)
        return Response(200, XML, body)

    async def put_acl(self, request: S3Request) -> Response:
        """Only a canned ACL that grants nothing gets this far."""
        await self._open(request, "PutBucketAcl")
        if await request.read():
            raise AccessControlListNotSupported
        return empty_reply()

    async def get_tags(self, request: S3Request) -> Response:
        tags = (await self._open(request, "GetBucketTagging")).value.tags
        if not tags:
            raise NoSuchSetting("NoSuchTagSet", request.bucket)
        return tags_reply(tags)

    async def put_tags(self, request: S3Request) -> Response:
        tags = tags_in(await request.xml("Tagging"), "TagSet")
        rules.TAG_RULES.check(tags)
        return await self._change(request, "PutBucketTagging", tags=tags)

    async def get_policy(self, request: S3Request) -> Response:
        policy = (await self._open(request, "GetBucketPolicy")).value.policy
        if policy is None:
            raise NoSuchSetting("NoSuchBucketPolicy", request.bucket)
        return Response(200, b"application/json", policy.encode())

    async def put_policy(self, request: S3Request) -> Response:
        try:
            policy = (await _read_setting(request)).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise MalformedPolicy("The policy is not valid UTF-8.") from None
        rules.parse_policy(policy)
        return await self._change(request, "PutBucketPolicy", policy=policy)

    async def get_cors(self, request: S3Request) -> Response:
        cors = (await self._open(request, "GetBucketCORS")).value.cors
        if not cors:
            raise NoSuchSetting("NoSuchCORSConfiguration", request.bucket)
        listed = [
            {
                "ID": rule.id,
                "AllowedOrigin": rule.allowed_origins,
                "AllowedMethod": rule.allowed_methods,
                "AllowedHeader": rule.allowed_headers,
                "ExposeHeader": rule.expose_headers,
                "MaxAgeSeconds": rule.max_age_seconds,
            }
            for rule in cors
        ]
        return xml_reply("CORSConfiguration", {"CORSRule": listed})

    async def put_cors(self, request: S3Request) -> Response:
        given = rest_xml.decode(await _read_setting(request), "CORSConfiguration")
        cors = tuple(
            CorsRule(
                id=rule.text("ID"),
                allowed_origins=tuple(rule.texts("AllowedOrigin")),
                allowed_methods=tuple(rule.texts("AllowedMethod")),
                allowed_headers=tuple(rule.texts("AllowedHeader")),
                expose_headers=tuple(rule.texts("ExposeHeader")),
                max_age_seconds=rule.integer("MaxAgeSeconds"),
            )
            for rule in given.children("CORSRule")
        )
        if not cors:
            raise MalformedXML("CORSConfiguration needs the element CORSRule.")
        rules.check_cors(cors)
        await self._change(request, "PutBucketCORS", cors=cors)
        return empty_reply()

    async def get_notifications(self, request: S3Request) -> Response:
        bucket = (await self._open(request, "GetBucketNotification")).value
        content: Tree = {
            f"{element}Configuration": [
                _described(each, element)
                for each in bucket.notifications
                if _kind_of(each.target_arn) == kind
            ]
            for kind, element in _TARGET_ELEMENTS.items()
        }
        content["EventBridgeConfiguration"] = {} if bucket.event_bridge else None
        return xml_reply("NotificationConfiguration", content)

    async def put_notifications(self, request: S3Request) -> Response:
        given = await request.xml("NotificationConfiguration")
        wanted = tuple(_notifications_in(given))
        rules.check_notifications(wanted)
        await self._set_notifications(
            request, wanted, bool(given.children("EventBridgeConfiguration"))
        )
        return empty_reply()

    @retried
    async def _set_notifications(
        self, request: S3Request, wanted: tuple[Notification, ...], event_bridge: bool
    ) -> None:
        bucket = await self._open(request, "PutBucketNotification")
        # One that is put back as it was read keeps what the config file granted it.
        present = {
            structs.replace(each, granted=False): each for each in bucket.value.notifications
        }
        wanted = tuple(present.get(each, each) for each in wanted)
        routes = [notifications.route_of(bucket, each) for each in wanted]
        for route in [*routes, notifications.route_to_bus(bucket)] if event_bridge else routes:
            await self._fanout.check_may_use(request.caller, route.target_arn)
        if request.headers.get("x-amz-skip-destination-validation", "").lower() == "true":
            routes = []
        for route in routes:
            if refusal := await self._fanout.refusal(route):
                raise _unusable(route.target_arn, refusal.code, refusal.message)
        tested = {each.target_arn: each for each in routes}
        copies = [
            notifications.test_event(bucket, route, request.cause, self._clock.now_ms())
            for arn, route in tested.items()
            if _kind_of(arn) != "function"
        ]
        change = bucket.replaced(notifications=wanted, event_bridge=event_bridge)
        deliveries = [Delivery(source=bucket.key, copies=copies)] if copies else []
        await self._fanout.deliver(deliveries, writes=[change])
        await self.catalog.refresh()

    async def get_setting(self, name: str, request: S3Request) -> Response:
        action, root, default = _SETTINGS[name]
        bucket = await self._open(request, f"Get{action}")
        if text := bucket.value.inert_settings.get(name):
            return Response(200, XML, text.encode("latin-1"))
        if isinstance(default, str):
            raise NoSuchSetting(default, request.bucket)
        return xml_reply(root, default)

    async def put_setting(self, name: str, request: S3Request) -> Response:
        body = await _read_setting(request)
        given = rest_xml.decode(body, _SETTINGS[name][1])
        if name == "versioning" and given.text("Status") != "Suspended":
            raise Unsupported("versioning")
        await self._set(request, name, body.decode("latin-1"))
        return empty_reply()

    async def delete_setting(self, name: str, request: S3Request) -> Response:
        await self._set(request, name, "")
        return empty_reply(204)

    @retried
    async def _set(self, request: S3Request, name: str, text: str) -> None:
        bucket = await self._open(request, f"Put{_SETTINGS[name][0]}")
        await self._buckets.save(bucket, inert_settings=bucket.value.inert_settings | {name: text})

    async def _open(self, request: S3Request, action: str) -> BucketEntry:
        return await self._buckets.open(request.caller, request.bucket, action)

    async def _change(self, request: S3Request, action: str, **fields: object) -> Response:
        await self._buckets.change(request.caller, request.bucket, action, **fields)
        return empty_reply(204)


async def _read_setting(request: S3Request) -> bytes:
    body = await request.read()
    if len(body) > _SETTING_BYTES_MAX:
        raise MaxMessageLengthExceeded(f"The body has more than {_SETTING_BYTES_MAX} bytes.")
    return body


def _kind_of(arn: str) -> str | None:
    target = parse_target(arn)
    return target.kind if target else None


def _notifications_in(configuration: Element) -> Iterator[Notification]:
    for kind, element in _TARGET_ELEMENTS.items():
        for given in configuration.children(f"{element}Configuration"):
            arn = given.required(element)
            if _kind_of(arn) != kind:
                raise InvalidArgument(
                    "The ARN could not be parsed", ArgumentName=element, ArgumentValue=arn
                )
            listed = given.within("Filter", "S3Key", "FilterRule")
            filters = {rule.required("Name").lower(): rule.required("Value") for rule in listed}
            if len(filters) < len(listed) or filters.keys() - {"prefix", "suffix"}:
                raise InvalidArgument("A filter can have one prefix rule and one suffix rule.")
            yield Notification(
                id=given.text("Id") or new_id(),
                target_arn=arn,
                events=tuple(given.texts("Event")),
                prefix=filters.get("prefix"),
                suffix=filters.get("suffix"),
            )


def _described(notification: Notification, element: str) -> Tree:
    filters = {"Prefix": notification.prefix, "Suffix": notification.suffix}
    listed = [{"Name": name, "Value": text} for name, text in filters.items() if text is not None]
    return {
        "Id": notification.id,
        element: notification.target_arn,
        "Event": notification.events,
        "Filter": {"S3Key": {"FilterRule": listed}} if listed else None,
    }


def _unusable(arn: str, code: str, reason: str) -> InvalidArgument:
    kind = _kind_of(arn)
    if kind == "function":
        reason = f"Not authorized to invoke function [{arn}]"
    elif code == "NO_RESOURCE":
        reason = f"The destination {kind} does not exist"
    return InvalidArgument(
        "Unable to validate the following destination configurations",
        ArgumentName1=arn,
        ArgumentValue1=reason,
    )
