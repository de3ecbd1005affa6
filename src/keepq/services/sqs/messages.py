"""The actions on messages. A list of results matches its list of entries."""

import asyncio
from collections.abc import Sequence
from typing import Literal

from keepq.base.address import Address, Caller
from keepq.base.clock import Clock
from keepq.base.errors import AwsError, KmsDisabled, OverLimit, invalid_value
from keepq.base.limits import Limits
from keepq.base.messages import OutgoingMessage, Sent
from keepq.http.budgets import ReceiveLimiter
from keepq.resources.core import Core
from keepq.services.sqs.directory import Directory, QueueEntry, storage_of
from keepq.services.sqs.errors import (
    ReceiptHandleExpired,
    ReceiptHandleIsInvalid,
    RequestThrottled,
)
from keepq.services.sqs.message_rules import (
    body_md5,
    check_batch_identifiers,
    check_outgoing,
    check_receive,
    check_visibility,
)
from keepq.services.sqs.payloads import Payloads, fifo_sequence_number
from keepq.services.sqs.polls import Poll, Polls
from keepq.services.sqs.received import Handles, ReceivedMessage
from keepq.services.sqs.writer import Writer
from keepq.store.catalog import retried
from keepq.store.records import VISIBILITY_S_MAX, Outcome, Receipt

_LAPSED = Outcome.LAPSED
Action = Literal["send", "receive", "delete"]


class Throttle:
    """A token bucket for each queue and action, which holds one second's calls."""

    def __init__(self, directory: Directory, clock: Clock, limits: Limits) -> None:
        self._clock = clock
        self._limits = limits
        self._buckets: dict[int, dict[Action, tuple[float, float]]] = {}
        directory.collection.watch(self._forget_deleted)

    def admit(self, queue: QueueEntry, action: Action) -> None:
        settings = queue.value.settings
        if not settings.fifo:
            return
        if settings.throughput_limit == "perMessageGroupId":
            per_second = self._limits.fifo_high_throughput_calls_per_second
        else:
            per_second = self._limits.fifo_calls_per_second
        if not per_second:
            return
        now_ms = self._clock.steady_ms()
        buckets = self._buckets.setdefault(queue.id, {})
        tokens, counted_at_ms = buckets.get(action, (per_second, now_ms))
        tokens = min(per_second, tokens + (now_ms - counted_at_ms) * per_second / 1000)
        if tokens < 1:
            raise RequestThrottled("Request is throttled.")
        buckets[action] = (tokens - 1, now_ms)

    def _forget_deleted(self, before: QueueEntry | None, after: QueueEntry | None) -> None:
        if before is not None and after is None:
            self._buckets.pop(before.id, None)


class Messages:
    def __init__(
        self, core: Core, directory: Directory, payloads: Payloads, writer: Writer, polls: Polls
    ) -> None:
        self.catalog = core.catalog
        self._store = core.store
        self._limits = core.limits
        self._directory = directory
        self._payloads = payloads
        self._writer = writer
        self._polls = polls
        self._faults = polls.faults
        self._throttle = Throttle(directory, core.clock, core.limits)

    @retried
    async def send(self, caller: Caller, address: Address, message: OutgoingMessage) -> Sent:
        queue = await self._directory.find_cached(caller, address, "SendMessage")
        try:
            checked = check_outgoing(message, queue.value.settings, self._limits)
        except AwsError:
            await self._directory.confirm(queue)
            raise
        [sent] = await self._enqueue(caller, queue, [checked])
        return sent

    @retried
    async def send_batch(
        self, caller: Caller, address: Address, messages: Sequence[OutgoingMessage]
    ) -> list[Sent | AwsError]:
        queue = await self._directory.find_cached(caller, address, "SendMessage")
        settings = queue.value.settings
        valid = []
        errors: dict[int, AwsError] = {}
        try:
            if settings.fifo:
                for message in messages:
                    check_batch_identifiers(message, settings)
        except AwsError:
            await self._directory.confirm(queue)
            raise
        for index, message in enumerate(messages):
            try:
                valid.append(check_outgoing(message, settings, self._limits))
            except AwsError as error:
                errors[index] = error
        if errors:
            await self._directory.confirm(queue)
        results: list[Sent | AwsError] = [*await self._enqueue(caller, queue, valid)]
        for index, refusal in errors.items():
            results.insert(index, refusal)
        return results

    async def receive(
        self,
        caller: Caller,
        address: Address,
        *,
        limit: int = 1,
        wait_s: int | None = None,
        visibility_s: int | None = None,
        attempt_id: str | None = None,
        abandoned: asyncio.Future[None] | None = None,
        limiter: ReceiveLimiter | None = None,
    ) -> list[ReceivedMessage]:
        """`abandoned` is done once the client has gone. From then on the poll takes nothing."""
        queue = await self._directory.find_cached(caller, address, "ReceiveMessage")
        check_receive(limit=limit, wait_s=wait_s, visibility_s=visibility_s, attempt_id=attempt_id)
        self._throttle.admit(queue, "receive")
        if faults := self._faults.of(queue):
            is_short = (queue.value.settings.receive_wait_s if wait_s is None else wait_s) == 0
            if is_short and faults.empties_short_poll():
                self._directory.counters.of(queue.id).empty_receives += 1
                return []
        poll = Poll(
            limit=limit,
            hide_ms=None if visibility_s is None else visibility_s * 1000,
            attempt_id=attempt_id,
            wait_ms=None if wait_s is None else wait_s * 1000,
            abandoned=abandoned,
            limiter=limiter,
        )
        result = await self._polls.run(caller, address, poll, queue)
        if result.over_limit and not queue.value.settings.fifo and poll.wait_ms == 0:
            raise OverLimit(
                f"The queue has reached its limit of {self._limits.max_in_flight}"
                " messages in flight."
            )
        if not result.messages:
            self._directory.counters.of(queue.id).empty_receives += 1
        return result.messages

    @retried
    async def delete(
        self, caller: Caller, address: Address, handles: Sequence[str]
    ) -> list[AwsError | None]:
        queue = await self._directory.find_cached(caller, address, "DeleteMessage")
        self._throttle.admit(queue, "delete")
        receipts = [*map(Handles(self._store.secret, queue.id).read, handles)]
        valid = [*filter(None, receipts)]
        if len(valid) < len(handles):
            await self._directory.confirm(queue)
        outcomes = await (self._faults.of(queue) or self._writer).delete(storage_of(queue), valid)
        if len(valid) == len(handles) and _LAPSED not in outcomes:
            return [None] * len(handles)
        remaining = iter(outcomes)
        errors: list[AwsError | None] = []
        for handle, receipt in zip(handles, receipts, strict=True):
            if receipt is None:
                errors.append(_invalid_handle(handle))
            else:
                errors.append(ReceiptHandleExpired(handle) if next(remaining) is _LAPSED else None)
        return errors

    @retried
    async def change_visibility(
        self, caller: Caller, address: Address, changes: Sequence[tuple[str, int]]
    ) -> list[AwsError | None]:
        """Each change is a receipt handle and a timeout in seconds."""
        queue = await self._directory.find_cached(caller, address, "ChangeMessageVisibility")
        storage = storage_of(queue)
        errors: list[AwsError | None] = [None] * len(changes)
        hides: dict[int, tuple[Receipt, int]] = {}
        handles = Handles(self._store.secret, queue.id)
        for index, (handle, visibility_s) in enumerate(changes):
            try:
                check_visibility(visibility_s)
                if (receipt := handles.read(handle)) is None:
                    raise _invalid_handle(handle)
                hides[index] = receipt, visibility_s * 1000
            except AwsError as error:
                errors[index] = error
        if any(errors):
            await self._directory.confirm(queue)
        outcomes = await self._store.change_visibility(
            storage,
            list(hides.values()),
            old_may_shorten=self._limits.old_handles_shorten_visibility,
        )
        for index, outcome in zip(hides, outcomes, strict=True):
            handle, visibility_s = changes[index]
            errors[index] = _visibility_error(outcome, handle, visibility_s)
            if outcome is Outcome.DONE:
                self._writer.waiters.wake(storage.id, in_ms=visibility_s * 1000)
        return errors

    async def _enqueue(
        self, caller: Caller, queue: QueueEntry, messages: list[OutgoingMessage]
    ) -> list[Sent]:
        self._throttle.admit(queue, "send")
        settings = queue.value.settings
        storage = storage_of(queue)
        try:
            key_id = await self._payloads.key_for(queue)
        except KmsDisabled:
            await self._directory.confirm(queue)
            raise
        digests = [body_md5(message.body) for message in messages]
        new = self._payloads.new_messages(messages, digests, settings, caller.principal_id, key_id)
        results = await self._writer.enqueue([(storage, message) for message in new])
        sent = []
        for place, accepted in enumerate(results):
            number = fifo_sequence_number(accepted.sequence) if storage.fifo else None
            sent.append(Sent(accepted.message_id, number, digests[place], accepted.duplicate))
        return sent


def _invalid_handle(handle: str) -> AwsError:
    return ReceiptHandleIsInvalid(
        f'The input receipt handle "{handle}" is not a valid receipt handle.'
    )


def _visibility_error(outcome: Outcome, handle: str, visibility_s: int) -> AwsError | None:
    match outcome:
        case Outcome.GONE:
            reason = "Message does not exist or is not available for visibility timeout change."
            return invalid_value("ReceiptHandle", handle, reason)
        case Outcome.LAPSED:
            return ReceiptHandleExpired(handle)
        case Outcome.TOO_LONG:
            reason = (
                "Total VisibilityTimeout for the message is beyond the limit"
                f" [{VISIBILITY_S_MAX} seconds]."
            )
            return invalid_value("VisibilityTimeout", visibility_s, reason)
    return None
