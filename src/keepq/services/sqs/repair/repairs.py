"""Redrives, deletes and edits chosen messages.

The work goes oldest first, in slices that are one transaction each, and only while its progress is
being read. So wherever it stops, every message is either where it was or where it was sent. It
leaves alone the messages that arrive after its start, and those that a consumer holds.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from functools import partial

from msgspec import Struct, structs

from keepq.base.address import Address, Caller
from keepq.base.errors import AccessDenied, AwsError, InvalidParameterValue
from keepq.base.limits import Limits
from keepq.base.messages import Content, OutgoingMessage
from keepq.base.pacing import breathe
from keepq.services.sqs.directory import Directory, QueueEntry, storage_of
from keepq.services.sqs.drops import FunctionStorage
from keepq.services.sqs.message_rules import check_outgoing
from keepq.services.sqs.move_tasks import SOURCE_ACTIONS
from keepq.services.sqs.payloads import Payloads, redriven
from keepq.services.sqs.repair.criteria import Criteria, Inspected
from keepq.services.sqs.repair.destinations import (
    SKIP_REASONS,
    Destinations,
    Routed,
    Skip,
    into_itself,
)
from keepq.services.sqs.repair.inspection import Inspection, MemoryUser, Place, arn_of_holder
from keepq.services.sqs.waiters import Waiters
from keepq.store.catalog import Catalog, retried
from keepq.store.protocol import Store
from keepq.store.records import Conflict, DocumentKey, Receipt

_SLICE_MESSAGES_MAX = 150


class Progress(Struct, frozen=True, kw_only=True):
    """The figures are for the whole of the work so far."""

    scanned: int
    total: int
    matched: int
    done: int
    skipped: dict[Skip, int]
    unreadable: int
    """Locked and damaged messages that might have matched, and were left."""
    withheld: int
    """Discarded messages that the caller has no right to."""
    finished: bool
    unmatched_ids: frozenset[str]
    """Those of the selection that have matched no message."""


_Slice = Callable[[MemoryUser, Sequence[Inspected]], Awaitable[list[Skip]]]
"""Deals with messages in one transaction, and says why it left each of those that it left."""


class Repairs:
    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        directory: Directory,
        payloads: Payloads,
        waiters: Waiters,
        inspection: Inspection,
        function_storage: FunctionStorage,
        limits: Limits,
    ) -> None:
        self.catalog = catalog
        self._store = store
        self._directory = directory
        self._payloads = payloads
        self._waiters = waiters
        self._inspection = inspection
        self._limits = limits
        self._destinations = Destinations(directory, payloads, function_storage, limits)

    def redrive(
        self, caller: Caller, place: Place, criteria: Criteria, *, to: Address | None = None
    ) -> AsyncGenerator[Progress, None]:
        """Without `to`, each message goes back to the queue that it was dead-lettered from.

        A discarded one goes to the queue or function that it was in or was meant for.
        """
        stopped_groups: set[str | None] = set()
        move = partial(self._redrive_slice, caller, to, stopped_groups)
        return self._run(caller, place, criteria, SOURCE_ACTIONS, move)

    def delete(
        self, caller: Caller, place: Place, criteria: Criteria
    ) -> AsyncGenerator[Progress, None]:
        # The number of matches tells what the bodies hold.
        reading = ("ReceiveMessage",) if criteria.reads_content else ()
        return self._run(caller, place, criteria, ("DeleteMessage", *reading), self._delete_slice)

    @retried
    async def resend(
        self,
        caller: Caller,
        address: Address,
        message_id: str,
        body: str,
        *,
        to: Address | None = None,
        sequence: int | None = None,
    ) -> tuple[Address, str]:
        """Replace a message by an edited one, and return that one's queue and id.

        It keeps its attributes. Without `to` it goes to the queue that it was dead-lettered from
        or, if there is none, to the back of its own.
        """
        queue = await self._directory.find(caller, address, "DeleteMessage")
        message = await self._inspection.message(caller, address, message_id, sequence=sequence)
        stored, old = message.stored, message.content
        if stored.state == "in-flight":
            raise _left_alone("in-flight")
        if message.unreadable == "locked":
            raise _left_alone("locked")
        target: QueueEntry | Skip
        if to is None and stored.dead_letter_source_arn:
            target = await self._destinations.by_arn(caller, stored.dead_letter_source_arn)
        else:
            target = await self._destinations.named(caller, queue, to or address)
        if isinstance(target, str):
            raise _left_alone(target)
        if target.id == queue.id and stored.dead_letter_source_arn and old and old.body == body:
            raise into_itself(queue.address)

        draft = OutgoingMessage(
            body=body,
            attributes=old.attributes if old else {},
            group_id=stored.group_id,
            deduplication_id=stored.deduplication_id,
            trace_header=old.trace_header if old else None,
        )
        try:
            draft = check_outgoing(draft, target.value.settings, self._limits)
        except AwsError:
            await self._directory.confirm(target)
            raise
        content = Content(draft.body, draft.attributes, caller.principal_id, draft.trace_header)
        move = await redriven(self._payloads, stored, content, target)
        await self._commit(queue, [stored.receipt], [Routed(move, target.id)])
        return target.address, move.replacement.message_id

    async def _run(
        self,
        caller: Caller,
        place: Place,
        criteria: Criteria,
        actions: Sequence[str],
        work: _Slice,
    ) -> AsyncGenerator[Progress, None]:
        extent = await self._inspection.extent(caller, place, *actions)
        progress = Progress(
            scanned=0,
            total=extent.total,
            matched=0,
            done=0,
            skipped={},
            unreadable=0,
            withheld=extent.withheld,
            finished=False,
            unmatched_ids=criteria.message_ids or frozenset(),
        )
        after = 0
        while not progress.finished:
            holder, page = await self._inspection.step(
                caller, place, actions, after, extent, _SLICE_MESSAGES_MAX
            )
            arn = arn_of_holder(holder)
            matches, unreadable = [], 0
            for stored in filter(criteria.admits, page.messages):
                message = await self._inspection.inspected(stored, arn)
                if criteria.matches(message):
                    matches.append(message)
                elif message.unreadable:
                    unreadable += 1
            try:
                skips = await work(holder, matches)
            except Conflict:
                await self.catalog.refresh()  # Nothing changed, so the slice is read again.
            else:
                scanned = progress.scanned + len(page.messages)
                ids = progress.unmatched_ids - {each.stored.receipt.message_id for each in matches}
                has_all_ids = criteria.message_ids is not None and not ids
                progress = structs.replace(
                    progress,
                    scanned=scanned,
                    total=max(scanned, progress.total),
                    matched=progress.matched + len(matches),
                    done=progress.done + len(matches) - len(skips),
                    skipped=dict(Counter(progress.skipped) + Counter(skips)),
                    unreadable=progress.unreadable + unreadable,
                    finished=page.next_after is None or has_all_ids,
                    unmatched_ids=ids,
                )
                after = page.next_after or after
            yield progress
            await breathe()

    async def _delete_slice(self, holder: MemoryUser, messages: Sequence[Inspected]) -> list[Skip]:
        free = [each.stored.receipt for each in messages if each.stored.state != "in-flight"]
        await self._commit(holder, free, [])
        return ["in-flight"] * (len(messages) - len(free))

    async def _redrive_slice(
        self,
        caller: Caller,
        to: Address | None,
        stopped_groups: set[str | None],
        holder: MemoryUser,
        messages: Sequence[Inspected],
    ) -> list[Skip]:
        """A FIFO group stops at a message that must wait, so that a second redrive keeps order."""
        outcomes = await self._destinations.route(caller, holder, messages, to)
        keeps_order = isinstance(holder, DocumentKey) or holder.value.settings.fifo
        moves: list[Routed] = []
        skips: list[Skip] = []
        newly_stopped: set[str | None] = set()
        for message, outcome in zip(messages, outcomes, strict=True):
            group_id = message.stored.group_id
            if isinstance(outcome, str):
                skips.append(outcome)
                if keeps_order and group_id is not None and outcome in ("in-flight", "locked"):
                    newly_stopped.add(group_id)
            elif group_id in stopped_groups or group_id in newly_stopped:
                skips.append("behind")
            else:
                moves.append(outcome)
        await self._commit(holder, [move.receipt for move, _ in moves], moves)
        stopped_groups.update(newly_stopped)
        return skips

    async def _commit(
        self, holder: MemoryUser, receipts: Sequence[Receipt], moves: Sequence[Routed]
    ) -> None:
        if not receipts:
            return
        # A caller that leaves during the commit must not leave the polls asleep.
        await asyncio.shield(self._replace_and_wake(holder, receipts, moves))

    async def _replace_and_wake(
        self, holder: MemoryUser, receipts: Sequence[Receipt], moves: Sequence[Routed]
    ) -> None:
        counters = self._directory.counters
        replacements = [(move.target, move.replacement) for move, _ in moves]
        if isinstance(holder, DocumentKey):
            await self._store.replace_discarded(holder, receipts, replacements)
        else:
            backlog = storage_of(holder)
            await self._store.replace(backlog, receipts, replacements)
            counters.of(holder.id).moved_out += len(moves)
            counters.of(holder.id).deleted += len(receipts) - len(moves)
            if backlog.fifo:
                self._waiters.wake(backlog.id)  # A group's head may have gone.
        for move, queue_id in moves:
            if queue_id is not None:
                counters.of(queue_id).moved_in += 1
            delay_ms = move.replacement.delay_ms + move.target.fifo_delay_ms
            self._waiters.wake(move.target.id, in_ms=delay_ms)


def _left_alone(skip: Skip) -> AwsError:
    refusal = AccessDenied if skip == "forbidden" else InvalidParameterValue
    return refusal(f"The message was left as it is, because it is {SKIP_REASONS[skip]}.")
