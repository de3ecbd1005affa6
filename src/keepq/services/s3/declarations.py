"""Plans declared buckets. One that is dropped stays if it has objects, or is the config file's."""

from msgspec import structs, to_builtins

from keepq.base.address import Address
from keepq.resources.plans import (
    ChangeSet,
    Declarable,
    Keys,
    SpecError,
    Specs,
    blaming,
    merged_tags,
)
from keepq.services.fanout.declarations import resolved_target_arn
from keepq.services.s3 import rules
from keepq.services.s3.documents import OBJECTS, Bucket, BucketSpec, DeletedBucket, Notification
from keepq.store.items import CheckCount

BUCKETS = Declarable("bucket", Bucket, BucketSpec)


def plan(change_set: ChangeSet, specs: Specs) -> None:
    buckets, owner = change_set.view(BUCKETS), change_set.owner
    others = {each.name for each in buckets.documents.values if each.account != owner.account}
    for where, spec in specs.of("bucket").items():
        with blaming(where, "a name such as photos-2026"):
            rules.check_name(spec.name)
        if rules.CDK_ASSETS.fullmatch(spec.name) and not owner.is_config_file:
            continue  # It is there without a bootstrap, and outlives one.
        if spec.name in others:
            raise SpecError(where, "another account has a bucket of this name. Choose another.")
        address = Address(owner.account, "", spec.name)
        earlier = buckets.claim(where, address) or BucketSpec(name=spec.name)
        present = buckets.get(address) or Bucket(
            region=owner.region, created_at_ms=change_set.now_ms
        )
        buckets.declare(address, _planned(change_set, where, spec, present, earlier), spec, _keys)
    for address in buckets.dropped():
        _plan_dropped(change_set, address)


def _planned(
    change_set: ChangeSet, where: str, spec: BucketSpec, present: Bucket, earlier: BucketSpec
) -> Bucket:
    with blaming(f"{where}.tags", 'tags such as { team = "checkout" }'):
        rules.TAG_RULES.check(spec.tags)
    with blaming(f"{where}.policy", "a policy document, as a table or as JSON text"):
        if spec.policy is not None:
            rules.parse_policy(spec.policy)
    with blaming(
        f"{where}.cors", 'rules such as { allowed_origins = ["*"], allowed_methods = ["PUT"] }'
    ):
        rules.check_cors(spec.cors)
    settings = {
        "policy": spec.policy,
        "cors": spec.cors,
        "notifications": _notifications(change_set, where, spec),
        "event_bridge": spec.event_bridge,
        "admins_only": spec.admins_only,
    }
    from_api = {k: v for k, v in present.inert_settings.items() if k not in earlier.inert_settings}
    return structs.replace(
        present,
        inert_settings=from_api | spec.inert_settings,
        tags=merged_tags(present.tags, earlier, spec.tags),
        declaration=spec if change_set.owner.is_config_file else None,
        **{name: value for name, value in settings.items() if value or getattr(earlier, name)},
    )


def _notifications(change_set: ChangeSet, where: str, spec: BucketSpec) -> tuple[Notification, ...]:
    planned = []
    for number, notification in enumerate(spec.notifications, 1):
        with blaming(f"{where}.notifications[{number}]", "a standard target, and those events"):
            rules.check_notification(notification)
        planned.append(
            structs.replace(
                notification,
                id=notification.id or f"{spec.name}-{number}",
                target_arn=resolved_target_arn(change_set, notification.target_arn),
                granted=change_set.owner.is_config_file,
            )
        )
    with blaming(
        f"{where}.notifications", "filters that differ, or a topic to reach several queues"
    ):
        rules.check_notifications(planned)
    return tuple(planned)


def _plan_dropped(change_set: ChangeSet, address: Address) -> None:
    buckets = change_set.view(BUCKETS)
    entry, earlier = buckets.documents.stored.get(address), buckets.earlier(address)
    if entry is None:
        buckets.delete(address)
        return
    partition = f"{OBJECTS}{entry.id}"
    size = change_set.partition_sizes.get(partition)
    if earlier.empty_on_delete:
        buckets.delete(address)
        deleted = change_set.documents("deleted-bucket", DeletedBucket)
        deleted.put(address._replace(name=str(entry.id)), DeletedBucket(entry.id))
    elif change_set.owner.is_config_file or (size and size.item_count):
        # Its notifications go, as a topic's subscriptions do.
        kept = structs.replace(earlier, notifications=(), event_bridge=False)
        bucket = _planned(change_set, address.name, kept, entry.value, earlier)
        buckets.documents.set(address, bucket)
        buckets.release(address, "stays with its objects")
    else:
        buckets.delete(address)
        change_set.item_changes.append(CheckCount(partition, 0))


def _keys(bucket: Bucket) -> Keys:
    names = ("policy", "cors", "notifications", "event_bridge", "tags")
    return {name: to_builtins(getattr(bucket, name)) for name in names}
