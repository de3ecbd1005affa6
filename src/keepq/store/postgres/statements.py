"""The statements that many calls share. Each tells the other nodes once it has committed."""

import time
from collections.abc import Iterable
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

    def row(self, backlog: QueueStorage, discard: Discard | None) -> rows.Row | None:
        return rows.discard(discard, is_kept=self.keeps_any, retention_ms=backlog.retention_ms)


def in_lock_order(backlogs: Iterable[QueueStorage]) -> tuple[QueueStorage, ...]:
    return tuple(sorted(set(backlogs), key=lambda backlog: backlog.id))


class SharedStatements:
    def __init__(
        self,
        database: Database,
        hints: Notifications,
        timeline: StoreClock,
        discard_limits: DiscardLimits,
    ) -> None:
        self.latency = Histogram()
        self._database = database
        self._hints = hints
        self._timeline = timeline
        self._discard_limits = discard_limits

    async def send(
        self, backlogs: tuple[QueueStorage, ...], messages: list[tuple[QueueStorage, NewMessage]]
    ) -> list[Accepted]:
        [(sequences, repeated_ids)] = await self._fetch(
            "send",
            [rows.backlog_settings(backlog) for backlog in backlogs],
            [rows.new_message(backlog, message) for backlog, message in messages],
        )
        for backlog in backlogs:
            self._hints.storage_changed(backlog.id)
        return [
            _accepted(message.message_id, sequence, repeated_id)
            for (_, message), sequence, repeated_id in zip(
                messages, sequences, repeated_ids, strict=True
            )
        ]

    async def publish(
        self,
        ends: tuple[tuple[QueueStorage, ...], tuple[QueueStorage, ...]],
        fans: list[PublishedMessage],
    ) -> list[PublishOutcome]:
        sources, backlogs = ends
        turns, turn_sequences = [], []
        turn_places: list[int | None] = []
        discards = []
        is_kept = self._discard_limits.keeps_any
        for source, copies, turn, dropped in fans:
            place = None
            if source is not None and turn is not None:
                turns.append(rows.new_message(source, turn.as_message()))
                turn_sequences.append(turn.sequence)
                place = len(turns)
            turn_places += [place] * len(copies)
            discards += [rows.new_discard(each, place, is_kept=is_kept) for each in dropped]
        [(first_sequences, first_ids, sequences, repeated_ids)] = await self._fetch(
            "publish",
            [rows.backlog_settings(source) for source in sources],
            turns,
            turn_sequences,
            [rows.backlog_settings(backlog) for backlog in backlogs],
            [rows.new_message(*copy) for fan in fans for copy in fan.copies],
            turn_places,
            discards,
        )
        for backlog in backlogs:
            self._hints.storage_changed(backlog.id)
        firsts = zip(first_sequences, first_ids, strict=True)
        stored = zip(sequences, repeated_ids, strict=True)
        results = []
        for _, copies, turn, _ in fans:
            first = None if turn is None else _accepted(turn.message_id, *next(firsts))
            kept = [] if first and first.duplicate else copies
            accepted = [_accepted(message.message_id, *next(stored)) for _, message in kept]
            results.append(PublishOutcome(first, accepted))
        return results

    async def claim(
        self, source: tuple[QueueStorage, DeadLetterRoute | None], requests: list[ClaimRequest]
    ) -> list[Claim]:
        """May serve only the first few requests."""
        backlog, route = source
        served = await self._fetch(
            "claim",
            rows.backlog_settings(backlog),
            [rows.claim_request(request) for request in requests],
            rows.dead_letter_route(route),
            self._discard_limits.row(backlog, backlog.expiry),
            STATEMENT_BYTES_MAX,
        )
        claims = [rows.claim_result(row) for row in served]
        if any(claim.messages for claim in claims):
            self._hints.storage_changed(backlog.id)  # They have a new time to come back at.
        if route is not None and any(claim.dead_lettered for claim in claims):
            self._hints.storage_changed(route.target.id)
        return claims

    async def delete(self, backlog: QueueStorage, receipts: list[Receipt]) -> list[Outcome]:
        [(outcomes,)] = await self._fetch(
            "delete",
            rows.backlog_settings(backlog),
            [*map(astuple, receipts)],
        )
        if backlog.fifo:
            self._hints.storage_changed(backlog.id)
        return [Outcome[name] for name in outcomes]

    async def change_visibility(
        self, backlog: QueueStorage, hidings: list[tuple[Receipt, int, bool]]
    ) -> list[Outcome]:
        [(outcomes,)] = await self._fetch(
            "change_visibility",
            rows.backlog_settings(backlog),
            [(astuple(receipt), hide_ms, shortens) for receipt, hide_ms, shortens in hidings],
            VISIBILITY_S_MAX * 1000,
        )
        self._hints.storage_changed(backlog.id)
        return [Outcome[name] for name in outcomes]

    async def release(self, backlog: QueueStorage, releases: list[Release]) -> list[None]:
        await self._fetch(
            "release",
            rows.backlog_settings(backlog),
            [rows.giving_back(release) for release in releases],
        )
        self._hints.storage_changed(backlog.id)
        return [None] * len(releases)

    async def _fetch(self, function: str, *args: object) -> list[Any]:
        begun_s = time.monotonic()
        found = await self._database.fetch_guarded(*self._timeline.statement(function, *args))
        self.latency.observe(time.monotonic() - begun_s)
        return found


def _accepted(message_id: str, sequence: int, repeated_id: str | None) -> Accepted:
    return Accepted(repeated_id or message_id, sequence, repeated_id is not None)
