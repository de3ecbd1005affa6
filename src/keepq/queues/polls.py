"""Claims messages from a queue, and waits for them if need be."""

import asyncio
from collections.abc import Sequence

from msgspec import Struct

from keepq.model.address import Address, Caller
from keepq.model.clock import Clock
from keepq.model.limits import Limits
from keepq.model.sqs_errors import OverLimit
from keepq.queues.directory import Directory, QueueEntry, arn_of, backlog_of
from keepq.queues.waiters import Waiters
from keepq.store.catalog import Catalog, retried
from keepq.store.protocol import Store
from keepq.store.records import Claim, ClaimRequest, DeadLetterRoute, Release, StoredMessage

_UNFINISHED_CLAIMS_MAX = 8
"""How many slices of dead or expired messages a poll clears after its time is up."""


class Poll(Struct, kw_only=True):
    limit: int
    visibility_s: int | None
    attempt_id: str | None
    wait_ms: int
    abandoned: asyncio.Future[None] | None
    """Done once nobody is left to take the messages."""

    def is_abandoned(self) -> bool:
        return self.abandoned is not None and self.abandoned.done()


class Polls:
    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        directory: Directory,
        waiters: Waiters,
        clock: Clock,
        limits: Limits,
    ) -> None:
        self.catalog = catalog
        self._store = store
        self._directory = directory
        self._waiters = waiters
        self._clock = clock
        self._limits = limits
        self._ending = False
        directory.queues.watch(self._wake_on_change)

    def end(self) -> None:
        """Answer the polls that are waiting, and let no later one wait."""
        self._ending = True
        self._waiters.wake_everyone()

    async def run(
        self, caller: Caller, address: Address, poll: Poll
    ) -> tuple[QueueEntry, list[StoredMessage]]:
        deadline_ms = self._clock.steady_ms() + poll.wait_ms
        return await self._run_until(deadline_ms, caller, address, poll)

    @retried
    async def _run_until(
        self, deadline_ms: float, caller: Caller, address: Address, poll: Poll
    ) -> tuple[QueueEntry, list[StoredMessage]]:
        overtime_claims = 0
        while True:
            queue = await self._directory.find(caller, address)
            backlog_id = backlog_of(queue).id
            if poll.is_abandoned():
                self._waiters.wake(backlog_id)  # In case this poll was the one woken for work.
                return queue, []
            with self._waiters.watch(backlog_id) as watch:
                claim = await self._claim(queue, poll)
                if claim.messages and poll.is_abandoned():
                    # The answer to the first try of a repeated attempt may have arrived.
                    if not claim.replayed:
                        await self._unclaim(caller, address, claim.messages)
                    return queue, []
                if claim.messages or self._ending:
                    return queue, claim.messages
                remaining_ms = deadline_ms - self._clock.steady_ms()
                if remaining_ms <= 0:
                    overtime_claims += 1
                    if not claim.unfinished or overtime_claims > _UNFINISHED_CLAIMS_MAX:
                        return queue, []
                elif not claim.unfinished:
                    woken = await watch.sleep(poll.limit, remaining_ms, poll.abandoned)
                    if not woken or self._ending:
                        return queue, []

    async def _claim(self, queue: QueueEntry, poll: Poll) -> Claim:
        settings = queue.value.settings
        backlog = backlog_of(queue)
        route = await self._dead_letter_route(queue)
        visibility_s = settings.visibility_s if poll.visibility_s is None else poll.visibility_s
        request = ClaimRequest(
            limit=poll.limit,
            hide_ms=visibility_s * 1000,
            attempt_id=poll.attempt_id if settings.fifo else None,
            dead_letter=route,
            max_in_flight=self._limits.max_in_flight or None,
            lookahead=self._limits.fifo_lookahead or None,
            find_next=poll.wait_ms > 0,
        )
        asked_at_ms = self._clock.steady_ms()
        claim = await self._store.claim(backlog, request)
        if claim.over_limit and not settings.fifo and poll.wait_ms == 0:
            raise OverLimit(
                f"The queue has reached its limit of {request.max_in_flight} messages in flight."
            )
        if route is not None and claim.dead_lettered:
            self._waiters.wake(route.target.id, messages=claim.dead_lettered)
        if claim.next_in_ms is not None or claim.messages:
            next_in_ms = request.hide_ms if claim.next_in_ms is None else claim.next_in_ms
            # The store counted from some moment during the call. Too early only costs a look.
            elapsed_ms = int(self._clock.steady_ms() - asked_at_ms)
            self._waiters.wake(backlog.id, in_ms=next_in_ms - elapsed_ms)
        return claim

    async def _dead_letter_route(self, queue: QueueEntry) -> DeadLetterRoute | None:
        redrive = queue.value.settings.redrive
        if redrive is None:
            return None
        target = await self._directory.look_up_arn(redrive.target_arn)
        if target is None:
            return None  # With nowhere to go, messages stay and are delivered again.
        return DeadLetterRoute(
            target=backlog_of(target),
            max_receives=redrive.max_receives,
            source_arn=arn_of(queue),
            restart_retention=not self._limits.dead_letter_retention_from_send,
        )

    @retried
    async def _unclaim(
        self, caller: Caller, address: Address, messages: Sequence[StoredMessage]
    ) -> None:
        backlog = backlog_of(await self._directory.find(caller, address))
        releases = [Release(receipt=message.receipt, unclaim=True) for message in messages]
        await self._store.release(backlog, releases)
        self._waiters.wake(backlog.id, messages=len(messages))

    def _wake_on_change(self, before: QueueEntry | None, after: QueueEntry | None) -> None:
        # The queue may be gone, or have a new backlog or a shorter delay.
        if before is not None:
            self._waiters.wake_all(backlog_of(before).id)
