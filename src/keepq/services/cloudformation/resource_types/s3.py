"""Buckets and their policies, and CDK's custom resources for them."""

from typing import Any, Literal

from msgspec import field, structs, to_builtins

from keepq.base.address import Address
from keepq.services.cloudformation import amendments
from keepq.services.cloudformation.errors import shown
from keepq.services.cloudformation.resource_types import policies, targets
from keepq.services.cloudformation.resource_types.base import (
    Identity,
    Naming,
    Resource,
    ResourceType,
    Unsupported,
)
from keepq.services.cloudformation.templates.intrinsics import StandIn
from keepq.services.s3 import rules
from keepq.services.s3.documents import BucketSpec, CorsRule, Notification, bucket_arn
from keepq.wire import rest_xml
from keepq.wire.shapes import Shape

_NAME_LENGTH_MAX = 63
_NOTIFICATIONS = "NotificationConfiguration"
_OF_METADATA_TABLES = (
    "MetadataTableConfiguration.S3TablesDestination.TableArn",
    "MetadataTableConfiguration.S3TablesDestination.TableNamespace",
    *(
        f"MetadataConfiguration.{table}TableConfiguration.Table{member}"
        for table in ("Annotation", "Inventory", "Journal")
        for member in ("Arn", "Name")
    ),
)


class _CorsRule(Shape):
    allowed_origins: tuple[str, ...]
    allowed_methods: tuple[str, ...]
    id: str | None = None
    allowed_headers: tuple[str, ...] = ()
    expose_headers: tuple[str, ...] = field(default=(), name="ExposedHeaders")
    max_age_seconds: int | None = field(default=None, name="MaxAge")


class _Cors(Shape):
    cors_rules: list[_CorsRule]


class _FilterRule(Shape):
    name: Literal["prefix", "suffix", "Prefix", "Suffix"]
    value: str


class _KeyFilter(Shape):
    rules: tuple[_FilterRule, ...] = ()
    filter_rules: tuple[_FilterRule, ...] = ()


class _Filter(Shape):
    s3_key: _KeyFilter | None = None
    key: _KeyFilter | None = None


class _Notified(Shape):
    """Here and nearby, a bucket has CloudFormation's names, and CDK's resource the API's."""

    event: str | None = None
    events: tuple[str, ...] = ()
    filter: _Filter | None = None
    queue: str = ""
    queue_arn: str = ""
    topic: str = ""
    topic_arn: str = ""
    function: str = ""
    lambda_function_arn: str = ""

    @property
    def arn(self) -> str:
        by_template = self.queue or self.topic or self.function
        return by_template or self.queue_arn or self.topic_arn or self.lambda_function_arn


class _EventBridge(Shape):
    event_bridge_enabled: bool = True


class _Notifications(Shape):
    queue_configurations: tuple[_Notified, ...] = ()
    topic_configurations: tuple[_Notified, ...] = ()
    lambda_configurations: tuple[_Notified, ...] = ()
    lambda_function_configurations: tuple[_Notified, ...] = ()
    event_bridge_configuration: _EventBridge | None = None


class _EncryptionRule(Shape):
    by_default: dict[str, str] | None = field(default=None, name="ServerSideEncryptionByDefault")
    bucket_key_enabled: bool | None = None


class _Encryption(Shape):
    server_side_encryption_configuration: list[_EncryptionRule]


class _OwnershipRule(Shape):
    object_ownership: str


class _Ownership(Shape):
    rules: list[_OwnershipRule]


class _PublicAccessBlock(Shape):
    block_public_acls: bool = False
    ignore_public_acls: bool = False
    block_public_policy: bool = False
    restrict_public_buckets: bool = False


async def bucket(resource: Resource) -> Identity:
    name, address = resource.name, resource.stack.address
    unshortened = f"{address.name}-{resource.logical_id}".lower()
    notifications, event_bridge = await _notifications(resource, f"{name}-")
    cors = resource.get("CorsConfiguration", _Cors, _Cors([]))
    if resource.get("AccessControl", default="Private") != "Private":
        resource.ignore("AccessControl", "keepq has no ACLs")
    spec = BucketSpec(
        name=name,
        tags=resource.tags(),
        cors=tuple(CorsRule(**structs.asdict(each)) for each in cors.cors_rules),
        notifications=notifications,
        event_bridge=event_bridge,
        inert_settings=_inert_settings(resource),
        admins_only=rules.is_for_deploy_tools(unshortened),
    )
    resource.declare("bucket", spec, cors="CorsConfiguration", notifications=_NOTIFICATIONS)
    attributes = {
        "Arn": bucket_arn(name, address.region),
        "DomainName": f"{name}.s3.amazonaws.com",
        "DualStackDomainName": f"{name}.s3.dualstack.{address.region}.amazonaws.com",
        "RegionalDomainName": f"{name}.s3.{address.region}.amazonaws.com",
        "WebsiteURL": f"http://{name}.s3-website-{address.region}.amazonaws.com",
    }
    tables = dict.fromkeys(_OF_METADATA_TABLES, StandIn("placeholder"))
    return Identity(name, attributes, rare_attributes=tables)


async def _notifications(
    resource: Resource, id_prefix: str
) -> tuple[tuple[Notification, ...], bool]:
    """With whether the default bus is told."""
    given = resource.get(_NOTIFICATIONS, _Notifications, _Notifications())
    notifications: list[Notification] = []
    for member in structs.fields(given):
        listed = getattr(given, member.name)
        for number, each in enumerate(listed if isinstance(listed, tuple) else ()):
            key = f"{_NOTIFICATIONS}.{member.encode_name}[{number}]"
            if notification := await _notification(resource, key, each):
                numbered = f"{id_prefix}{len(notifications) + 1}"
                notifications.append(structs.replace(notification, id=numbered))
    to_bus = given.event_bridge_configuration
    return tuple(notifications), bool(to_bus and to_bus.event_bridge_enabled)


async def _notification(resource: Resource, key: str, given: _Notified) -> Notification | None:
    named = (given.event,) if given.event else given.events
    # A kind of event that keepq lacks never happens here. A misspelt one is still refused.
    kinds = {event.split(":")[1] for event in rules.EVENTS}
    lacking = [e for e in named if e.startswith("s3:") and e.split(":")[1] not in kinds]
    for event in lacking:
        resource.warn(f"{key}: the event {shown(event)} is ignored: keepq does not have it.")
    events = tuple(event for event in named if event not in lacking)
    if (lacking and not events) or not await targets.is_usable(resource, key, given.arn):
        return None
    by_key = (given.filter and (given.filter.s3_key or given.filter.key)) or _KeyFilter()
    filters = {rule.name.lower(): rule.value for rule in (*by_key.rules, *by_key.filter_rules)}
    notification = Notification(
        target_arn=given.arn,
        events=events,
        prefix=filters.get("prefix"),
        suffix=filters.get("suffix"),
    )
    with resource.blaming(key):
        rules.check_notification(notification)
    return notification


def _inert_settings(resource: Resource) -> dict[str, str]:
    """As the API keeps those that it only reads back."""
    settings: dict[str, tuple[str, Any]] = {}
    if encryption := resource.get("BucketEncryption", _Encryption):
        listed = [
            {
                "ApplyServerSideEncryptionByDefault": each.by_default,
                "BucketKeyEnabled": each.bucket_key_enabled,
            }
            for each in encryption.server_side_encryption_configuration
        ]
        settings["encryption"] = "ServerSideEncryptionConfiguration", {"Rule": listed}
    if ownership := resource.get("OwnershipControls", _Ownership):
        settings["ownershipControls"] = "OwnershipControls", {"Rule": to_builtins(ownership.rules)}
    if block := resource.get("PublicAccessBlockConfiguration", _PublicAccessBlock):
        settings["publicAccessBlock"] = "PublicAccessBlockConfiguration", to_builtins(block)
    if versioning := resource.get("VersioningConfiguration", dict[str, str]):
        if versioning.get("Status") == "Suspended":
            settings["versioning"] = "VersioningConfiguration", {"Status": "Suspended"}
        else:
            resource.ignore("VersioningConfiguration", "keepq keeps one version of an object")
    return {name: rest_xml.encode(*each).decode("latin-1") for name, each in settings.items()}


async def bucket_policy(resource: Resource) -> Identity:
    address = _bucket_named(resource, "Bucket")
    if rules.CDK_ASSETS.fullmatch(address.name):
        raise Unsupported("CDK's bucket is there without a bootstrap, and is only for admins")
    own = resource.stack.spec("bucket", address.name)
    is_for_tools = own and own.admins_only  # An admin's requests to those count as secure.
    policy = policies.resource_policy(resource, binds_plain_http=not is_for_tools)
    amendment = amendments.BucketPolicy(address, "", policy)
    resource.declare("amendment", amendment, part="PolicyDocument")
    return Identity(address.name)


async def bucket_notifications(resource: Resource) -> Identity:
    address = _bucket_named(resource, "BucketName")
    for key in ("ServiceToken", "Managed", "SkipDestinationValidation"):
        resource.get(key)  # They are for CDK's own handler.
    prefix = f"{resource.stack.id}-{resource.logical_id}-"
    notifications, event_bridge = await _notifications(resource, prefix)
    amendment = amendments.BucketNotifications(address, prefix, notifications)
    resource.declare("amendment", amendment, part=_NOTIFICATIONS)
    if event_bridge:
        resource.declare("amendment", amendments.BucketEvents(address, ""))
    return Identity(resource.name)


async def auto_delete_objects(resource: Resource) -> Identity:
    stack, name = resource.stack, resource.require("BucketName")
    resource.get("ServiceToken")
    if (spec := stack.spec("bucket", name)) is None:
        raise Unsupported("its bucket is not in this stack")
    stack.replace_spec("bucket", name, structs.replace(spec, empty_on_delete=True))
    return Identity(resource.name)


def _bucket_named(resource: Resource, key: str) -> Address:
    targets.check_real(resource, key)
    return Address(resource.stack.address.account, "", resource.require(key))


TYPES = {
    "AWS::S3::Bucket": ResourceType(
        bucket, Naming("BucketName", _NAME_LENGTH_MAX, lower_case=True)
    ),
    "AWS::S3::BucketPolicy": ResourceType(bucket_policy, replaced_by=("Bucket",)),
    "Custom::S3BucketNotifications": ResourceType(bucket_notifications),
    "Custom::S3AutoDeleteObjects": ResourceType(auto_delete_objects),
}
