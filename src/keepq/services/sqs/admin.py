"""Creates, describes, changes and deletes queues."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct, structs

from keepq.auth.conditions import ConditionContext
from keepq.auth.evaluation import belongs_to, tagging_context
from keepq.base.address import Address, Caller, parse_arn
from keepq.resources.core import Core
from keepq.resources.tags import check_tags
from keepq.services.sqs import permissions
from keepq.services.sqs.directory import Directory, QueueEntry, arn_of, noting_cut, storage_of
from keepq.services.sqs.documents import MoveTask, Queue, QueueSettings
from keepq.services.sqs.errors import PurgeQueueInProgress, QueueDeletedRecently, QueueNameExists
from keepq.services.sqs.janitor import Janitor
from keepq.services.sqs.queue_attributes import (
    changed_settings,
    check_dead_letter_target,
    first_difference,
    new_settings,
    select_queue_attributes,
    settings_attributes,
)
from keepq.store.catalog import retried
from keepq.store.records import Put, Remove


class DeletedQueue(Struct, frozen=True):
    """Kept only while the limits hold a deleted queue's name back."""

    deleted_at_ms: int


class QueueAdmin:
    """These calls are rare, so those that only read refresh the catalog first."""

    def __init__(self, core: Core, directory: Directory, janitor: Janitor) -> None:
        self.catalog = core.catalog
        self._store = core.store
        self._clock = core.clock
        self._limits = core.limits
        self._directory = directory
        self._janitor = janitor
        self._deleted = core.catalog.collection("deleted-queue", DeletedQueue)
        self._move_tasks = core.catalog.collection("move-task", MoveTask)

    async def find(
        self, caller: Caller, address: Address, action: str, context: ConditionContext | None = None
    ) -> QueueEntry:
        """The queue's `address` and `value` (its settings and tags), as of now."""
        await self.catalog.refresh()
        return await self._directory.find(caller, address, action, context)

    async def names(self, caller: Caller, prefix: str = "") -> list[str]:
        """Sorted."""
        self._directory.authorizer.check_account(caller, "sqs:ListQueues")
        await self.catalog.refresh()
        queues = self._directory.seen_from(caller.account, caller.region)
        return sorted(each.address.name for each in queues if each.address.name.startswith(prefix))

    async def dead_letter_sources(self, caller: Caller, address: Address) -> list[Address]:
        """Sorted by name."""
        target = await self.find(caller, address, "ListDeadLetterSourceQueues")
        sources = (queue.address for queue in self._directory.dead_letter_sources(target))
        return sorted(sources, key=lambda source: source.name)

    @retried
    async def create(
        self, caller: Caller, name: str, attributes: dict[str, str], tags: dict[str, str]
    ) -> Address:
        address = caller.address(name)
        check_tags(tags)
        await self.catalog.refresh()
        context = tagging_context(tags)
        self._directory.check(caller, address, "CreateQueue", context)
        if tags:
            self._directory.check(caller, address, "TagQueue", context)
        if present := self._directory.get(address):
            if differing := first_difference(present.value.settings, attributes, self._limits):
                raise QueueNameExists(
                    "A queue already exists with the same name"
                    f" and a different value for attribute {differing}"
                )
            return address
        settings = new_settings(name, attributes, self._limits)
        deleted = self._deleted.get(address)
        if deleted is not None and self._holds_name(deleted.value):
            raise QueueDeletedRecently(
                f"You must wait {self._limits.queue_reuse_seconds} seconds after deleting a queue"
                " before you can create another with the same name."
            )
        self._check_redrive(caller, address, settings)
        now_ms = self._clock.now_ms()
        queue = Queue(settings=settings, tags=tags, created_at_ms=now_ms, modified_at_ms=now_ms)
        await self.catalog.write(self._directory.queues.put(address, queue, new_storage=True))
        return address

    @retried
    async def delete(self, caller: Caller, address: Address) -> None:
        queue = await self.find(caller, address, "DeleteQueue")
        changes: list[Put | Remove] = [queue.removed()]
        changes += [
            task.removed() for task in self._move_tasks if task.value.source_queue_id == queue.id
        ]
        changes += [
            deleted.removed()
            for deleted in self._deleted
            if deleted.address != queue.address and not self._holds_name(deleted.value)
        ]
        if self._limits.queue_reuse_seconds:
            changes.append(self._deleted.put(queue.address, DeletedQueue(self._clock.now_ms())))
        await self.catalog.write(*changes)

    @retried
    async def purge(self, caller: Caller, address: Address) -> None:
        queue = await self.find(caller, address, "PurgeQueue")
        now_ms = self._clock.now_ms()
        interval_s = self._limits.purge_interval_seconds
        purged_at_ms = queue.value.purged_at_ms
        if interval_s and purged_at_ms is not None and now_ms < purged_at_ms + interval_s * 1000:
            raise PurgeQueueInProgress(
                f"Only one PurgeQueue operation on {address.name}"
                f" is allowed every {interval_s} seconds."
            )
        await self.catalog.write(queue.replaced(new_storage=True, purged_at_ms=now_ms))

    @retried
    async def attributes(
        self, caller: Caller, address: Address, names: Sequence[str]
    ) -> dict[str, str]:
        queue = await self._find_for(caller, address, "GetQueueAttributes", names)
        attributes = {
            "QueueArn": arn_of(queue),
            "CreatedTimestamp": str(queue.value.created_at_ms // 1000),
            "LastModifiedTimestamp": str(queue.value.modified_at_ms // 1000),
            **settings_attributes(queue.value.settings),
        }
        if any(name == "All" or name.startswith("Approximate") for name in names):
            counts = await self._store.count(storage_of(queue))
            attributes["ApproximateNumberOfMessages"] = str(counts.ready)
            attributes["ApproximateNumberOfMessagesNotVisible"] = str(counts.in_flight)
            attributes["ApproximateNumberOfMessagesDelayed"] = str(counts.delayed)
        return select_queue_attributes(attributes, names)

    @retried
    async def set_attributes(
        self, caller: Caller, address: Address, attributes: dict[str, str]
    ) -> None:
        queue = await self._find_for(caller, address, "SetQueueAttributes", attributes)
        settings = changed_settings(queue.value.settings, attributes, self._limits)
        if "RedrivePolicy" in attributes:
            self._check_redrive(caller, address._replace(region=caller.region), settings)
        if settings.retention_s > queue.value.settings.retention_s:
            # Otherwise messages that have expired, but are not yet removed, would come back.
            await self._janitor.expire_all(queue)
        await self._save_settings(queue, settings)

    @retried
    async def tag(self, caller: Caller, address: Address, tags: Mapping[str, str]) -> None:
        queue = await self.find(caller, address, "TagQueue", tagging_context(tags))
        merged = {**queue.value.tags, **tags}
        check_tags(merged)
        await self.catalog.write(queue.replaced(tags=merged))

    @retried
    async def untag(self, caller: Caller, address: Address, keys: Sequence[str]) -> None:
        queue = await self.find(caller, address, "UntagQueue", {"aws:tagkeys": keys})
        unwanted = set(keys)
        kept = {key: value for key, value in queue.value.tags.items() if key not in unwanted}
        await self.catalog.write(queue.replaced(tags=kept))

    @retried
    async def add_permission(
        self,
        caller: Caller,
        address: Address,
        label: str,
        account_ids: list[str],
        actions: list[str],
    ) -> None:
        queue = await self._find_for(caller, address, "AddPermission", ["Policy"])
        settings = queue.value.settings
        text = permissions.add_permission(
            settings.policy, arn_of(queue), label, account_ids, actions
        )
        await self._save_settings(queue, structs.replace(settings, policy=text))

    @retried
    async def remove_permission(self, caller: Caller, address: Address, label: str) -> None:
        queue = await self._find_for(caller, address, "RemovePermission", ["Policy"])
        settings = queue.value.settings
        text = permissions.remove_permission(settings.policy, label)
        await self._save_settings(queue, structs.replace(settings, policy=text))

    async def _find_for(
        self, caller: Caller, address: Address, action: str, attributes: Iterable[str]
    ) -> QueueEntry:
        """No Deny keeps an account's admin from the policy, or a mistake could not be undone."""
        if caller.admin and belongs_to(caller, address.account) and set(attributes) == {"Policy"}:
            await self.catalog.refresh()
            return await self._directory.find_unguarded(address)
        return await self.find(caller, address, action)

    async def _save_settings(self, queue: QueueEntry, settings: QueueSettings) -> None:
        change = queue.replaced(settings=settings, modified_at_ms=self._clock.now_ms())
        await self.catalog.write(noting_cut(change, queue.value.settings, settings))

    def _check_redrive(self, caller: Caller, source: Address, settings: QueueSettings) -> None:
        named = parse_arn(settings.redrive.target_arn, "sqs") if settings.redrive else None
        if named and named.account == source.account:
            self._directory.check(caller, named, "SendMessage")
        target = self._directory.get(named) if named else None
        # A target must be the queue that its name means in the source's own region.
        if named and target is not self._directory.get(named._replace(region=source.region)):
            target = None
        check_dead_letter_target(source, settings, target.value.settings if target else None)

    def _holds_name(self, deleted: DeletedQueue) -> bool:
        held_ms = self._limits.queue_reuse_seconds * 1000
        return held_ms > 0 and self._clock.now_ms() < deleted.deleted_at_ms + held_ms
