"""Decides where each message of a redrive goes, or why it stays."""

from collections.abc import Sequence
from typing import Literal

from msgspec import structs

from keepq.base.address import Address, Caller
from keepq.base.errors import AwsError, InvalidParameterValue, KmsDisabled
from keepq.base.limits import Limits
from keepq.base.messages import Content, OutgoingMessage
from keepq.services.sqs.directory import Directory, QueueEntry, storage_of
from keepq.services.sqs.drops import FunctionStorage, parse_source_arn, source_arn
from keepq.services.sqs.message_rules import (
    check_outgoing,
    is_too_large_to_move,
    message_size_bytes,
)
from keepq.services.sqs.payloads import Payloads, unchanged
from keepq.services.sqs.repair.criteria import Inspected
from keepq.services.sqs.repair.inspection import Source, queue_arn_of
from keepq.store.records import DocumentKey, Move, StoredMessage

Skip = Literal[
    "in-flight",
    "not-in-flight",
    "behind",
    "locked",
    "damaged",
    "no-source",
    "source-gone",
    "forbidden",
    "no-target",
    "target-gone",
    "target-forbidden",
    "not-passed-on",
    "too-large",
    "refused",
    "no-group",
]

SKIP_REASONS: dict[Skip, str] = {
    "in-flight": "held by a consumer",
    "not-in-flight": "not held by any consumer",
    "behind": "behind a message of the same group that is held, locked or too large",
    "locked": "in need of an encryption key that is disabled",
    "damaged": "damaged in storage",
    "no-source": "not dead-lettered from any queue, so a destination must be named",
    "source-gone": "from a queue that no longer exists, so a destination must be named",
    "forbidden": "from a queue that this key may not send to",
    "no-target": "not meant for any queue, so a destination must be named",
    "target-gone": "meant for a queue or function that does not exist, so one must be made or a"
    " destination named",
    "target-forbidden": "meant for a queue that this key may not send to",
    "not-passed-on": "meant for a topic or bus that is missing, or that would discard a copy of"
    " them, so that must be mended or a destination named",
    "too-large": "larger than the MaximumMessageSize of the destination",
    "refused": "too large for the queue, or not valid as its messages",
    "no-group": "without the group id that a FIFO queue needs",
}
"""Each completes "These messages are ..."."""

_FOR_DISCARDED: dict[Skip, Skip] = {
    "no-source": "no-target",
    "source-gone": "target-gone",
    "forbidden": "target-forbidden",
}


class Destinations:
    def __init__(
        self,
        directory: Directory,
        payloads: Payloads,
        limits: Limits,
    ) -> None:
        self._directory = directory
        self._payloads = payloads
        self.function_storage: FunctionStorage = lambda caller, address, qualifier: None
        """Lambda sets it, so that discarded events can be redriven."""
        self._limits = limits

    async def route(
        self, caller: Caller, source: Source, messages: Sequence[Inspected], to: Address | None
    ) -> list[Move | Skip]:
        """An outcome for each message."""
        if to is not None:
            target = await self.named(caller, source, to)
            if not isinstance(source, DocumentKey) and target.id == source.id:
                raise into_itself(to)
            return [await self._to_queue(source, each, target, is_named=True) for each in messages]
        arns = [_origin_arn(source, each.stored) for each in messages]
        places = {arn: parse_source_arn(arn or "") for arn in set(arns)}
        queues = {
            arn: await self._origin(
                caller, source, arn if place and place.kind == "queue" else None
            )
            for arn, place in places.items()
        }
        return [
            self._to_function(caller, place.address, message)
            if (place := places[arn]) and place.kind == "function"
            else await self._to_queue(source, message, queues[arn])
            for message, arn in zip(messages, arns, strict=True)
        ]

    async def named(self, caller: Caller, source: Source, to: Address) -> QueueEntry:
        target = await self._directory.find_cached(caller, to, "SendMessage")
        # A queue's name says whether it is FIFO. What other sources dropped is checked one by one.
        if _is_queue(source) and target.value.settings.fifo != _is_fifo(source):
            raise InvalidParameterValue(
                f"Messages cannot move from {source.address.name} to {to.name},"
                " because only one of them is a FIFO queue."
            )
        return target

    async def by_arn(self, caller: Caller, arn: str | None) -> QueueEntry | Skip:
        if arn is None:
            return "no-source"
        queue = await self._directory.look_up_arn(arn)
        if queue is None:
            return "source-gone"
        may_send = self._directory.permits(caller, queue.address, "SendMessage")
        return queue if may_send else "forbidden"

    async def _origin(self, caller: Caller, source: Source, arn: str | None) -> QueueEntry | Skip:
        found = await self.by_arn(caller, arn)
        if isinstance(source, DocumentKey):
            return _FOR_DISCARDED[found] if isinstance(found, str) else found
        return "no-source" if not isinstance(found, str) and found.id == source.id else found

    def _to_function(self, caller: Caller, address: Address, event: Inspected) -> Move | Skip:
        if event.unreadable:
            return event.unreadable
        storage = self.function_storage(caller, address, event.qualifier)
        if storage is None:
            return "target-gone"
        return Move(event.stored.receipt, storage, unchanged(event.stored))

    async def _to_queue(
        self,
        source: Source,
        message: Inspected,
        target: QueueEntry | Skip,
        *,
        is_named: bool = False,
    ) -> Move | Skip:
        stored, content = message.stored, message.content
        if message.unreadable == "locked":
            return "locked"
        if isinstance(target, str):
            return target
        if source == target.key and stored.dead_letter_source_arn:
            # With its id, an expired dead letter keeps its error and its source.
            return Move(stored.receipt, storage_of(target), unchanged(stored))
        if not _is_queue(source):
            fitted = self._fitted(stored, content, target, is_named) if content else "damaged"
            if isinstance(fitted, str):
                return fitted
            stored = fitted
        elif content and is_too_large_to_move(content, target.value.settings, self._limits):
            return "too-large"
        try:
            return await self._payloads.redriven(stored, content, target)
        except KmsDisabled:
            return "locked"

    def _fitted(
        self, stored: StoredMessage, content: Content, target: QueueEntry, is_named: bool
    ) -> StoredMessage | Skip:
        """No queue has accepted this message yet, so it is held to the rules of a send."""
        settings, deduplication_id = target.value.settings, None
        if settings.fifo:
            if stored.group_id is None:
                return "no-group"
            deduplication_id = stored.deduplication_id or stored.receipt.message_id
        outgoing = OutgoingMessage(
            body=content.body,
            attributes=content.attributes,
            group_id=stored.group_id,
            deduplication_id=deduplication_id,
            trace_header=content.trace_header,
        )
        limits = self._limits
        if is_named and settings.max_message_bytes >= limits.max_message_bytes:
            # An envelope can take a copy past every queue's limit, and it must have a way out.
            size_bytes = message_size_bytes(outgoing)
            settings = structs.replace(settings, max_message_bytes=size_bytes)
            limits = structs.replace(limits, max_message_bytes=size_bytes)
        try:
            check_outgoing(outgoing, settings, limits)
        except AwsError:
            return "refused"
        return structs.replace(stored, deduplication_id=deduplication_id)


def into_itself(queue: Address) -> InvalidParameterValue:
    return InvalidParameterValue(
        f"Messages cannot be redriven from {queue.name} into {queue.name} itself, because that"
        " would only wipe their errors and sources. Name another queue."
    )


def _is_queue(source: Source) -> bool:
    return not isinstance(source, DocumentKey) or source.kind == "queue"


def _is_fifo(queue: Source) -> bool:
    return queue.address.name.endswith(".fifo")


def _origin_arn(source: Source, stored: StoredMessage) -> str | None:
    if isinstance(source, DocumentKey) and stored.discarded:
        own = source_arn(source) if source.kind == "function" else None
        return queue_arn_of(source, stored.discarded.discard) or own
    return stored.dead_letter_source_arn
