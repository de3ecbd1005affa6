"""Finds queues by address, for callers who have the right to them."""

import logging
from collections.abc import Iterator

from msgspec import structs

from keepq.auth.policies import SHAREABLE_QUEUE_ACTIONS, Policy, parse_queue_policy
from keepq.base.address import Address, Caller, parse_arn
from keepq.base.errors import AwsError
from keepq.resources.core import Core
from keepq.resources.kinds import Kind, Resources
from keepq.resources.tags import TagRules
from keepq.services.sqs.documents import Queue, QueueSettings
from keepq.services.sqs.errors import InvalidAddress, QueueDoesNotExist
from keepq.store.catalog import Entry, Index
from keepq.store.records import Conflict, Put, QueueStorage
from keepq.telemetry.counters import CounterTable, QueueCounters

QueueEntry = Entry[Queue]

_WARNINGS_REMEMBERED = 1_000

logger = logging.getLogger(__name__)


def storage_of(queue: QueueEntry) -> QueueStorage:
    if queue.storage_id is None:
        raise LookupError(f"the queue {queue.address.name} has no storage")
    settings = queue.value.settings
    return QueueStorage(
        id=queue.storage_id,
        version=queue.version,
        owner_id=queue.id,
        fifo=settings.fifo,
        retention_ms=settings.retention_s * 1000,
        fifo_delay_ms=settings.delay_s * 1000 if settings.fifo else 0,
    )


def noting_cut(change: Put, before: QueueSettings, after: QueueSettings) -> Put:
    """What a shorter retention drops is kept as long as the earlier one would have kept it."""
    if after.retention_s >= before.retention_s:
        return change
    return structs.replace(change, retention_before_cut_ms=before.retention_s * 1000)


def arn_of(queue: QueueEntry) -> str:
    return queue.address.arn("sqs")


def _policy_of(queue: QueueEntry) -> Policy | None:
    text = queue.value.settings.policy
    return parse_queue_policy(text) if text else None


QUEUE = Kind(
    name="queue",
    document=Queue,
    action_prefix="sqs",
    arn=lambda address: address.arn("sqs"),
    not_found=lambda address: QueueDoesNotExist(),
    policy=_policy_of,
    shareable_actions=SHAREABLE_QUEUE_ACTIONS,
    tags=TagRules("TagQueue", "UntagQueue", "ListQueueTags"),
)


class Directory(Resources[Queue]):
    """A batch needs the right to its single action."""

    def __init__(self, core: Core) -> None:
        super().__init__(core, QUEUE)
        self.counters = CounterTable(QueueCounters)
        self._by_account = Index(
            self.collection, lambda queue: queue.address.account, lambda queue: queue
        )
        self._by_dead_letter_name = Index(self.collection, _dead_letter_name, lambda queue: queue)
        self._warned: set[Address] = set()
        self.collection.watch(self.counters.follow)

    def missing(self, caller: Caller, address: Address) -> AwsError:
        if address.account != caller.account and not self._by_account.get(address.account):
            return InvalidAddress(
                f"The address /{address.account}/{address.name} is not valid for this endpoint."
            )
        self._warn_if_in_other_regions(address)
        return QueueDoesNotExist()

    async def find_unguarded(self, address: Address) -> QueueEntry:
        """For what needs no right, such as giving back a message that one has received."""
        queue = await self.look_up(address)
        if queue is None:
            raise QueueDoesNotExist
        return queue

    async def look_up_arn(self, arn: str) -> QueueEntry | None:
        address = parse_arn(arn, "sqs")
        return None if address is None else await self.look_up(address)

    async def confirm(self, queue: QueueEntry) -> None:
        """Raise `Conflict` if the queue has changed, so that old settings refuse no request."""
        await self.catalog.refresh()
        present = self.collection.get(queue.address)
        if present is None or present.version != queue.version:
            raise Conflict

    def get_by_arn(self, arn: str | None) -> QueueEntry | None:
        address = parse_arn(arn, "sqs") if arn else None
        return self.get(address) if address else None

    def dead_letter_queue_of(self, queue: QueueEntry) -> QueueEntry | None:
        redrive = queue.value.settings.redrive
        return self.get_by_arn(redrive.target_arn) if redrive else None

    def dead_letter_sources(self, target: QueueEntry) -> Iterator[QueueEntry]:
        for queue in self._by_dead_letter_name.get(target.address.name).values():
            found = self.dead_letter_queue_of(queue)
            if found is not None and found.id == target.id:
                yield queue

    def _warn_if_in_other_regions(self, address: Address) -> None:
        elsewhere = self.namesakes(address.account, address.name)
        # Once for each address, because a consumer in the wrong region asks in a loop.
        if not elsewhere or address in self._warned:
            return
        if len(self._warned) >= _WARNINGS_REMEMBERED:
            self._warned.clear()
        self._warned.add(address)
        logger.warning(
            "A client asked for queue %s in region %s, but it exists only in %s",
            address.name,
            address.region,
            ", ".join(sorted(queue.address.region for queue in elsewhere)),
        )


def _dead_letter_name(queue: QueueEntry) -> str | None:
    redrive = queue.value.settings.redrive
    return redrive.target_arn.rpartition(":")[2] if redrive else None
