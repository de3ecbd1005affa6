"""Claims messages from a queue, and waits for them if need be."""

import asyncio
from collections.abc import Sequence

from msgspec import Struct

from keepq.model.address import Address, Caller, parse_arn
from keepq.model.clock import Clock
from keepq.model.errors import AwsError
from keepq.model.limits import Limits
from keepq.model.sqs_errors import KmsDisabled
from keepq.queues.directory import Directory, QueueEntry, arn_of, backlog_of
from keepq.queues.misbehaviour import Faults
from keepq.queues.opener import Opened, Opener
from keepq.queues.payloads import Payloads
from keepq.queues.reply_room import ReplyRoom
from keepq.queues.waiters import Waiters
from keepq.store.catalog import Catalog, retried
from keepq.store.protocol import Store
from keepq.store.records import (
    Backlog,
    Claim,
    ClaimRequest,
    DeadLetterRoute,
    Release,
    StoredMessage,
)

_UNFINISHED_CLAIMS_MAX = 8
"""How many slices of dead or expired messages a poll clears after its time is up."""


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
    room: ReplyRoom | None = None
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
        clock: Clock,
        limits: Limits,
    ) -> None:
        self.catalog = catalog
        self._store = store
        self._directory = directory
        self._opener = Opener(store, payloads)
        self._waiters = waiters
        self._faults = faults
        self._clock = clock
        self._limits = limits
        self._ending = False
        directory.queues.watch(self._wake_on_change)

    def end(self) -> None:
        """Answer the polls that are waiting, and let no later one wait."""
        self._ending = True
        self._waiters.wake_everyone()

    def wake_after_delete(self, backlog: Backlog) -> None:
        if backlog.fifo or self._limits.max_in_flight:
            self._waiters.wake(backlog.id)  # A group, or room in flight, may be free now.

    async def run(self, caller: Caller, address: Address, poll: Poll) -> Polled:
        return await self._run_from(self._clock.steady_ms(), caller, address, poll)

    @retried
    async def _run_from(
        self, started_at_ms: float, caller: Caller, address: Address, poll: Poll
    ) -> Polled:
        overtime_claims = 0
        while True:
            queue = await self._directory.find(caller, address, "ReceiveMessage")
            backlog = backlog_of(queue)
            asked_at_ms = self._clock.steady_ms()
            if poll.is_abandoned():
                self._waiters.wake(backlog.id)  # In case this poll was the one woken for work.
                return Polled(queue, Claim(messages=[]), [], asked_at_ms)
            with self._waiters.watch(backlog) as watch:
                wait_ms = poll.wait_ms
                if wait_ms is None:
                    wait_ms = queue.value.settings.receive_wait_s * 1000
                claim = await self._claim_in_turn(queue, poll, wait_ms, asked_at_ms)
                poll.wait_ms = wait_ms  # The claim has shown that the settings are current.
                opened = await self._open(queue, claim, poll.limit)
                if opened and poll.is_abandoned():
                    # The answer to the first try of a repeated attempt may have arrived.
                    if not claim.replayed:
                        await self._unclaim(address, [message for message, _ in opened])
                    opened = []
                    break
                if opened or self._ending or (poll.limit == 0 and claim.next_in_ms == 0):
                    break
                remaining_ms = started_at_ms + wait_ms - self._clock.steady_ms()
                if remaining_ms <= 0:
                    overtime_claims += 1
                    if not claim.unfinished or overtime_claims > _UNFINISHED_CLAIMS_MAX:
                        break
                elif not claim.unfinished:
                    woken = await watch.sleep(poll.limit, remaining_ms, poll.abandoned)
                    if not woken or self._ending:
                        break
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

    async def _claim_in_turn(
        self, queue: QueueEntry, poll: Poll, wait_ms: int, asked_at_ms: float
    ) -> Claim:
        if poll.room is None:
            return await self._claim(queue, poll, wait_ms, asked_at_ms)
        poll.max_bytes, claimed_bytes = await poll.room.enter(queue.id), 0
        try:
            if poll.is_abandoned():
                self._waiters.wake(backlog_of(queue).id)  # In case it was woken for work.
                return Claim(messages=[])
            claim = await self._claim(queue, poll, wait_ms, self._clock.steady_ms())
            claimed_bytes = sum(len(message.payload.data) for message in claim.messages)
            return claim
        finally:
            poll.room.leave(queue.id, poll.max_bytes, claimed_bytes)

    async def _claim(
        self, queue: QueueEntry, poll: Poll, wait_ms: int, asked_at_ms: float
    ) -> Claim:
        settings = queue.value.settings
        backlog = backlog_of(queue)
        limit = poll.limit
        if limit and (faults := self._faults.of(queue)):
            limit += faults.lookahead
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
            find_next=poll.find_next or wait_ms > 0,
            groups_counted_max=poll.groups_counted_max,
        )
        claim = await self._store.claim(backlog, request)
        if claim.expired:
            self._directory.counters.of(queue.id).expired += claim.expired
        if target is not None and route is not None and claim.dead_lettered:
            self._directory.counters.of(queue.id).dead_lettered += claim.dead_lettered
            self._directory.counters.of(target.id).moved_in += claim.dead_lettered
            self._waiters.wake(route.target.id, messages=claim.dead_lettered)
        if claim.next_in_ms is not None or claim.messages:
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
        address = parse_arn(redrive.target_arn, "sqs")
        target = None if address is None else self._directory.get(address)
        if target is None or target.id == queue.id:
            return None, None  # With nowhere to go, messages stay and are delivered again.
        return target, DeadLetterRoute(
            target=backlog_of(target),
            max_receives=redrive.max_receives,
            source_arn=arn_of(queue),
            restart_retention=not self._limits.dead_letter_retention_from_send,
        )

    @retried
    async def _unclaim(self, address: Address, messages: Sequence[StoredMessage]) -> None:
        backlog = backlog_of(await self._directory.find_unguarded(address))
        releases = [Release(receipt=message.receipt, unclaim=True) for message in messages]
        await self._store.release(backlog, releases)
        self._waiters.wake(backlog.id, messages=len(messages))

    def _wake_on_change(self, before: QueueEntry | None, after: QueueEntry | None) -> None:
        # The queue may be gone, or have a new backlog, a shorter delay or another policy.
        if before is not None:
            self._waiters.wake_all(backlog_of(before).id)
