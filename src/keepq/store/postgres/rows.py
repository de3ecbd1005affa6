"""Records to and from the composite types of the same names in `functions/`."""

from typing import Any

from msgspec.structs import astuple, replace

from keepq.base.address import Address
from keepq.store.records import (
    CatalogUpdate,
    Claim,
    ClaimRequest,
    DeadLetterRoute,
    Discard,
    DiscardCount,
    Discarded,
    Document,
    DocumentKey,
    MessageCounts,
    NewDiscard,
    NewMessage,
    NoisyGroups,
    Page,
    Payload,
    Put,
    QueueStorage,
    Receipt,
    Release,
    Remove,
    StoredMessage,
)

Row = tuple[object, ...]


def queue_storage(storage: QueueStorage) -> Row:
    return (storage.id, storage.version, storage.fifo, storage.retention_ms, storage.fifo_delay_ms)


def catalog_change(change: Put | Remove) -> Row:
    named = (change.key.kind, *change.key.address, change.expected_version)
    if isinstance(change, Remove):
        return (
            *named,
            None,
            False,
            (),
            None,
            discard(change.discard, is_kept=True),
            change.if_empty,
        )
    return (
        *named,
        change.body,
        change.new_storage,
        change.blobs,
        change.retention_before_cut_ms,
        None,
        False,
    )


def new_message(storage: QueueStorage, message: NewMessage, *, deduplicate: bool = True) -> Row:
    return (
        storage.id,
        message.message_id,
        message.payload.key_id,
        message.payload.data,
        message.delay_ms,
        message.group_id,
        message.deduplication_id,
        message.deduplication_key if deduplicate else None,
        message.deduplicate_in_group,
    )


def source(key: DocumentKey) -> list[str]:
    return [key.kind, *key.address]


def discard(why: Discard | None, *, is_kept: bool, retention_ms: int | None = None) -> Row | None:
    if why is None:
        return None
    return (why.reason, why.cause, why.target_arn or "", is_kept, retention_ms)


def new_discard(dropped: NewDiscard, topic_place: int | None, *, is_kept: bool) -> Row:
    message = dropped.message
    return (
        source(dropped.source),
        discard(dropped.discard, is_kept=is_kept),
        message.message_id,
        message.payload.key_id,
        message.payload.data,
        message.group_id,
        message.deduplication_id,
        topic_place,
    )


def claim_request(request: ClaimRequest) -> Row:
    return (
        request.limit,
        request.hide_ms,
        request.max_bytes,
        request.max_groups,
        request.attempt_id,
        request.max_in_flight,
        request.lookahead,
        request.find_next,
        request.groups_counted_max,
    )


def dead_letter_route(route: DeadLetterRoute | None) -> Row | None:
    if route is None:
        return None
    target = queue_storage(route.target)
    return (target, route.max_receives, route.source_arn, route.restart_retention)


def release_request(release: Release) -> Row:
    failure = astuple(release.failure) if release.failure else (None, None)
    return (astuple(release.receipt), release.hide_ms, release.unclaim, *failure)


def stored_message(row: Any) -> StoredMessage:
    # By position, which is quicker than looking each column up.
    sequence, message_id, claim_number, state, key_id, data, sent_at, first_received_at = row[:8]
    receive_count, group_id, deduplication_id, source_arn = row[8:12]
    failure_key_id, failure_data, earlier_receives = row[12:]
    return StoredMessage(
        Receipt(sequence, message_id, claim_number),
        state,
        Payload(key_id, data),
        sent_at,
        first_received_at,
        receive_count,
        group_id,
        deduplication_id,
        source_arn,
        None if failure_data is None else Payload(failure_key_id, failure_data),
        earlier_receives,
    )


def claim_result(row: Any) -> Claim:
    return Claim(
        messages=[stored_message(each) for each in row["messages"]],
        replayed=row["replayed"],
        dead_lettered=row["dead_lettered"],
        expired=row["expired"],
        unfinished=row["unfinished"],
        over_limit=row["over_limit"],
        next_in_ms=row["next_in_ms"],
        ready_groups=row["ready_groups"],
    )


def message_counts(row: Any) -> MessageCounts:
    ready, in_flight, delayed, age_ms, groups_in_flight, noisy = row
    noisy = noisy and NoisyGroups(*noisy)
    return MessageCounts(ready, in_flight, delayed, age_ms, groups_in_flight, noisy)


def catalog_update(row: Any) -> CatalogUpdate:
    changed = [
        Document(_key(each), each["id"], each["version"], each["body"], each["backlog_id"])
        for each in row["changed"]
    ]
    removed = [_key(each) for each in row["removed"]]
    return CatalogUpdate(row["revision"], removed, changed, row["complete"], row["rewound"])


def _key(row: Any) -> DocumentKey:
    return DocumentKey(row["kind"], Address(row["account"], row["region"], row["name"]))


def discarded_page(found: list[Any]) -> Page:
    messages = [
        replace(
            stored_message(row["message"]),
            discarded=Discarded(_discard(row), row["discarded_wall_ms"], row["kept_for_ms"]),
        )
        for row in found
        if row["next_after"] is None
    ]
    return Page(messages, found[-1]["next_after"] if found else None)


def discard_count(row: Any) -> DiscardCount:
    kind, *address = row["source"]
    return DiscardCount(
        source=DocumentKey(kind, Address(*address)),
        discard=_discard(row),
        kept=row["kept"],
        kept_bytes=row["kept_bytes"],
        lost=row["lost"],
        last_sequence=row["last_sequence"],
    )


def _discard(row: Any) -> Discard:
    return Discard(row["reason"], row["cause"], row["target_arn"] or None)
