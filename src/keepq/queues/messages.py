"""Sends, receives, deletes and hides messages. A list of results matches its list of entries."""

import asyncio
from collections.abc import Sequence

from keepq.model.address import Address, Caller
from keepq.model.errors import AwsError, invalid_value
from keepq.model.limits import Limits
from keepq.model.message_rules import (
    check_batch_identifiers,
    check_draft,
    check_receive,
    check_visibility,
    message_size_bytes,
)
from keepq.model.messages import Delivery, Draft, Sent
from keepq.model.queues import VISIBILITY_S_MAX
from keepq.model.sqs_errors import (
    KmsDisabled,
    OverLimit,
    ReceiptHandleExpired,
    ReceiptHandleIsInvalid,
)
from keepq.queues.deliveries import delivery_of
from keepq.queues.directory import Directory, QueueEntry, backlog_of
from keepq.queues.handles import Handles
from keepq.queues.misbehaviour import Faults
from keepq.queues.outgoing import new_message, sequence_number
from keepq.queues.payloads import Payloads
from keepq.queues.polls import Poll, Polls
from keepq.queues.reply_room import ReplyRoom
from keepq.queues.throttle import Throttle
from keepq.queues.waiters import Waiters
from keepq.store.catalog import Catalog, retried
from keepq.store.protocol import Store
from keepq.store.records import Outcome, Receipt


class Messages:
    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        directory: Directory,
        payloads: Payloads,
        waiters: Waiters,
        polls: Polls,
        faults: Faults,
        throttle: Throttle,
        limits: Limits,
    ) -> None:
        self.catalog = catalog
        self._store = store
        self._directory = directory
        self._payloads = payloads
        self._waiters = waiters
        self._polls = polls
        self._faults = faults
        self._throttle = throttle
        self._limits = limits
        self._handles = Handles(store.secret)

    @retried
    async def send(self, caller: Caller, address: Address, draft: Draft) -> Sent:
        queue = await self._directory.find(caller, address, "SendMessage")
        try:
            checked = check_draft(draft, queue.value.settings, self._limits)
        except AwsError:
            await self._directory.confirm(queue)
            raise
        [sent] = await self._append(caller, queue, [checked])
        return sent

    @retried
    async def send_batch(
        self, caller: Caller, address: Address, drafts: Sequence[Draft]
    ) -> list[Sent | AwsError]:
        queue = await self._directory.find(caller, address, "SendMessage")
        checked: list[Draft | AwsError] = []
        for draft in drafts:
            try:
                check_batch_identifiers(draft, queue.value.settings)
            except AwsError:
                await self._directory.confirm(queue)
                raise
            try:
                checked.append(check_draft(draft, queue.value.settings, self._limits))
            except AwsError as error:
                checked.append(error)
        valid = [each for each in checked if isinstance(each, Draft)]
        if len(valid) < len(drafts):
            await self._directory.confirm(queue)
        sent = iter(await self._append(caller, queue, valid))
        return [each if isinstance(each, AwsError) else next(sent) for each in checked]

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
        room: ReplyRoom | None = None,
    ) -> list[Delivery]:
        """`abandoned` is done once the client has gone. From then on the poll takes nothing."""
        queue = await self._directory.find(caller, address, "ReceiveMessage")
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
            room=room,
        )
        polled = await self._polls.run(caller, address, poll)
        if polled.claim.over_limit and not queue.value.settings.fifo and poll.wait_ms == 0:
            raise OverLimit(
                f"The queue has reached its limit of {self._limits.max_in_flight}"
                " messages in flight."
            )
        if not polled.opened:
            self._directory.counters.of(polled.queue.id).empty_receives += 1
        return [delivery_of(polled.queue, *each, self._handles) for each in polled.opened]

    @retried
    async def delete(
        self, caller: Caller, address: Address, handles: Sequence[str]
    ) -> list[AwsError | None]:
        queue = await self._directory.find(caller, address, "DeleteMessage")
        self._throttle.admit(queue, "delete")
        backlog = backlog_of(queue)
        errors: list[AwsError | None] = [None] * len(handles)
        receipts: dict[int, Receipt] = {}
        for index, handle in enumerate(handles):
            try:
                receipts[index] = self._receipt(queue, handle)
            except AwsError as error:
                errors[index] = error
        if any(errors):
            await self._directory.confirm(queue)
        if faults := self._faults.of(queue):
            outcomes = await faults.delete(queue, list(receipts.values()))
        else:
            outcomes = await self._store.delete(backlog, list(receipts.values()))
        for index, outcome in zip(receipts, outcomes, strict=True):
            if outcome is Outcome.LAPSED:
                errors[index] = ReceiptHandleExpired(handles[index])
        self._directory.counters.of(queue.id).deleted += errors.count(None)
        self._polls.wake_after_delete(backlog)
        return errors

    @retried
    async def change_visibility(
        self, caller: Caller, address: Address, changes: Sequence[tuple[str, int]]
    ) -> list[AwsError | None]:
        """Each change is a receipt handle and a timeout in seconds."""
        queue = await self._directory.find(caller, address, "ChangeMessageVisibility")
        backlog = backlog_of(queue)
        errors: list[AwsError | None] = [None] * len(changes)
        hides: dict[int, tuple[Receipt, int]] = {}
        for index, (handle, visibility_s) in enumerate(changes):
            try:
                check_visibility(visibility_s)
                hides[index] = self._receipt(queue, handle), visibility_s * 1000
            except AwsError as error:
                errors[index] = error
        if any(errors):
            await self._directory.confirm(queue)
        outcomes = await self._store.hide(
            backlog,
            list(hides.values()),
            old_may_shorten=self._limits.old_handles_shorten_visibility,
        )
        for index, outcome in zip(hides, outcomes, strict=True):
            handle, visibility_s = changes[index]
            errors[index] = _visibility_error(outcome, handle, visibility_s)
            if outcome is Outcome.DONE:
                self._waiters.wake(backlog.id, in_ms=visibility_s * 1000)
        return errors

    async def _append(self, caller: Caller, queue: QueueEntry, drafts: list[Draft]) -> list[Sent]:
        self._throttle.admit(queue, "send")
        settings = queue.value.settings
        backlog = backlog_of(queue)
        try:
            key_id = await self._payloads.key_for(queue)
        except KmsDisabled:
            await self._directory.confirm(queue)
            raise
        messages = [
            new_message(draft, settings, caller.principal_id, self._payloads, key_id)
            for draft in drafts
        ]
        accepted = await self._store.send([(backlog, message) for message in messages])
        counters = self._directory.counters.of(queue.id)
        sent = []
        count_by_delay: dict[int, int] = {}
        for draft, message, each in zip(drafts, messages, accepted, strict=True):
            if each.duplicate:
                counters.deduplicated += 1
            else:
                counters.sent += 1
                counters.sent_bytes += message_size_bytes(draft)
            count_by_delay[message.delay_ms] = count_by_delay.get(message.delay_ms, 0) + 1
            sent.append(Sent(each.message_id, sequence_number(each.sequence, settings)))
        for delay_ms, count in count_by_delay.items():
            self._waiters.wake(backlog.id, messages=count, in_ms=delay_ms + backlog.fifo_delay_ms)
        return sent

    def _receipt(self, queue: QueueEntry, handle: str) -> Receipt:
        receipt = self._handles.read(queue.id, handle)
        if receipt is None:
            raise ReceiptHandleIsInvalid(
                f'The input receipt handle "{handle}" is not a valid receipt handle.'
            )
        return receipt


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
