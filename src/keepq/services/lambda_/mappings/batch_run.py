"""One batch of one mapping, from its first claim until each message is deleted or given back."""

import asyncio
import logging
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import Struct, structs

from keepq.base.address import Address, Caller
from keepq.base.clock import Clock
from keepq.base.errors import AccessDenied, KmsDisabled, ServiceUnavailable
from keepq.base.limits import Limits
from keepq.base.messages import Failure
from keepq.base.tasks import TimeSlice
from keepq.patterns import Pattern
from keepq.services.lambda_.documents import EventSourceMapping, Result, Runnable
from keepq.services.lambda_.mappings.batches import (
    Batch,
    BatchOutcome,
    backoff_ms,
    failure_in,
    outcome_of,
    passes,
    record_of,
    size_on_attempt,
)
from keepq.services.lambda_.runtime.runner import START_UP_S_MAX, Runner
from keepq.services.sqs.consumers import Consumers, Return
from keepq.services.sqs.documents import QueueSettings
from keepq.services.sqs.polls import Poll
from keepq.services.sqs.received import ReceivedMessage
from keepq.store.records import Discard
from keepq.telemetry.counters import CounterTable, FunctionCounters, MappingCounters

_CLAIM_MESSAGES_MAX = 500
"""A larger batch takes several claims, so that none holds other requests up."""
_MARGIN_MS = 2_000
"""For settling a batch after its time has run out."""
_GATHERING_MS = 2_000
"""For the claims themselves, on top of the window."""
_THROTTLED_WAIT_MS = 1_000
_VISIBILITY_S_MIN = 1
"""With none at all, a failing message would run without a pause."""
_SETTLE_RETRY_FIRST_MS = 100
_SETTLE_RETRY_LONGEST_MS = 1_000
_FILTERED = Discard("filtered")

logger = logging.getLogger(__name__)


class MappingSnapshot(Struct, frozen=True, kw_only=True):
    """A mapping with everything that it refers to, as of one moment."""

    mapping: EventSourceMapping
    mapping_id: int
    filters: Sequence[Pattern]
    caller: Caller
    queue: Address
    settings: QueueSettings
    filtered_to: Address | None
    function: Runnable
    outdated: asyncio.Future[None]
    """Done once any of this has changed, or the server is stopping."""
    mapping_counters: CounterTable[MappingCounters]
    function_counters: CounterTable[FunctionCounters]

    def counters(self) -> MappingCounters:
        return self.mapping_counters.of(self.mapping_id)


class BatchRun:
    def __init__(
        self,
        snapshot: MappingSnapshot,
        consumers: Consumers,
        clock: Clock,
        limits: Limits,
        *,
        window_ms: int,
    ) -> None:
        if snapshot.function.weighted:
            snapshot = structs.replace(snapshot, function=snapshot.function.drawn())
        self._snapshot = snapshot
        self._consumers = consumers
        self._clock = clock
        self._limits = limits
        self._batch = Batch(
            snapshot.mapping,
            fifo=snapshot.settings.fifo,
            window_ms=window_ms,
            size_for=self._size_for,
        )
        self._run_ms = (START_UP_S_MAX + snapshot.function.program.timeout_s) * 1000 + _MARGIN_MS
        self._hide_ms = window_ms + _GATHERING_MS + self._run_ms
        self._request_id = str(uuid.uuid4())
        self._was_paused = False
        self.more_ready = False
        self.ready_groups = 0

    @property
    def messages(self) -> list[ReceivedMessage]:
        return self._batch.messages

    @property
    def next_size(self) -> int:
        return self._batch.next_size

    async def gather(
        self, *, likely_size: int, max_groups: int | None, groups_counted_max: int
    ) -> None:
        """Fill the batch until it closes. It may be empty, if others took the messages.

        The first claim stops at `likely_size`, or each small batch of retries would claim a full
        one and give most of it back.
        """
        snapshot, batch = self._snapshot, self._batch
        while batch.free_places and not snapshot.outdated.done():
            slice_size = min(
                _CLAIM_MESSAGES_MAX, batch.free_places if self.messages else likely_size
            )
            poll = Poll(
                limit=min(batch.free_places, slice_size),
                hide_ms=self._hide_ms,
                wait_ms=batch.window_left_ms(self._clock.steady_ms()),
                abandoned=snapshot.outdated,
                max_bytes=batch.free_bytes,
                max_groups=max_groups,
                groups_counted_max=groups_counted_max,
                find_next=True,
            )
            try:
                received = await self._consumers.take(snapshot.caller, snapshot.queue, poll)
            except KmsDisabled:
                if not self.messages:
                    raise
                return  # Those that were ahead of the locked one still run.
            self.more_ready, self.ready_groups = received.more_ready, received.ready_groups
            await self._distribute(received.messages)
            # Without a window, a claim that was cut into slices still counts as one.
            sliced = len(received.messages) == slice_size and self.has_time_to_run(
                _GATHERING_MS // 2
            )
            in_window = received.messages and batch.window_left_ms(self._clock.steady_ms())
            if not (in_window or sliced):
                return

    def has_time_to_run(self, spare_ms: int = 0) -> bool:
        """False after a long pause or a jump of the clock: the batch could reappear midway."""
        claimed_at_ms = self.messages[0].claimed_at_ms if self.messages else self._clock.steady_ms()
        return self._clock.steady_ms() + self._run_ms + spare_ms <= claimed_at_ms + self._hide_ms

    async def give_back(self, *, wait_ms: int = 0, failure: Failure | None = None) -> None:
        """As if the batch had never been claimed, but for the note."""
        await self._unclaim(self.messages, wait_ms=wait_ms, failure=failure)

    async def run(self, runner: Runner) -> Result:
        event = self._batch.event()
        counters = self._snapshot.counters()
        run = counters.begin()
        counters.invoked += len(self.messages)
        status = None
        try:
            result = await runner.invoke(
                self._snapshot.function,
                event,
                request_id=self._request_id,
                keep_hidden=self._keep_hidden,
                trace_headers=[each.content.trace_header for each in self.messages],
            )
            status = result.status
            return result
        except asyncio.CancelledError:
            text = "The server stopped before the function had finished."
            failure = self._noted(Failure(error_type="ServerStopped", message=text))
            await self.give_back(failure=failure)
            raise
        finally:
            self._snapshot.counters().end(run, status)

    async def settle(self, result: Result, *, reports_items: bool) -> None:
        snapshot = self._snapshot
        if result.never_ran and not self._limits.failed_load_spends_receive:
            # Without a wait, since another node may be able to run them. This one pauses.
            await self.give_back(failure=self._noted(failure_in(result.payload)))
            return
        outcome = outcome_of(
            self.messages,
            result,
            reports_items=reports_items,
            keeps_order=snapshot.settings.fifo and self._limits.fifo_failure_holds_group,
        )
        snapshot.counters().failed += len(outcome.failed)
        throttled = result.status == "throttled"
        await self._persist(partial(self._carry_out, outcome, throttled=throttled), self.messages)

    async def _keep_hidden(self) -> None:
        self._was_paused = True
        returns = [Return(message, self._run_ms) for message in self.messages]
        await self._consumers.hide(self._snapshot.queue, returns)

    async def _unclaim(
        self,
        messages: Sequence[ReceivedMessage],
        *,
        wait_ms: int = 0,
        failure: Failure | None = None,
    ) -> None:
        returns = [Return(message, wait_ms, unclaim=True, failure=failure) for message in messages]
        if returns:
            await self._persist(partial(self._release, returns), messages)

    async def _persist(
        self, carry_out: Callable[[], Awaitable[None]], messages: Sequence[ReceivedMessage]
    ) -> None:
        """Outlast an outage of the store, or work is done again and unused receives are spent."""
        task = asyncio.current_task()
        assert task is not None
        try:
            if not task.cancelling():
                return await self._retry(carry_out, messages[-1].claimed_at_ms + self._hide_ms)
        except asyncio.CancelledError:
            with suppress(ServiceUnavailable):
                await carry_out()  # A stop leaves time for one more try.
            raise
        return await carry_out()

    async def _retry(self, carry_out: Callable[[], Awaitable[None]], until_ms: float) -> None:
        snapshot = self._snapshot
        retry_ms = _SETTLE_RETRY_FIRST_MS
        while True:
            try:
                return await carry_out()
            except ServiceUnavailable as error:
                if self._clock.steady_ms() + retry_ms >= until_ms:
                    raise
                if retry_ms == _SETTLE_RETRY_FIRST_MS:
                    logger.warning(
                        "A batch from %s waits to be settled: %s",
                        snapshot.queue.name,
                        error.message,
                    )
            await self._clock.sleep(retry_ms)
            retry_ms = min(retry_ms * 2, _SETTLE_RETRY_LONGEST_MS)

    async def _carry_out(self, outcome: BatchOutcome, *, throttled: bool) -> None:
        """Safe to repeat: a receipt deletes, or gives its receive back, only once."""
        snapshot = self._snapshot
        noted = {failure: self._noted(failure) for failure in set(outcome.failed.values())}
        done, returns = [], []
        for message in self.messages:
            if failure := outcome.failed.get(message.message_id):
                wait_ms = self._retry_wait_ms(message)
                returns.append(Return(message, wait_ms=wait_ms, failure=noted[failure]))
            elif message.message_id in outcome.held_back:
                # Behind a failed message of its group, it waits anyway.
                wait_ms = _THROTTLED_WAIT_MS if throttled else 0
                returns.append(Return(message, wait_ms=wait_ms, unclaim=True))
            else:
                done.append(message)
        try:
            await self._consumers.delete(snapshot.caller, snapshot.queue, done)
        except AccessDenied:
            undeleted = [Return(message, wait_ms=self._retry_wait_ms(message)) for message in done]
            await self._release(undeleted + returns)
            raise
        await self._release(returns)
        snapshot.counters().deleted += len(done)

    async def _distribute(self, claimed: Sequence[ReceivedMessage]) -> None:
        """Each message joins the batch, is filtered out, or waits for the next batch."""
        snapshot = self._snapshot
        snapshot.counters().polled += len(claimed)
        unmatched, overflow = [], []
        now_ms = self._clock.steady_ms()
        time_slice = TimeSlice()
        for message in claimed:
            if snapshot.filters and time_slice.is_over():
                await time_slice.pause()
            record = record_of(message, snapshot.queue)
            if not passes(snapshot.filters, record):
                unmatched.append(message)
            elif not self._batch.add(message, msgspec.json.encode(record), now_ms):
                overflow.append(message)
        await self._unclaim(overflow)
        try:
            if unmatched and snapshot.filtered_to is not None:
                await self._consumers.divert(
                    snapshot.caller, snapshot.queue, unmatched, snapshot.filtered_to
                )
            elif unmatched:
                await self._consumers.discard(snapshot.caller, snapshot.queue, unmatched, _FILTERED)
        except (AccessDenied, ServiceUnavailable):
            await self._unclaim(unmatched)
            raise
        if unmatched:
            snapshot.counters().filtered += len(unmatched)
            snapshot.function_counters.of(snapshot.function.function_id).filtered += len(unmatched)

    def _retry_wait_ms(self, message: ReceivedMessage) -> int:
        if backoff := self._snapshot.mapping.retry_backoff:
            return backoff_ms(backoff, message.receive_count)
        since_claim_ms = self._clock.steady_ms() - message.claimed_at_ms
        visibility_s = max(self._snapshot.settings.visibility_s, _VISIBILITY_S_MIN)
        return max(0, int(visibility_s * 1000 - since_claim_ms))

    def _size_for(self, attempt: int, batch_size: int) -> int:
        if not self._limits.retries_in_smaller_batches:
            return batch_size
        redrive = self._snapshot.settings.redrive
        max_receives = redrive.max_receives if redrive else None
        return size_on_attempt(attempt, batch_size, max_receives=max_receives)

    def _noted(self, failure: Failure) -> Failure:
        if self._snapshot.queue.account != self._snapshot.function.address.account:
            # The note stays with the message, where the queue's account can read it.
            failure = Failure(error_type="Failed", message="Another account's function failed.")
        return structs.replace(
            failure,
            function_arn=self._snapshot.function.arn,
            request_id=self._request_id,
            failed_at_ms=self._clock.now_ms(),
        )

    async def _release(self, returns: Sequence[Return]) -> None:
        if self._was_paused:  # A release keeps a changed visibility, as if the handler had set it.
            await self._consumers.hide(self._snapshot.queue, returns)
        await self._consumers.release(self._snapshot.queue, returns)
