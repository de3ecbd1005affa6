"""Finds queues by address, for callers who have the right to them."""

import logging
from collections import defaultdict
from collections.abc import Iterator

from msgspec import structs

from keepq.auth.authorizer import Authorizer
from keepq.auth.conditions import ConditionContext
from keepq.auth.evaluation import AccessRequest, Resource
from keepq.auth.policies import SHAREABLE_ACTIONS, parse_policy
from keepq.base.address import Address, Caller, parse_arn
from keepq.base.errors import AccessDenied
from keepq.resources.declared import DeclaredIndex
from keepq.services.sqs.documents import Queue, QueueSettings
from keepq.services.sqs.errors import InvalidAddress, QueueDoesNotExist
from keepq.store.catalog import Catalog, Entry
from keepq.store.records import Conflict, Put, QueueStorage
from keepq.telemetry.counters import CounterTable, QueueCounters

QueueEntry = Entry[Queue]

_HINTS_REMEMBERED = 1_000

logger = logging.getLogger(__name__)


def storage_of(queue: QueueEntry) -> QueueStorage:
    if queue.backlog_id is None:
        raise LookupError(f"the queue {queue.address.name} has no storage")
    settings = queue.value.settings
    return QueueStorage(
        id=queue.backlog_id,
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


class Directory:
    def __init__(self, catalog: Catalog, authorizer: Authorizer) -> None:
        self.authorizer = authorizer
        self._catalog = catalog
        self.queues = catalog.collection("queue", Queue)
        self._by_name: dict[str, dict[Address, QueueEntry]] = defaultdict(dict)
        self.declared = DeclaredIndex(self.queues).declared
        self._hinted: set[Address] = set()
        self.queues.watch(self._index)
        self.counters = CounterTable(QueueCounters)
        self.queues.watch(self.counters.follow)

    async def find(
        self, caller: Caller, address: Address, action: str, context: ConditionContext | None = None
    ) -> QueueEntry:
        """`action` is as policies name it, without `sqs:`. A batch goes by its single action."""
        if queue := self.get(address):
            has_policy = queue.value.settings.policy is not None
            if caller.kind == "unchecked" or (
                not has_policy and self.authorizer.is_at_home(caller, address.account)
            ):
                return queue  # As `check` would find, in more steps.
            try:
                self.check(caller, address, action, context)
                return queue
            except AccessDenied:
                pass
        await self._catalog.refresh()  # Another node may just have made it, or granted the right.
        self.check(caller, address, action, context)
        if queue := self.get(address):
            return queue
        if address.account != caller.account and not self._has_account(address.account):
            raise InvalidAddress(
                f"The address /{address.account}/{address.name} is not valid for this endpoint."
            )
        self._hint_at_other_regions(address)
        raise QueueDoesNotExist

    def check(
        self, caller: Caller, address: Address, action: str, context: ConditionContext | None = None
    ) -> None:
        """Raises `AccessDenied`. To another account, a missing queue is a forbidden one."""
        if not self.authorizer.binds(caller):
            return
        queue = self.get(address)
        text = queue.value.settings.policy if queue else None
        if text is None and self.authorizer.is_at_home(caller, address.account):
            return
        named = address.arn("sqs")
        resource = Resource(named, address.account)
        if queue is not None:
            policy = parse_policy(text) if text else None
            resource = Resource(arn_of(queue), address.account, policy, queue.value.tags)
        shareable = action in SHAREABLE_ACTIONS
        self.authorizer.check(
            AccessRequest(caller, f"sqs:{action}", resource, shareable, context or {}), named
        )

    def permits(self, caller: Caller, address: Address, *actions: str) -> bool:
        try:
            for action in actions:
                self.check(caller, address, action)
        except AccessDenied:
            return False
        return True

    async def find_unguarded(self, address: Address) -> QueueEntry:
        """For what needs no right, such as giving back a message that one holds."""
        queue = await self.look_up(address)
        if queue is None:
            raise QueueDoesNotExist
        return queue

    async def look_up(self, address: Address) -> QueueEntry | None:
        """Like `get`, but also sees a queue that another node made a moment ago."""
        queue = self.get(address)
        if queue is None:
            await self._catalog.refresh()
            queue = self.get(address)
        return queue

    async def look_up_arn(self, arn: str) -> QueueEntry | None:
        address = parse_arn(arn, "sqs")
        return None if address is None else await self.look_up(address)

    async def confirm(self, queue: QueueEntry) -> None:
        """Raise `Conflict` if the queue has changed, so that old settings refuse no request."""
        await self._catalog.refresh()
        present = self.queues.get(queue.address)
        if present is None or present.version != queue.version:
            raise Conflict

    def get(self, address: Address) -> QueueEntry | None:
        return self.queues.get(address) or self.declared(address.account, address.name)

    def get_by_arn(self, arn: str | None) -> QueueEntry | None:
        address = parse_arn(arn, "sqs") if arn else None
        return self.get(address) if address else None

    def dead_letter_queue_of(self, queue: QueueEntry) -> QueueEntry | None:
        redrive = queue.value.settings.redrive
        return self.get_by_arn(redrive.target_arn) if redrive else None

    def seen_from(self, account: str, region: str) -> Iterator[QueueEntry]:
        for name in self._by_name:
            if queue := self.get(Address(account, region, name)):
                yield queue

    def dead_letter_sources(self, target: QueueEntry) -> Iterator[QueueEntry]:
        for queue in self.queues:
            found = self.dead_letter_queue_of(queue)
            if found is not None and found.id == target.id:
                yield queue

    def namesakes(self, account: str, name: str) -> list[QueueEntry]:
        queues = self._by_name.get(name, {}).values()
        return [queue for queue in queues if queue.address.account == account]

    def _has_account(self, account: str) -> bool:
        return any(queue.address.account == account for queue in self.queues)

    def _hint_at_other_regions(self, address: Address) -> None:
        elsewhere = self.namesakes(address.account, address.name)
        # Once for each address, because a consumer in the wrong region asks in a loop.
        if not elsewhere or address in self._hinted:
            return
        if len(self._hinted) >= _HINTS_REMEMBERED:
            self._hinted.clear()
        self._hinted.add(address)
        logger.warning(
            "A client asked for queue %s in region %s, but it exists only in %s",
            address.name,
            address.region,
            ", ".join(sorted(queue.address.region for queue in elsewhere)),
        )

    def _index(self, before: QueueEntry | None, after: QueueEntry | None) -> None:
        if after is not None:
            self._by_name[after.address.name][after.address] = after
        elif before is not None:
            namesakes = self._by_name[before.address.name]
            del namesakes[before.address]
            if not namesakes:
                del self._by_name[before.address.name]
