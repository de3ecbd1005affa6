"""Claims messages from a queue, and waits for them if need be."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from keepq.base.address import Address, Caller
from keepq.base.clock import Clock
from keepq.base.errors import AwsError, KmsDisabled
from keepq.base.limits import Limits
from keepq.http.budgets import ReceiveLimiter
from keepq.services.sqs.directory import Directory, QueueEntry, arn_of, storage_of
from keepq.services.sqs.drops import EXPIRED, Drops
from keepq.services.sqs.misbehaviour import Faults
from keepq.services.sqs.payloads import DAMAGED_HIDE_MS, Payloads
from keepq.services.sqs.received import Opened
from keepq.services.sqs.waiters import Waiters
from keepq.store.catalog import Catalog, retried
from keepq.store.protocol import Store
from keepq.store.records import (
    Claim,
    ClaimRequest,
    Conflict,
    DeadLetterRoute,
    Move,
    NewMessage,
    QueueStorage,
    Release,
    StoredMessage,
)

_UNFINISHED_CLAIMS_MAX = 8
"""How many slices of dead or expired messages a poll clears after its time is up."""
_NO_BOUND = 2**62


class Poll(Struct, kw_only=True):
    """Most fields are those of a `ClaimRequest`."""

    limit: int
    """With 0, the poll ends when something is ready, and takes nothing."""
    wait_ms: int | None
    """None for the queue's wait, which the first claim fills in."""
    abandoned: asyncio.Future[None] | None
    """Done once nobody is left to take the messages."""
    hide_ms: int | None = None
    """None for the queue's visibility timeout."""
    attempt_id: str | None = None
    max_bytes: int | None = None
    max_groups: int | None = None
    groups_counted_max: int = 0
    find_next: bool = False
    room: ReceiveLimiter | None = None
    """For a client's receive. It sets `max_bytes` for each claim."""

    def is_abandoned(self) -> bool:
        return self.abandoned is not None and self.abandoned.done()


class Polled(Struct, frozen=True):
    queue: QueueEntry
    claim: Claim
    opened: list[Opened]
    """The messages to deliver."""
    asked_at_ms: float
    """On the steady clock, and no later than the claim."""


class Polls:
    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        directory: Directory,
        payloads: Payloads,
        waiters: Waiters,
        faults: Faults,
        drops: Drops,
        clock: Clock,
        limits: Limits,
    ) -> None:
        self.catalog = catalog
        self._store = store
        self._directory = directory
        self._opener = Opener(store, payloads)
        self._waiters = waiters
        self._faults = faults
        self._drops = drops
        self._clock = clock
        self._limits = limits
        self._ending = False
        directory.queues.watch(self._wake_on_change)

    def end(self) -> None:
        """Answer the polls that are waiting, and let no later one wait."""
        self._ending = True
        self._waiters.wake_everyone()

    def wake_after_delete(self, backlog: QueueStorage) -> None:
        if backlog.fifo or self._limits.max_in_flight:
            self._waiters.wake(backlog.id)  # A group, or room in flight, may be free now.

    async def run(
        self, caller: Caller, address: Address, poll: Poll, queue: QueueEntry | None = None
    ) -> Polled:
        """Give the `queue` if it has just been found for this caller."""
        started_at_ms = self._clock.steady_ms()
        if queue is not None and _wait_ms(queue, poll) == 0:
            try:
                polled = await self._take(queue, poll)
                if polled.opened or not polled.claim.unfinished:
                    return polled
            except Conflict:
                await self.catalog.refresh()
        return await self._wait_from(started_at_ms, caller, address, poll)

    @retried
    async def _wait_from(
        self, started_at_ms: float, caller: Caller, address: Address, poll: Poll
    ) -> Polled:
        overtime_claims = 0
        while True:
            queue = await self._directory.find(caller, address, "ReceiveMessage")
            with self._waiters.watch(storage_of(queue)) as watch:
                polled = await self._take(queue, poll)
                claim = polled.claim
                is_ready = poll.limit == 0 and claim.next_in_ms == 0
                if polled.opened or is_ready or self._ending or poll.is_abandoned():
                    return polled
                remaining_ms = started_at_ms + _wait_ms(queue, poll) - self._clock.steady_ms()
                if remaining_ms <= 0:
                    overtime_claims += 1
                    if not claim.unfinished or overtime_claims > _UNFINISHED_CLAIMS_MAX:
                        return polled
                elif not claim.unfinished:
                    woken = await watch.sleep(poll.limit, remaining_ms, poll.abandoned)
                    if not woken or self._ending:
                        return polled

    async def _take(self, queue: QueueEntry, poll: Poll) -> Polled:
        """One claim, in its turn if the poll needs one."""
        room, claim = poll.room, None
        if room is not None:
            poll.max_bytes = await room.enter(queue.id)
        try:
            asked_at_ms = self._clock.steady_ms()
            if poll.is_abandoned():
                self._waiters.wake(storage_of(queue).id)  # In case it was woken for work.
                return Polled(queue, Claim(messages=[]), [], asked_at_ms)
            claim = await self._claim(queue, poll, asked_at_ms)
        finally:
            if room is not None:
                room.leave(queue.id, poll.max_bytes, claim.messages if claim else ())
        poll.wait_ms = _wait_ms(queue, poll)  # The claim has shown that the settings are current.
        opened = await self._open(queue, claim, poll.limit) if claim.messages else []
        if opened and poll.is_abandoned():
            # The answer to the first try of a repeated attempt may have arrived.
            if not claim.replayed:
                await self._unclaim(queue.address, [message for message, _ in opened])
            opened = []
        if opened:
            self._directory.counters.of(queue.id).received += len(opened)
        return Polled(queue, claim, opened, asked_at_ms)

    async def _open(self, queue: QueueEntry, claim: Claim, limit: int) -> list[Opened]:
        try:
            opened = await self._opener.open(queue, claim.messages)
        except AwsError:
            if not claim.replayed:
                await self._unclaim(queue.address, claim.messages)
            raise
        if len(opened) < len(claim.messages):
            claim.unfinished = True  # Good messages may be behind the damaged ones.
        if faults := self._faults.of(queue):
            opened, passed_over = faults.choose(opened, limit)
            if passed_over:
                await self._unclaim(queue.address, [message for message, _ in passed_over])
                claim.next_in_ms = 0
        return opened

    async def _claim(self, queue: QueueEntry, poll: Poll, asked_at_ms: float) -> Claim:
        settings = queue.value.settings
        backlog = storage_of(queue)
        limit = poll.limit
        if limit and (faults := self._faults.of(queue)):
            limit += faults.lookahead
        if self._opener.may_meet_locked(queue):
            try:
                limit = await self._opener.unlocked_limit(queue, limit, poll.max_bytes)
            except KmsDisabled:
                await self._directory.confirm(queue)
                raise
        target, route = self._dead_letter_route(queue)
        request = ClaimRequest(
            limit=limit,
            hide_ms=settings.visibility_s * 1000 if poll.hide_ms is None else poll.hide_ms,
            max_bytes=poll.max_bytes,
            max_groups=poll.max_groups,
            attempt_id=poll.attempt_id if settings.fifo else None,
            dead_letter=route,
            max_in_flight=self._limits.max_in_flight or None,
            lookahead=self._limits.fifo_lookahead or None,
            find_next=poll.find_next or _wait_ms(queue, poll) > 0,
            groups_counted_max=poll.groups_counted_max,
        )
        claim = await self._store.claim(backlog, request)
        if claim.expired:
            self._directory.counters.of(queue.id).expired += claim.expired
            self._drops.note(queue.key, EXPIRED, claim.expired)
        if target is not None and route is not None and claim.dead_lettered:
            self._directory.counters.of(queue.id).dead_lettered += claim.dead_lettered
            self._directory.counters.of(target.id).moved_in += claim.dead_lettered
            self._waiters.wake(route.target.id, messages=claim.dead_lettered)
        has_news = claim.next_in_ms is not None or claim.messages
        if has_news and self._waiters.are_waiting(backlog.id):
            next_in_ms = request.hide_ms if claim.next_in_ms is None else claim.next_in_ms
            # The store counted from some moment during the call. Too early only costs a look.
            elapsed_ms = int(self._clock.steady_ms() - asked_at_ms)
            self._waiters.wake(backlog.id, in_ms=next_in_ms - elapsed_ms)
        return claim

    def _dead_letter_route(
        self, queue: QueueEntry
    ) -> tuple[QueueEntry, DeadLetterRoute] | tuple[None, None]:
        redrive = queue.value.settings.redrive
        if redrive is None:
            return None, None
        # The copy will do: a target is older than the policy that names it, unless it was remade.
        target = self._directory.get_by_arn(redrive.target_arn)
        if target is None or target.id == queue.id:
            return None, None  # With nowhere to go, messages stay and are delivered again.
        return target, DeadLetterRoute(
            target=storage_of(target),
            max_receives=redrive.max_receives,
            source_arn=arn_of(queue),
            restart_retention=not self._limits.dead_letter_retention_from_send,
        )

    @retried
    async def _unclaim(self, address: Address, messages: Sequence[StoredMessage]) -> None:
        backlog = storage_of(await self._directory.find_unguarded(address))
        releases = [Release(receipt=message.receipt, unclaim=True) for message in messages]
        await self._store.release(backlog, releases)
        self._waiters.wake(backlog.id, messages=len(messages))

    def _wake_on_change(self, before: QueueEntry | None, after: QueueEntry | None) -> None:
        # The queue may be gone, or have a new backlog, a shorter delay or another policy.
        if before is not None:
            self._waiters.wake_all(storage_of(before).id)


def _wait_ms(queue: QueueEntry, poll: Poll) -> int:
    return queue.value.settings.receive_wait_s * 1000 if poll.wait_ms is None else poll.wait_ms


class Opener:
    def __init__(self, store: Store, payloads: Payloads) -> None:
        self._store = store
        self._payloads = payloads
        self._vault = payloads.vault

    def may_meet_locked(self, queue: QueueEntry) -> bool:
        return self._vault.has_disabled_keys(queue.key.address.account)

    async def unlocked_limit(self, queue: QueueEntry, limit: int, max_bytes: int | None) -> int:
        """The limit at which a claim stops short of a locked message. Raises `KmsDisabled`.

        Looking first, unlike giving back afterwards, dead-letters nothing and survives a crash.
        """
        account = queue.address.account
        if kms_key_id := queue.value.settings.kms_key_id:
            await self._vault.check_name_enabled(account, kms_key_id)
        ahead = await self._store.peek_ready(
            storage_of(queue),
            limit=max(1, limit),
            max_bytes=_NO_BOUND if max_bytes is None else max_bytes,
            last_sequence=_NO_BOUND,
        )
        if ahead:
            await self._vault.check_enabled(ahead[0].payload.key_id)
        for place, message in enumerate(ahead):
            if self._vault.is_disabled(message.payload.key_id):
                return place
        return limit

    async def open(self, queue: QueueEntry, claimed: Sequence[StoredMessage]) -> list[Opened]:
        """Leaves out those that are damaged. Raises `KmsDisabled`."""
        payloads = self._payloads
        opened, damaged = [], []
        for message in claimed:
            content = payloads.content_at_once(message)
            if content is None:
                content = await payloads.content(message, arn_of(queue))
            if content is None:
                damaged.append(message)
            else:
                opened.append((message, content))
        for message in damaged:
            with suppress(Conflict):  # Its next claim tries again.
                await self._set_aside(queue, message)
        return opened

    async def _set_aside(self, queue: QueueEntry, message: StoredMessage) -> None:
        backlog, receipt = storage_of(queue), message.receipt
        own_group_id = f"damaged-{receipt.message_id}"
        if backlog.fifo and message.group_id != own_group_id:
            replacement = NewMessage(
                message_id=receipt.message_id,
                payload=message.payload,
                group_id=own_group_id,
                deduplication_id=message.deduplication_id,
            )
            await self._store.move(backlog, [Move(receipt, backlog, replacement)])
        else:
            await self._store.release(backlog, [Release(receipt=receipt, hide_ms=DAMAGED_HIDE_MS)])
