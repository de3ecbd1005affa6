"""Redrives, deletes and edits chosen messages.

The work goes oldest first, in slices that are one transaction each, and only while its progress is
being read. So wherever it stops, every message is either where it was or where it was sent. It
leaves alone the messages that arrive after its start, and those that a consumer holds.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from keepq.model.address import Address, Caller
from keepq.model.errors import AccessDenied, AwsError, InvalidParameterValue
from keepq.model.limits import Limits
from keepq.model.message_rules import check_draft
from keepq.model.messages import Content, Draft
from keepq.model.pacing import breathe
from keepq.model.sqs_errors import KmsDisabled
from keepq.queues.directory import Directory, QueueEntry, arn_of, backlog_of
from keepq.queues.move_tasks import SOURCE_ACTIONS
from keepq.queues.payloads import Payloads
from keepq.queues.repair.criteria import Criteria, Inspected
from keepq.queues.repair.inspection import Inspection
from keepq.queues.replacements import redriven
from keepq.queues.waiters import Waiters
from keepq.store.catalog import Catalog, retried
from keepq.store.protocol import Store
from keepq.store.records import Conflict, Move, Receipt

_SLICE_MESSAGES_MAX = 150

Skip = Literal["in-flight", "behind", "locked", "no-source", "source-gone", "forbidden"]

SKIP_REASONS: dict[Skip, str] = {
    "in-flight": "held by a consumer",
    "behind": "behind a message of the same group that is held or locked",
    "locked": "in need of an encryption key that is disabled",
    "no-source": "not dead-lettered from any queue, so a destination must be named",
    "source-gone": "from a queue that no longer exists, so a destination must be named",
    "forbidden": "from a queue that this key may not send to",
}
"""Each completes "These messages are ..."."""


class Progress(Struct, frozen=True, kw_only=True):
    """The figures are for the whole of the work so far."""

    scanned: int
    total: int
    matched: int
    done: int
    skipped: dict[Skip, int]
    unreadable: int
    """Locked and damaged messages that might have matched, and were left."""
    finished: bool
    unmatched_ids: frozenset[str]
    """Those of the selection that have matched no message."""


class _Routed(NamedTuple):
    move: Move
    target: QueueEntry


_Slice = Callable[[QueueEntry, Sequence[Inspected]], Awaitable[list[Skip]]]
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
        limits: Limits,
    ) -> None:
        self.catalog = catalog
        self._store = store
        self._directory = directory
        self._payloads = payloads
        self._waiters = waiters
        self._inspection = inspection
        self._limits = limits

    def redrive(
        self, caller: Caller, address: Address, criteria: Criteria, *, to: Address | None = None
    ) -> AsyncGenerator[Progress, None]:
        """Without `to`, each message goes back to the queue that it was dead-lettered from."""
        stopped_groups: set[str | None] = set()
        move = partial(self._redrive_slice, caller, to, stopped_groups)
        return self._run(caller, address, criteria, SOURCE_ACTIONS, move)

    def delete(
        self, caller: Caller, address: Address, criteria: Criteria
    ) -> AsyncGenerator[Progress, None]:
        # The number of matches tells what the bodies hold.
        reading = ("ReceiveMessage",) if criteria.reads_content else ()
        return self._run(caller, address, criteria, ("DeleteMessage", *reading), self._delete_slice)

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
            target = await self._source(caller, stored.dead_letter_source_arn)
        else:
            target = await self._destination(caller, queue, to or address)
        if isinstance(target, str):
            raise _left_alone(target)

        draft = Draft(
            body=body,
            attributes=old.attributes if old else {},
            group_id=stored.group_id,
            deduplication_id=stored.deduplication_id,
            trace_header=old.trace_header if old else None,
        )
        try:
            draft = check_draft(draft, target.value.settings, self._limits)
        except AwsError:
            await self._directory.confirm(target)
            raise
        content = Content(draft.body, draft.attributes, caller.principal_id, draft.trace_header)
        move = await redriven(self._payloads, stored, content, target)
        await self._commit(queue, [stored.receipt], [_Routed(move, target)])
        return target.address, move.replacement.message_id

    async def _run(
        self,
        caller: Caller,
        address: Address,
        criteria: Criteria,
        actions: Sequence[str],
        work: _Slice,
    ) -> AsyncGenerator[Progress, None]:
        extent = await self._inspection.extent(caller, address, actions[0])
        progress = Progress(
            scanned=0,
            total=extent.total,
            matched=0,
            done=0,
            skipped={},
            unreadable=0,
            finished=False,
            unmatched_ids=criteria.message_ids or frozenset(),
        )
        after = 0
        while not progress.finished:
            queue, page = await self._inspection.step(
                caller, address, actions[0], after, extent, _SLICE_MESSAGES_MAX
            )
            for action in actions[1:]:
                self._directory.check(caller, address, action)
            arn = arn_of(queue)
            matches, unreadable = [], 0
            for stored in filter(criteria.admits, page.messages):
                message = await self._inspection.inspected(stored, arn)
                if criteria.matches(message):
                    matches.append(message)
                elif message.unreadable:
                    unreadable += 1
            try:
                skips = await work(queue, matches)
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

    async def _delete_slice(self, queue: QueueEntry, messages: Sequence[Inspected]) -> list[Skip]:
        free = [each.stored.receipt for each in messages if each.stored.state != "in-flight"]
        await self._commit(queue, free, [])
        return ["in-flight"] * (len(messages) - len(free))

    async def _redrive_slice(
        self,
        caller: Caller,
        to: Address | None,
        stopped_groups: set[str | None],
        queue: QueueEntry,
        messages: Sequence[Inspected],
    ) -> list[Skip]:
        """A FIFO group stops at a message that must wait, so that a second redrive keeps order."""
        destination = None if to is None else await self._destination(caller, queue, to)
        source_arns = {each.stored.dead_letter_source_arn for each in messages}
        targets = {arn: destination or await self._source(caller, arn) for arn in source_arns}
        moves: list[_Routed] = []
        skips: list[Skip] = []
        newly_stopped: set[str | None] = set()
        for message in messages:
            group_id = message.stored.group_id
            outcome = await self._move(message, targets[message.stored.dead_letter_source_arn])
            if isinstance(outcome, str):
                skips.append(outcome)
                if queue.value.settings.fifo and outcome in ("in-flight", "locked"):
                    newly_stopped.add(group_id)
            elif group_id in stopped_groups or group_id in newly_stopped:
                skips.append("behind")
            else:
                moves.append(outcome)
        await self._commit(queue, [move.receipt for move, _ in moves], moves)
        stopped_groups.update(newly_stopped)
        return skips

    async def _move(self, message: Inspected, target: QueueEntry | Skip) -> _Routed | Skip:
        if message.stored.state == "in-flight":
            return "in-flight"
        if message.unreadable == "locked":
            return "locked"
        if isinstance(target, str):
            return target
        try:
            move = await redriven(self._payloads, message.stored, message.content, target)
        except KmsDisabled:
            return "locked"
        return _Routed(move, target)

    async def _destination(self, caller: Caller, queue: QueueEntry, to: Address) -> QueueEntry:
        target = await self._directory.find(caller, to, "SendMessage")
        if target.value.settings.fifo != queue.value.settings.fifo:
            raise InvalidParameterValue(
                f"Messages cannot move from {queue.address.name} to {to.name},"
                " because only one of them is a FIFO queue."
            )
        return target

    async def _source(self, caller: Caller, arn: str | None) -> QueueEntry | Skip:
        if arn is None:
            return "no-source"
        source = await self._directory.look_up_arn(arn)
        if source is None:
            return "source-gone"
        may_send = self._directory.permits(caller, source.address, "SendMessage")
        return source if may_send else "forbidden"

    async def _commit(
        self, queue: QueueEntry, receipts: Sequence[Receipt], moves: Sequence[_Routed]
    ) -> None:
        if not receipts:
            return
        # A caller that leaves during the commit must not leave the polls asleep.
        await asyncio.shield(self._replace_and_wake(queue, receipts, moves))

    async def _replace_and_wake(
        self, queue: QueueEntry, receipts: Sequence[Receipt], moves: Sequence[_Routed]
    ) -> None:
        backlog = backlog_of(queue)
        replacements = [(move.target, move.replacement) for move, _ in moves]
        await self._store.replace(backlog, receipts, replacements)
        counters = self._directory.counters
        counters.of(queue.id).moved_out += len(moves)
        counters.of(queue.id).deleted += len(receipts) - len(moves)
        for move, target in moves:
            counters.of(target.id).moved_in += 1
            delay_ms = move.replacement.delay_ms + move.target.fifo_delay_ms
            self._waiters.wake(move.target.id, in_ms=delay_ms)
        if backlog.fifo:
            self._waiters.wake(backlog.id)  # A group's head may have gone.


def _left_alone(skip: Skip) -> AwsError:
    refusal = AccessDenied if skip == "forbidden" else InvalidParameterValue
    return refusal(f"The message was left as it is, because it is {SKIP_REASONS[skip]}.")
