"""Starts, lists and cancels move tasks. `mover` does their work."""

import base64
import uuid

import msgspec

from keepq.base.address import Address, Caller, parse_arn
from keepq.base.clock import Clock
from keepq.base.errors import InvalidParameterValue, ResourceNotFoundException, invalid_value
from keepq.base.limits import Limits
from keepq.services.sqs.directory import Directory, QueueEntry, arn_of, storage_of
from keepq.services.sqs.errors import OverLimit
from keepq.services.sqs.move_task_documents import MoveTask
from keepq.store.catalog import Catalog, Entry, retried
from keepq.store.protocol import Store

TASKS_KEPT = 10
"""For each source. It is the most that can be listed."""

SOURCE_ACTIONS = ("StartMessageMoveTask", "ReceiveMessage", "DeleteMessage", "GetQueueAttributes")

_MESSAGES_PER_SECOND_MAX = 500


class _Handle(msgspec.Struct, rename="camel"):
    task_id: str
    source_arn: str


class MoveTasks:
    def __init__(
        self, store: Store, catalog: Catalog, directory: Directory, clock: Clock, limits: Limits
    ) -> None:
        self.catalog = catalog
        self._store = store
        self._directory = directory
        self._clock = clock
        self._limits = limits
        self._tasks = catalog.collection("move-task", MoveTask)

    @retried
    async def start(
        self,
        caller: Caller,
        source_arn: str,
        destination_arn: str | None,
        messages_per_second: int | None,
    ) -> str:
        """Returns the task's handle."""
        if messages_per_second is not None:
            _check_range(
                "MaxNumberOfMessagesPerSecond", messages_per_second, _MESSAGES_PER_SECOND_MAX
            )
        source = await self._find(caller, source_arn, "SourceArn", *SOURCE_ACTIONS)
        if not any(self._directory.dead_letter_sources(source)):
            raise InvalidParameterValue("Source queue must be configured as a Dead Letter Queue.")
        if destination_arn:
            destination = await self._find(caller, destination_arn, "DestinationArn", "SendMessage")
            if destination.id == source.id:
                reason = "Destination queue must not be the source queue."
                raise invalid_value("DestinationArn", destination_arn, reason)
            if destination.value.settings.fifo != source.value.settings.fifo:
                reason = "Destination queue must be the same type of queue as the source."
                raise invalid_value("DestinationArn", destination_arn, reason)
        earlier = self._tasks_of(source)
        self._check_none_running(caller, earlier)

        task_id = str(uuid.uuid4())
        handle = base64.b64encode(msgspec.json.encode(_Handle(task_id, arn_of(source)))).decode()
        backlog = storage_of(source)
        counts = await self._store.count(backlog)
        task = MoveTask(
            handle=handle,
            status="RUNNING",
            starter=caller,
            source_arn=arn_of(source),
            source_queue_id=source.id,
            destination_arn=destination_arn or None,
            messages_per_second=messages_per_second,
            started_at_ms=self._clock.now_ms(),
            last_sequence=await self._store.last_sequence(backlog),
            to_move=counts.ready,
        )
        await self.catalog.write(
            source.replaced(),  # A new version, so that only one of two racing starts wins.
            self._tasks.put(source.address._replace(name=task_id), task),
            *(old.removed() for old in earlier[TASKS_KEPT - 1 :]),
        )
        return handle

    async def recent(self, caller: Caller, source_arn: str, limit: int = 1) -> list[MoveTask]:
        """Newest first."""
        _check_range("MaxResults", limit, TASKS_KEPT)
        source = await self._find(caller, source_arn, "SourceArn", "ListMessageMoveTasks")
        return [task.value for task in self._tasks_of(source)[:limit]]

    @retried
    async def cancel(self, caller: Caller, handle: str) -> int:
        """Returns how many messages were moved. None moves afterwards."""
        try:
            named = msgspec.json.decode(base64.b64decode(handle, validate=True), type=_Handle)
        except (ValueError, RecursionError):
            raise InvalidParameterValue("Value for parameter TaskHandle is invalid.") from None
        source = await self._find(caller, named.source_arn, "SourceArn", "CancelMessageMoveTask")
        task = self._tasks.get(
            Address(source.address.account, source.address.region, named.task_id)
        )
        if task is None or task.value.status != "RUNNING":
            raise ResourceNotFoundException("Task does not exist.")
        await self.catalog.write(task.replaced(status="CANCELLED"))
        return task.value.moved

    async def _find(self, caller: Caller, arn: str, parameter: str, *actions: str) -> QueueEntry:
        address = parse_arn(arn, "sqs")
        if address is None:
            raise InvalidParameterValue(
                f"You must use this format to specify the {parameter}:"
                " arn:<partition>:<service>:<region>:<account-id>:<resource-id>"
            )
        await self.catalog.refresh()
        for action in actions:
            self._directory.check(acting_for(caller, action), address, action)
        queue = self._directory.get(address)
        if queue is None or address.account != caller.account:
            raise ResourceNotFoundException(
                f"The resource that you specified for the {parameter} parameter doesn't exist."
            )
        return queue

    def _tasks_of(self, source: QueueEntry) -> list[Entry[MoveTask]]:
        tasks = (task for task in self._tasks if task.value.source_queue_id == source.id)
        return sorted(tasks, key=lambda task: task.id, reverse=True)

    def _check_none_running(self, caller: Caller, earlier: list[Entry[MoveTask]]) -> None:
        if any(task.value.status == "RUNNING" for task in earlier):
            raise InvalidParameterValue(
                "There is already a task running."
                " Only one active task is allowed for a source queue arn at a given time."
            )
        allowed = self._limits.max_active_move_tasks
        running = sum(
            task.value.status == "RUNNING" and task.address.account == caller.account
            for task in self._tasks
        )
        if allowed and running >= allowed:
            raise OverLimit(f"An account may have only {allowed} active message move tasks.")


def acting_for(caller: Caller, action: str) -> Caller:
    """As on AWS, SQS itself makes a task's calls on messages, with its starter's rights."""
    return caller if "MoveTask" in action else caller.through("sqs.amazonaws.com")


def _check_range(parameter: str, value: int, highest: int) -> None:
    if not 1 <= value <= highest:
        raise invalid_value(parameter, value, f"Must be between 1 and {highest}, if provided.")
