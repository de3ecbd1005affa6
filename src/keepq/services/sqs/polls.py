"""Claims messages from a queue, waits for them if need be, and decrypts them.

A message under a disabled key is locked: receives that reach it fail, and it stays as it was.
A damaged one is hidden for a while, and its receive counts, so that it can be dead-lettered. On a
FIFO queue it first moves to a group of its own, so that the rest of its group goes on.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct, structs

from keepq.base.address import Address, Caller
from keepq.base.errors import AwsError, KmsDisabled
from keepq.http.budgets import ReceiveLimiter
from keepq.resources.core import Core
from keepq.services.sqs.directory import Directory, QueueEntry, arn_of, storage_of
from keepq.services.sqs.misbehaviour import Faults
from keepq.services.sqs.payloads import (
    DAMAGED_HIDE_MS,
    Payloads,
    fifo_sequence_number,
    log_damaged,
    unchanged,
)
from keepq.services.sqs.received import Handles, ReceivedMessage
from keepq.services.sqs.writer import Writer
from keepq.store.catalog import retried
from keepq.store.records import (
    Claim,
    ClaimRequest,
    Conflict,
    DeadLetterRoute,
    Move,
    QueueStorage,
    Receipt,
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
    limiter: ReceiveLimiter | None = None
    """For a client's receive. It sets `max_bytes` for each claim."""

    def is_abandoned(self) -> bool:
        return self.abandoned is not None and self.abandoned.done()


class PollResult(Struct, frozen=True):
    messages: list[ReceivedMessage]
    more_ready: bool = False
    ready_groups: int = 0
    over_limit: bool = False
    """The queue has as many messages in flight as it may."""
    unfinished: bool = False
    """It stopped among dead, expired or damaged messages, and good ones may be behind them."""


class Polls:
    def __init__(
        self, core: Core, directory: Directory, payloads: Payloads, writer: Writer
    ) -> None:
        self.catalog = core.catalog
        self.faults = Faults(core, directory, writer)
        self._store = core.store
        self._vault = core.vault
        self._clock = core.clock
        self._limits = core.limits
        self._directory = directory
        self._payloads = payloads
        self._writer = writer
        self._waiters = writer.waiters
        self._ending = False
        directory.collection.watch(self._wake_on_change)

    def end(self) -> None:
        """Answer the polls that are waiting, and let no later one wait."""
        self._ending = True
        self._waiters.wake_everyone()

    async def run(
        self, caller: Caller, address: Address, poll: Poll, queue: QueueEntry | None = None
    ) -> PollResult:
        """Give the `queue` if it has just been found for this caller."""
        started_at_ms = self._clock.steady_ms()
        if queue is not None and _wait_ms(queue, poll) == 0:
            try:
                # Joining the wait list would set a timer that a short poll has no use for.
                result = await self._take(queue, poll)
                if result.messages or not result.unfinished:
                    return result
            except Conflict:
                await self.catalog.refresh()
        return await self._wait_from(started_at_ms, caller, address, poll)

    @retried
    async def _wait_from(
        self, started_at_ms: float, caller: Caller, address: Address, poll: Poll
    ) -> PollResult:
        overtime_claims = 0
        while True:
            queue = await self._directory.find_cached(caller, address, "ReceiveMessage")
            with self._waiters.watch(storage_of(queue)) as watch:
                result = await self._take(queue, poll)
                is_ready = poll.limit == 0 and result.more_ready
                if result.messages or is_ready or self._ending or poll.is_abandoned():
                    return result
                remaining_ms = started_at_ms + _wait_ms(queue, poll) - self._clock.steady_ms()
                if remaining_ms <= 0:
                    overtime_claims += 1
                    if not result.unfinished or overtime_claims > _UNFINISHED_CLAIMS_MAX:
                        return result
                elif not result.unfinished:
                    woken = await watch.sleep(poll.limit, remaining_ms, poll.abandoned)
                    if not woken or self._ending:
                        return result
                    if poll.is_abandoned():  # Its rights may have gone too, which is no denial.
                        return await self._take(queue, poll)

    async def _take(self, queue: QueueEntry, poll: Poll) -> PollResult:
        """One claim. A client's first waits until its limiter lets it."""
        limiter, claim = poll.limiter, None
        if limiter is not None:
            poll.max_bytes = await limiter.enter(queue.id)
        try:
            asked_at_ms = self._clock.steady_ms()
            if poll.is_abandoned():
                self._waiters.wake(storage_of(queue).id)  # In case it was woken for work.
                return PollResult([])
            claim = await self._claim(queue, poll, asked_at_ms)
        finally:
            if limiter is not None:
                limiter.leave(queue.id, poll.max_bytes, claim.messages if claim else ())
        poll.wait_ms = _wait_ms(queue, poll)  # The claim has shown that the settings are current.
        messages = await self._decrypt(queue, claim, asked_at_ms) if claim.messages else []
        unfinished = claim.unfinished or len(messages) < len(claim.messages)
        unwanted: list[ReceivedMessage] = []
        if faults := self.faults.of(queue):
            messages, unwanted = faults.choose(messages, poll.limit)
        if poll.is_abandoned():
            # The answer to the first try of a repeated attempt may have arrived.
            unwanted += [] if claim.replayed else messages
            messages = []
        if unwanted:
            await self._unclaim(queue.address, [message.receipt for message in unwanted])
        if messages:
            self._directory.counters.of(queue.id).received += len(messages)
        more_ready = claim.next_in_ms == 0 or bool(unwanted)
        return PollResult(messages, more_ready, claim.ready_groups, claim.over_limit, unfinished)

    async def _claim(self, queue: QueueEntry, poll: Poll, asked_at_ms: float) -> Claim:
        settings = queue.value.settings
        limit = poll.limit
        if limit and (faults := self.faults.of(queue)):
            limit += faults.lookahead
        if self._vault.has_disabled_keys(queue.address.account):
            try:
                limit = await self._unlocked_limit(queue, limit, poll.max_bytes)
            except KmsDisabled:
                await self._directory.confirm(queue)
                raise
        request = ClaimRequest(
            limit=limit,
            hide_ms=settings.visibility_s * 1000 if poll.hide_ms is None else poll.hide_ms,
            max_bytes=poll.max_bytes,
            max_groups=poll.max_groups,
            attempt_id=poll.attempt_id if settings.fifo else None,
            dead_letter=self._dead_letter_route(queue),
            max_in_flight=self._limits.max_in_flight or None,
            lookahead=self._limits.fifo_lookahead or None,
            find_next=poll.find_next or _wait_ms(queue, poll) > 0,
            groups_counted_max=poll.groups_counted_max,
        )
        storage = storage_of(queue)
        claim = await self._writer.claim(queue, storage, request)
        knows_next = claim.next_in_ms is not None or claim.messages
        if knows_next and self._waiters.are_waiting(storage.id):
            next_in_ms = request.hide_ms if claim.next_in_ms is None else claim.next_in_ms
            # The store counted from some moment during the call. Too early only costs a look.
            elapsed_ms = int(self._clock.steady_ms() - asked_at_ms)
            self._waiters.wake(storage.id, in_ms=next_in_ms - elapsed_ms)
        return claim

    def _dead_letter_route(self, queue: QueueEntry) -> DeadLetterRoute | None:
        redrive = queue.value.settings.redrive
        if redrive is None:
            return None
        # The copy will do: a target is older than the policy that names it, unless it was remade.
        target = self._directory.get_by_arn(redrive.target_arn)
        if target is None or target.id == queue.id:
            return None  # With nowhere to go, messages stay and are delivered again.
        return DeadLetterRoute(
            target=storage_of(target),
            max_receives=redrive.max_receives,
            source_arn=arn_of(queue),
            restart_retention=not self._limits.dead_letter_retention_from_send,
        )

    async def _unlocked_limit(self, queue: QueueEntry, limit: int, max_bytes: int | None) -> int:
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

    async def _decrypt(
        self, queue: QueueEntry, claim: Claim, claimed_at_ms: float
    ) -> list[ReceivedMessage]:
        """Leaves out the messages that are damaged. Raises `KmsDisabled`."""
        handles = Handles(self._store.secret, queue.id)
        try:
            contents = await self._payloads.contents(claim.messages)
        except AwsError:
            if not claim.replayed:
                await self._unclaim(queue.address, [stored.receipt for stored in claim.messages])
            raise
        fifo, received = queue.value.settings.fifo, []
        for stored, content in zip(claim.messages, contents, strict=True):
            if content is None:
                log_damaged(stored, arn_of(queue))
                with suppress(Conflict):  # Its next claim tries again.
                    await self._set_aside(storage_of(queue), stored)
                continue
            receipt = stored.receipt
            received.append(
                ReceivedMessage(
                    receipt.message_id,
                    handles.write(receipt),
                    content,
                    stored.sent_at_ms,
                    stored.first_received_at_ms or 0,
                    stored.receive_count,
                    stored.group_id,
                    stored.deduplication_id,
                    fifo_sequence_number(receipt.sequence) if fifo else None,
                    stored.dead_letter_source_arn,
                    receipt,
                    stored.payload,
                    claimed_at_ms,
                    stored.receive_count - stored.earlier_receives,
                )
            )
        return received

    async def _set_aside(self, storage: QueueStorage, damaged: StoredMessage) -> None:
        receipt = damaged.receipt
        own_group_id = f"damaged-{receipt.message_id}"
        if storage.fifo and damaged.group_id != own_group_id:
            regrouped = structs.replace(unchanged(damaged), group_id=own_group_id)
            await self._writer.transfer(storage, [Move(receipt, storage, regrouped)])
        else:
            await self._writer.release(storage, [Release(receipt=receipt, hide_ms=DAMAGED_HIDE_MS)])

    @retried
    async def _unclaim(self, address: Address, receipts: Sequence[Receipt]) -> None:
        storage = storage_of(await self._directory.find_unguarded(address))
        releases = [Release(receipt=receipt, unclaim=True) for receipt in receipts]
        await self._writer.release(storage, releases)

    def _wake_on_change(self, before: QueueEntry | None, after: QueueEntry | None) -> None:
        # The queue may be gone, or have been purged, or have a shorter delay or another policy.
        if before is not None:
            self._waiters.wake_all(storage_of(before).id)


def _wait_ms(queue: QueueEntry, poll: Poll) -> int:
    return queue.value.settings.receive_wait_s * 1000 if poll.wait_ms is None else poll.wait_ms
