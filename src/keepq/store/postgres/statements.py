"""The statements that many calls share. Each tells the other nodes once it has committed."""

import time
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

from msgspec.structs import astuple

from keepq.base.latency import Histogram
from keepq.base.limits import Limits
from keepq.store.postgres import rows
from keepq.store.postgres.coalescer import STATEMENT_BYTES_MAX
from keepq.store.postgres.database import Database
from keepq.store.postgres.notifications import Notifications
from keepq.store.postgres.store_clock import StoreClock
from keepq.store.records import (
    VISIBILITY_S_MAX,
    Accepted,
    Claim,
    ClaimRequest,
    DeadLetterRoute,
    Discard,
    NewMessage,
    Outcome,
    PublishedMessage,
    PublishOutcome,
    QueueStorage,
    Receipt,
    Release,
)

Ends = tuple[tuple[QueueStorage, ...], tuple[QueueStorage, ...]]
"""The sources and the targets of a publish."""

_OUTCOMES = dict(Outcome.__members__)
_id_of = attrgetter("id")


class DiscardLimits:
    """SQL cannot ask how much space is free, so the disk is low when it has just been full."""

    def __init__(self, database: Database, limits: Limits) -> None:
        self.keep_ms = limits.keep_discarded_seconds * 1000
        self._max_bytes = limits.max_discarded_bytes
        self._database = database

    @property
    def max_bytes(self) -> int:
        return 0 if self._database.disk_was_full() else self._max_bytes

    @property
    def keeps_any(self) -> bool:
        return self.keep_ms > 0 and self.max_bytes > 0

    def row(self, storage: QueueStorage, discard: Discard | None) -> rows.Row | None:
        return rows.discard(discard, is_kept=self.keeps_any, retention_ms=storage.retention_ms)


def in_lock_order(storages: Iterable[QueueStorage]) -> tuple[QueueStorage, ...]:
    return tuple(sorted(set(storages), key=_id_of))


def ends_of(published: Sequence[PublishedMessage]) -> Ends:
    sources = in_lock_order(each.source for each in published if each.source is not None)
    return sources, in_lock_order(storage for each in published for storage, _ in each.copies)


class SharedStatements:
    def __init__(
        self,
        database: Database,
        notifications: Notifications,
        store_clock: StoreClock,
        discard_limits: DiscardLimits,
    ) -> None:
        self.latency = Histogram()
        self._database = database
        self._notifications = notifications
        self._store_clock = store_clock
        self._discard_limits = discard_limits

    async def send(
        self, storages: tuple[QueueStorage, ...], messages: list[tuple[QueueStorage, NewMessage]]
    ) -> list[Accepted]:
        [(sequences, repeated_ids)] = await self._fetch(
            "send",
            [rows.queue_storage(storage) for storage in storages],
            [rows.new_message(storage, message) for storage, message in messages],
        )
        for storage in storages:
            self._notifications.storage_changed(storage.id)
        return [
            _accepted(message.message_id, sequence, repeated_id)
            for (_, message), sequence, repeated_id in zip(
                messages, sequences, repeated_ids, strict=True
            )
        ]

    async def publish(self, ends: Ends, published: list[PublishedMessage]) -> list[PublishOutcome]:
        [answer] = await self._fetch("publish", *self.publish_arguments(ends, published))
        return self.publish_outcomes(ends, published, answer)

    def publish_arguments(self, ends: Ends, published: Sequence[PublishedMessage]) -> rows.Row:
        sources, storages = ends
        topic_messages, topic_sequences = [], []
        topic_places: list[int | None] = []
        discards = []
        is_kept = self._discard_limits.keeps_any
        for source, copies, topic_sequence, dropped in published:
            place = None
            if source is not None and topic_sequence is not None:
                topic_messages.append(rows.new_message(source, topic_sequence.as_message()))
                topic_sequences.append(topic_sequence.sequence)
                place = len(topic_messages)
            topic_places += [place] * len(copies)
            discards += [rows.new_discard(each, place, is_kept=is_kept) for each in dropped]
        return (
            [rows.queue_storage(source) for source in sources],
            topic_messages,
            topic_sequences,
            [rows.queue_storage(storage) for storage in storages],
            [rows.new_message(*copy) for each in published for copy in each.copies],
            topic_places,
            discards,
        )

    def publish_outcomes(
        self, ends: Ends, published: Sequence[PublishedMessage], answer: Sequence[Any]
    ) -> list[PublishOutcome]:
        first_sequences, first_ids, sequences, repeated_ids = answer
        for storage in ends[1]:
            self._notifications.storage_changed(storage.id)
        firsts = zip(first_sequences, first_ids, strict=True)
        stored = zip(sequences, repeated_ids, strict=True)
        results = []
        for _, copies, topic_sequence, _ in published:
            first = (
                None
                if topic_sequence is None
                else _accepted(topic_sequence.message_id, *next(firsts))
            )
            kept = [] if first and first.duplicate else copies
            accepted = [_accepted(message.message_id, *next(stored)) for _, message in kept]
            results.append(PublishOutcome(first, accepted))
        return results

    async def claim(
        self, source: tuple[QueueStorage, DeadLetterRoute | None], requests: list[ClaimRequest]
    ) -> list[Claim]:
        """May serve only the first few requests."""
        storage, route = source
        served = await self._fetch(
            "claim",
            rows.queue_storage(storage),
            [rows.claim_request(request) for request in requests],
            rows.dead_letter_route(route),
            self._discard_limits.row(storage, storage.expiry),
            STATEMENT_BYTES_MAX,
        )
        claims = [rows.claim_result(row) for row in served]
        if any(claim.messages for claim in claims):
            self._notifications.storage_changed(storage.id)  # They have a new time to come back at.
        if route is not None and any(claim.dead_lettered for claim in claims):
            self._notifications.storage_changed(route.target.id)
        return claims

    async def delete(self, storage: QueueStorage, receipts: list[Receipt]) -> list[Outcome]:
        [(outcomes,)] = await self._fetch(
            "delete",
            rows.queue_storage(storage),
            [*map(astuple, receipts)],
        )
        if storage.fifo:
            self._notifications.storage_changed(storage.id)
        return [_OUTCOMES[name] for name in outcomes]

    async def change_visibility(
        self, storage: QueueStorage, changes: list[tuple[Receipt, int, bool]]
    ) -> list[Outcome]:
        [(outcomes,)] = await self._fetch(
            "change_visibility",
            rows.queue_storage(storage),
            [(astuple(receipt), hide_ms, shortens) for receipt, hide_ms, shortens in changes],
            VISIBILITY_S_MAX * 1000,
        )
        self._notifications.storage_changed(storage.id)
        return [_OUTCOMES[name] for name in outcomes]

    async def release(self, storage: QueueStorage, releases: list[Release]) -> list[None]:
        await self._fetch(
            "release",
            rows.queue_storage(storage),
            [rows.release_request(release) for release in releases],
        )
        self._notifications.storage_changed(storage.id)
        return [None] * len(releases)

    async def _fetch(self, function: str, *args: object) -> list[Any]:
        begun_s = time.monotonic()
        found = await self._database.fetch_guarded(*self._store_clock.statement(function, *args))
        self.latency.observe(time.monotonic() - begun_s)
        return found


def _accepted(message_id: str, sequence: int, repeated_id: str | None) -> Accepted:
    return Accepted(repeated_id or message_id, sequence, repeated_id is not None)
