"""The `[buckets.NAME]` tables, with their notifications and CORS rules."""

from collections.abc import Collection, Iterator

from keepq.config.errors import check_table, dotted
from keepq.config.tables import Table
from keepq.declarations.toml.routes import Names, read_target
from keepq.resources.plans import Owner
from keepq.services.s3.documents import BucketSpec, CorsRule, Notification

_BUCKET_KEYS = ("notifications", "event_bridge", "cors", "policy", "tags")
_NOTIFICATION_KEYS = ("queue", "topic", "function", "events", "prefix", "suffix", "id")
_TEXT = "text in quotes"


def read_buckets(tables: object, owner: Owner, names: Names) -> dict[str, BucketSpec]:
    buckets = {}
    for name, value in check_table("buckets", tables).items():
        table = Table(dotted("buckets", name), value, _BUCKET_KEYS)
        notifications = _tables(table, "notifications", _NOTIFICATION_KEYS)
        buckets[table.where] = BucketSpec(
            name=name,
            tags=table.texts("tags"),
            policy=table.document("policy"),
            cors=tuple(map(_cors_rule, _tables(table, "cors", CorsRule.__struct_fields__))),
            notifications=tuple(_notification(each, owner, names) for each in notifications),
            event_bridge=bool(table.switch("event_bridge")),
        )
    return buckets


def _notification(table: Table, owner: Owner, names: Names) -> Notification:
    return Notification(
        id=table.text("id", _TEXT) or "",
        target_arn=read_target(table, owner, names),
        events=_list(table, "events", "s3:ObjectCreated:*") or ("s3:ObjectCreated:*",),
        prefix=table.text("prefix", _TEXT),
        suffix=table.text("suffix", _TEXT),
    )


def _cors_rule(table: Table) -> CorsRule:
    return CorsRule(
        id=table.text("id", _TEXT),
        allowed_origins=_list(table, "allowed_origins", "http://localhost:3000"),
        allowed_methods=tuple(map(str.upper, _list(table, "allowed_methods", "PUT"))),
        allowed_headers=_list(table, "allowed_headers", "*"),
        expose_headers=_list(table, "expose_headers", "ETag"),
        max_age_seconds=table.whole_number("max_age_seconds", range(2**31)),
    )


def _tables(bucket: Table, key: str, keys: Collection[str]) -> Iterator[Table]:
    values = bucket.values.get(key, [])
    if not isinstance(values, list):
        raise bucket.wrong(key, "a list of tables, as in [{ ... }]")
    for number, value in enumerate(values, 1):
        yield Table(f"{dotted(bucket.where, key)}[{number}]", value, keys)


def _list(table: Table, key: str, example: str) -> tuple[str, ...]:
    texts = table.values.get(key)
    if texts is None:
        return ()
    if not (texts and isinstance(texts, list) and all(isinstance(each, str) for each in texts)):
        raise table.wrong(key, f'a list such as ["{example}"]')
    return tuple(texts)
