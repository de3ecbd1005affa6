"""Redrives, deletes, releases and edits chosen messages.

The work goes oldest first, in slices that are one transaction each, and only while its progress is
being read. So wherever it stops, every message is either where it was or where it was sent. It
leaves alone the messages that arrive after its start, and, unless told otherwise, those that
a consumer holds.
"""

from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct, field, structs

from keepq.base.address import Address, Caller
from keepq.base.errors import AccessDenied, AwsError, InvalidParameterValue
from keepq.base.messages import Content, OutgoingMessage
from keepq.base.targets import parse_target
from keepq.base.tasks import yield_to_requests
from keepq.resources.core import Core
from keepq.services.sqs.directory import Directory, QueueEntry, storage_of
from keepq.services.sqs.message_rules import check_outgoing
from keepq.services.sqs.move_tasks import SOURCE_ACTIONS
from keepq.services.sqs.payloads import Payloads
from keepq.services.sqs.repair.criteria import Criteria, Inspected
from keepq.services.sqs.repair.destinations import (
    SKIP_REASONS,
    Destinations,
    Skip,
    into_itself,
)
from keepq.services.sqs.repair.inspection import Inspection, Place, Source, arn_of_source
from keepq.services.sqs.writer import Writer
from keepq.store.catalog import retried
from keepq.store.records import Conflict, DocumentKey, Move, Outcome, Receipt

RELEASE_ACTIONS = ("ChangeMessageVisibility", "ReceiveMessage")

_SLICE_MESSAGES_MAX = 150
_STOPPING_A_GROUP: tuple[Skip, ...] = ("in-flight", "locked", "too-large")

_Sequence = Annotated[int, Meta(ge=0, le=2**62)]


class Cursor(Struct, kw_only=True):
    """How far a repair has come. It is kept up to date, and a later call can go on from it."""

    after: _Sequence = 0
    last_sequence: _Sequence | None = None
    stopped_groups: set[str] = field(default_factory=set)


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


_Slice = Callable[[Source, Sequence[Inspected]], Awaitable[list[Skip]]]
"""Deals with messages in one transaction, and says why it left each of those that it left."""
PassOn = Callable[[DocumentKey, Receipt, str, Content], Awaitable[bool]]
"""Offers a discarded copy to the topic or bus with this ARN, and says whether it was taken."""


class Repairs:
    def __init__(
        self,
        core: Core,
        directory: Directory,
        payloads: Payloads,
        writer: Writer,
        inspection: Inspection,
    ) -> None:
        self.pass_on: PassOn | None = None
        """The registry sets it, since the fan-out is built on SQS."""
        self.catalog = core.catalog
        self.destinations = Destinations(directory, payloads, core.limits)
        self._limits = core.limits
        self._directory = directory
        self._payloads = payloads
        self._writer = writer
        self._inspection = inspection

    def redrive(
        self,
        caller: Caller,
        place: Place,
        criteria: Criteria,
        *,
        to: Address | None = None,
        even_in_flight: bool = False,
        cursor: Cursor | None = None,
    ) -> AsyncGenerator[Progress, None]:
        """Without `to`, each message goes back to the queue that it was dead-lettered from.

        A discarded one goes to where it was or was meant for.
        """
        cursor = cursor or Cursor()
        move = partial(self._redrive_slice, caller, to, even_in_flight, cursor.stopped_groups)
        return self._run(caller, place, criteria, SOURCE_ACTIONS, move, cursor)

    def delete(
        self,
        caller: Caller,
        place: Place,
        criteria: Criteria,
        *,
        even_in_flight: bool = False,
        cursor: Cursor | None = None,
    ) -> AsyncGenerator[Progress, None]:
        # The number of matches tells what the bodies hold.
        actions = ("DeleteMessage", *(("ReceiveMessage",) if criteria.reads_content else ()))
        work = partial(self._delete_slice, even_in_flight)
        return self._run(caller, place, criteria, actions, work, cursor or Cursor())

    def release(
        self, caller: Caller, address: Address, criteria: Criteria, *, cursor: Cursor | None = None
    ) -> AsyncGenerator[Progress, None]:
        """Make messages in flight visible now. They keep their places and their receives."""
        work = self._release_slice
        return self._run(caller, address, criteria, RELEASE_ACTIONS, work, cursor or Cursor())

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
        queue = await self._directory.find_cached(caller, address, "DeleteMessage")
        message = await self._inspection.message(caller, address, message_id, sequence=sequence)
        stored, old = message.stored, message.content
        if stored.state == "in-flight":
            raise _left_alone("in-flight")
        if message.unreadable == "locked":
            raise _left_alone("locked")
        target: QueueEntry | Skip
        if to is None and stored.dead_letter_source_arn:
            target = await self.destinations.by_arn(caller, stored.dead_letter_source_arn)
        else:
            target = await self.destinations.named(caller, queue, to or address)
        if isinstance(target, str):
            raise _left_alone(target)
        if target.id == queue.id and stored.dead_letter_source_arn and old and old.body == body:
            raise into_itself(queue.address)

        outgoing = OutgoingMessage(
            body=body,
            attributes=old.attributes if old else {},
            group_id=stored.group_id,
            deduplication_id=stored.deduplication_id,
            trace_header=old.trace_header if old else None,
        )
        try:
            outgoing = check_outgoing(outgoing, target.value.settings, self._limits)
        except AwsError:
            await self._directory.confirm(target)
            raise
        content = Content(
            outgoing.body, outgoing.attributes, caller.principal_id, outgoing.trace_header
        )
        move = await self._payloads.redriven(stored, content, target)
        await self._commit(queue, [move])
        return target.address, move.replacement.message_id

    async def _run(
        self,
        caller: Caller,
        place: Place,
        criteria: Criteria,
        actions: Sequence[str],
        work: _Slice,
        cursor: Cursor,
    ) -> AsyncGenerator[Progress, None]:
        extent = await self._inspection.extent(caller, place, *actions)
        if cursor.last_sequence is None:
            cursor.last_sequence = extent.last_sequence
        extent = structs.replace(extent, last_sequence=cursor.last_sequence)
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
        fruitless_tries = 0
        while not progress.finished:
            revision = self.catalog.revision
            source, page = await self._inspection.step(
                caller, place, actions, cursor.after, extent, _SLICE_MESSAGES_MAX
            )
            arn = arn_of_source(source)
            matches, unreadable = [], 0
            for stored in filter(criteria.admits, page.messages):
                message = await self._inspection.inspected(stored, arn)
                if criteria.matches(message):
                    matches.append(message)
                elif message.unreadable:
                    unreadable += 1
            try:
                skips = await work(source, matches)
            except Conflict:  # Nothing changed, so the slice is read again.
                fruitless_tries = await self.catalog.recover(revision, fruitless_tries)
            else:
                fruitless_tries = 0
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
                cursor.after = page.next_after or cursor.after
            yield progress
            await yield_to_requests()

    async def _delete_slice(
        self, even_in_flight: bool, source: Source, messages: Sequence[Inspected]
    ) -> list[Skip]:
        stored = (each.stored for each in messages)
        receipts = [each.receipt for each in stored if even_in_flight or each.state != "in-flight"]
        await self._commit(source, [], deleted=receipts, even_in_flight=even_in_flight)
        return ["in-flight"] * (len(messages) - len(receipts))

    async def _release_slice(self, source: Source, messages: Sequence[Inspected]) -> list[Skip]:
        held = [each.stored.receipt for each in messages if each.stored.state == "in-flight"]
        released = 0
        if held and not isinstance(source, DocumentKey):
            released = (await self._writer.reveal(storage_of(source), held)).count(Outcome.DONE)
        return ["not-in-flight"] * (len(messages) - released)

    async def _redrive_slice(
        self,
        caller: Caller,
        to: Address | None,
        even_in_flight: bool,
        stopped_groups: set[str],
        source: Source,
        messages: Sequence[Inspected],
    ) -> list[Skip]:
        """A FIFO group stops at a message that must wait, so that a second redrive keeps order."""
        for_others = _for_topics_and_buses(messages) if self.pass_on and to is None else {}
        messages = [each for each in messages if each.stored.receipt not in for_others]
        outcomes = await self.destinations.route(caller, source, messages, to)
        keeps_order = isinstance(source, DocumentKey) or source.value.settings.fifo
        moves: list[Move] = []
        skips: list[Skip] = []
        newly_stopped: set[str] = set()
        for message, routed in zip(messages, outcomes, strict=True):
            group_id = message.stored.group_id
            is_held = message.stored.state == "in-flight" and not even_in_flight
            outcome: Move | Skip = "in-flight" if is_held else routed
            if isinstance(outcome, str):
                skips.append(outcome)
                if keeps_order and group_id is not None and outcome in _STOPPING_A_GROUP:
                    newly_stopped.add(group_id)
            elif group_id in stopped_groups or group_id in newly_stopped:
                skips.append("behind")
            else:
                moves.append(outcome)
        await self._commit(source, moves, even_in_flight=even_in_flight)
        stopped_groups.update(newly_stopped)
        # Each has a transaction of its own, since it may become thousands of copies.
        for receipt, (arn, content) in for_others.items():
            assert self.pass_on and isinstance(source, DocumentKey)
            if not await self.pass_on(source, receipt, arn, content):
                skips.append("not-passed-on")
        return skips

    async def _commit(
        self,
        source: Source,
        moves: Sequence[Move],
        deleted: Sequence[Receipt] = (),
        *,
        even_in_flight: bool = False,
    ) -> None:
        if moves or deleted:
            origin = source if isinstance(source, DocumentKey) else storage_of(source)
            await self._writer.transfer(
                origin, moves, deleted=deleted, unless_in_flight=not even_in_flight
            )


def _for_topics_and_buses(messages: Sequence[Inspected]) -> dict[Receipt, tuple[str, Content]]:
    found = {}
    for each in messages:
        discarded = each.stored.discarded
        target = parse_target(discarded.discard.target_arn or "") if discarded else None
        if target and target.kind in ("topic", "bus") and each.content:
            found[each.stored.receipt] = target.arn, each.content
    return found


def _left_alone(skip: Skip) -> AwsError:
    refusal = AccessDenied if skip == "forbidden" else InvalidParameterValue
    return refusal(f"The message was left as it is, because it is {SKIP_REASONS[skip]}.")
