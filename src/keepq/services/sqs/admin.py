"""Creates, describes, changes and deletes queues."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

from msgspec import Struct, structs

from keepq.auth.policies import SHAREABLE_QUEUE_ACTIONS, queue_policy_of
from keepq.base.address import Address, Caller, parse_arn
from keepq.base.errors import MissingParameter, OverLimit, invalid_value
from keepq.base.text import excerpt, parse_object
from keepq.resources.core import Core
from keepq.resources.statements import PolicyEditor, allow_accounts
from keepq.resources.tags import check_tags
from keepq.services.sqs.directory import Directory, QueueEntry, arn_of, noting_cut, storage_of
from keepq.services.sqs.documents import Queue, QueueSettings
from keepq.services.sqs.errors import (
    PurgeQueueInProgress,
    QueueDeletedRecently,
    QueueNameExists,
)
from keepq.services.sqs.janitor import Janitor
from keepq.services.sqs.move_tasks import MoveTasks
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

_LABEL = re.compile(r"[A-Za-z0-9_-]{1,80}")
_ACCOUNT_ID = re.compile(r"[0-9]{12}")


class DeletedQueue(Struct, frozen=True):
    """Kept only while the limits hold a deleted queue's name back."""

    deleted_at_ms: int


class QueueAdmin:
    def __init__(
        self, core: Core, directory: Directory, janitor: Janitor, move_tasks: MoveTasks
    ) -> None:
        self.catalog = core.catalog
        self._store = core.store
        self._clock = core.clock
        self._limits = core.limits
        self._directory = directory
        self._janitor = janitor
        self._deleted = core.catalog.collection("deleted-queue", DeletedQueue)
        self._move_tasks = move_tasks

    @retried
    async def create(
        self, caller: Caller, name: str, attributes: dict[str, str], tags: dict[str, str]
    ) -> Address:
        address = caller.address(name)
        check_tags(tags)
        await self.catalog.refresh()
        self._directory.check_create(caller, address, "CreateQueue", tags)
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
        await self.catalog.write(self._directory.collection.put(address, queue, new_storage=True))
        return address

    @retried
    async def delete(self, caller: Caller, address: Address) -> None:
        queue = await self._directory.find(caller, address, "DeleteQueue")
        changes: list[Put | Remove] = [queue.removed()]
        changes += [task.removed() for task in self._move_tasks.of(queue)]
        lapsed = takewhile(lambda each: not self._holds_name(each.value), self._deleted)
        changes += [each.removed() for each in lapsed if each.address != queue.address]
        if self._limits.queue_reuse_seconds:
            changes.append(self._deleted.put(queue.address, DeletedQueue(self._clock.now_ms())))
        await self.catalog.write(*changes)

    @retried
    async def purge(self, caller: Caller, address: Address) -> None:
        queue = await self._directory.find(caller, address, "PurgeQueue")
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
    async def add_permission(
        self,
        caller: Caller,
        address: Address,
        label: str,
        account_ids: list[str],
        actions: list[str],
    ) -> None:
        queue = await self._find_for(caller, address, "AddPermission", ["Policy"])
        _check_permission(label, account_ids, actions)
        settings, arn = queue.value.settings, arn_of(queue)
        policy = PolicyEditor(settings.policy, Version="2008-10-17", Id=f"{arn}/SQSDefaultPolicy")
        if policy.get(label):
            raise invalid_value("Label", label, "Already exists.")
        policy.put(allow_accounts(label, account_ids, [f"SQS:{each}" for each in actions], arn))
        try:
            queue_policy_of(parse_object(policy.text()))
        except ValueError as fault:
            # Both the old policy and the new statement are well formed, so only a quota is left.
            raise OverLimit(f"{fault}.") from None
        await self._save_settings(queue, structs.replace(settings, policy=policy.text()))

    @retried
    async def remove_permission(self, caller: Caller, address: Address, label: str) -> None:
        queue = await self._find_for(caller, address, "RemovePermission", ["Policy"])
        settings = queue.value.settings
        policy = PolicyEditor(settings.policy)
        if not policy.remove(label):
            raise invalid_value("Label", excerpt(label), "can't find label.")
        text = policy.text() if policy.statements else None
        await self._save_settings(queue, structs.replace(settings, policy=text))

    async def _find_for(
        self, caller: Caller, address: Address, action: str, attributes: Iterable[str]
    ) -> QueueEntry:
        if set(attributes) == {"Policy"}:
            caller = self._directory.policy_editor(caller, address)
        return await self._directory.find(caller, address, action)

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


def _check_permission(label: str, account_ids: Sequence[str], actions: Sequence[str]) -> None:
    if not _LABEL.fullmatch(label):
        raise invalid_value(
            "Label",
            excerpt(label),
            "Can only include alphanumeric characters, hyphens, or underscores. 1 to 80 in length.",
        )
    if not account_ids:
        raise MissingParameter("AWSAccountIds")
    if not actions:
        raise MissingParameter("Actions")
    for account_id in account_ids:
        if not _ACCOUNT_ID.fullmatch(account_id):
            raise invalid_value("AWSAccountIds", excerpt(account_id), "Must be 12 digits.")
    for action in actions:
        if action not in SHAREABLE_QUEUE_ACTIONS:
            raise invalid_value(
                "ActionName",
                f"SQS:{excerpt(action)}",
                f"Only these actions can be shared: {', '.join(SHAREABLE_QUEUE_ACTIONS)}.",
            )
