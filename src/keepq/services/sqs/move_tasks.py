"""Starts, lists, cancels and runs the tasks that move messages out of dead-letter queues.

Each step moves a slice of messages and records that in the task's document, in one transaction.
So the count is exact after a crash, and any node may take any step: of two that try, one meets
a conflict.
"""

import asyncio
import base64
import uuid

import msgspec

from keepq.base.address import Address, Caller, parse_arn
from keepq.base.errors import (
    AccessDenied,
    InvalidParameterValue,
    KmsDisabled,
    OverLimit,
    ResourceNotFoundException,
    invalid_value,
)
from keepq.base.tasks import Background
from keepq.resources.core import Core
from keepq.services.sqs.directory import Directory, QueueEntry, arn_of, storage_of
from keepq.services.sqs.documents import MoveTask
from keepq.services.sqs.errors import QueueDoesNotExist
from keepq.services.sqs.message_rules import is_too_large_to_move
from keepq.services.sqs.payloads import Payloads
from keepq.services.sqs.writer import Writer
from keepq.store.catalog import Entry, Index, retried
from keepq.store.records import Move, QueueStorage, StoredMessage

TASKS_KEPT = 10
"""For each source. It is the most that can be listed."""

SOURCE_ACTIONS = ("StartMessageMoveTask", "ReceiveMessage", "DeleteMessage", "GetQueueAttributes")

_MESSAGES_PER_SECOND_MAX = 500
_STEP_MESSAGES_MAX = 100
_STEP_BYTES_MAX = 4 * 1024 * 1024
_STEPS_PER_SECOND = 10
"""Under a rate limit, so that the flow is even."""
_STEP_LONGEST_MS = 1_000
"""At the lowest rate. A step that seems further off was timed by a node whose clock is ahead."""
_BLOCKED_RETRY_MS = 1_000


class _Handle(msgspec.Struct, rename="camel"):
    task_id: str
    source_arn: str


class MoveTasks:
    def __init__(
        self, core: Core, directory: Directory, payloads: Payloads, writer: Writer
    ) -> None:
        self.catalog = core.catalog
        self.running = Background(core.clock)
        self._store = core.store
        self._clock = core.clock
        self._limits = core.limits
        self._directory = directory
        self._payloads = payloads
        self._writer = writer
        self._tasks = core.catalog.collection("move-task", MoveTask)
        self._by_source_id = Index(
            self._tasks, lambda task: task.value.source_queue_id, lambda task: task
        )
        self._by_status = Index(
            self._tasks, lambda task: (task.address.account, task.value.status), lambda task: task
        )

    def run_in_background(self) -> None:
        self._tasks.watch(self._run_if_new)

    def of(self, source: QueueEntry) -> list[Entry[MoveTask]]:
        """Newest first."""
        tasks = self._by_source_id.get(source.id).values()
        return sorted(tasks, key=lambda task: task.id, reverse=True)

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
        earlier = self.of(source)
        self._check_none_running(caller, earlier)

        task_id = str(uuid.uuid4())
        handle = base64.b64encode(msgspec.json.encode(_Handle(task_id, arn_of(source)))).decode()
        storage = storage_of(source)
        counts = await self._store.count(storage)
        task = MoveTask(
            handle=handle,
            status="RUNNING",
            starter=caller,
            source_arn=arn_of(source),
            source_queue_id=source.id,
            destination_arn=destination_arn or None,
            messages_per_second=messages_per_second,
            started_at_ms=self._clock.now_ms(),
            last_sequence=await self._store.last_sequence(storage),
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
        return [task.value for task in self.of(source)[:limit]]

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
            self._directory.check(_acting_for(caller, action), address, action)
        queue = self._directory.get(address)
        if queue is None or address.account != caller.account:
            raise ResourceNotFoundException(
                f"The resource that you specified for the {parameter} parameter doesn't exist."
            )
        return queue

    def _check_none_running(self, caller: Caller, earlier: list[Entry[MoveTask]]) -> None:
        if any(map(_is_running, earlier)):
            raise InvalidParameterValue(
                "There is already a task running."
                " Only one active task is allowed for a source queue arn at a given time."
            )
        allowed = self._limits.max_active_move_tasks
        if allowed and len(self._by_status.get((caller.account, "RUNNING"))) >= allowed:
            raise OverLimit(f"An account may have only {allowed} active message move tasks.")

    def _run_if_new(self, before: Entry[MoveTask] | None, after: Entry[MoveTask] | None) -> None:
        # One that had ended runs again if the database is rewound.
        if after is not None and _is_running(after) and not _is_running(before):
            name = f"Moving messages from {after.value.source_arn}"
            self.running.start(name, lambda: self._run(after.address))

    @retried
    async def _run(self, address: Address) -> None:
        while (task := self._tasks.get(address)) and _is_running(task):
            early_ms = task.value.next_step_at_ms - self._clock.now_ms()
            if early_ms > 0:
                await self._clock.sleep(min(early_ms, _STEP_LONGEST_MS))
            if self._tasks.get(address) is task:
                try:
                    await self._step(task)
                except KmsDisabled:
                    await self._payloads.vault.wait_for_keys()
                await asyncio.sleep(0)

    async def _step(self, task: Entry[MoveTask]) -> None:
        now_ms = self._clock.now_ms()
        source = await self._directory.look_up_arn(task.value.source_arn)
        allowed_ms = self._limits.move_task_seconds * 1000
        if source is None or source.id != task.value.source_queue_id:
            return await self.catalog.write(task.removed())
        if allowed_ms and now_ms >= task.value.started_at_ms + allowed_ms:
            return await self._fail(task, "TaskTimedOut")
        if not self._starter_may(task, source, *SOURCE_ACTIONS):
            return await self._fail(task, AccessDenied.query_code)

        storage = storage_of(source)
        rate = task.value.messages_per_second
        messages = await self._store.peek_ready(
            storage,
            limit=_STEP_MESSAGES_MAX if rate is None else max(1, rate // _STEPS_PER_SECOND),
            max_bytes=_STEP_BYTES_MAX,
            last_sequence=task.value.last_sequence,
        )
        if not messages:
            return await self._finish_or_wait(task, storage)

        moves: list[Move] = []
        for message in messages:
            arn = task.value.destination_arn or message.dead_letter_source_arn
            target = await self._directory.look_up_arn(arn) if arn else None
            if target is not None and target.id == source.id:
                target = arn = None  # It would only wipe the message's error and source.
            if target is not None and self._starter_may(task, target, "SendMessage"):
                try:
                    move = await self._move(message, task.value.source_arn, target)
                except KmsDisabled:
                    if not moves:
                        raise
                    break  # The next step meets it first, and waits.
                if move is None:
                    if not moves:
                        return await self._fail(task, "MessageTooLargeForDestination")
                    break  # The next step meets it first, and fails.
                moves.append(move)
            elif moves:
                break  # The next step meets it first, and fails.
            elif target is not None:
                return await self._fail(task, AccessDenied.query_code)
            else:
                reason = QueueDoesNotExist.query_code if arn else "CouldNotDetermineMessageSource"
                return await self._fail(task, reason)

        moved = task.value.moved + len(moves)
        progress = task.replaced(
            moved=moved,
            next_step_at_ms=0 if rate is None else now_ms + len(moves) * 1000 // rate,
        )
        await self._writer.transfer(storage, moves, changes=[progress])
        await self.catalog.refresh()
        return None

    def _starter_may(self, task: Entry[MoveTask], queue: QueueEntry, *actions: str) -> bool:
        return all(
            self._directory.permits(_acting_for(task.value.starter, action), queue.address, action)
            for action in actions
        )

    async def _finish_or_wait(self, task: Entry[MoveTask], storage: QueueStorage) -> None:
        """Wait only for messages that were counted at the start and that someone now holds back."""
        if task.value.moved < task.value.to_move:
            page = await self._store.browse(storage, after=0, limit=1, max_bytes=0)
            oldest = page.messages[0].receipt.sequence if page.messages else page.next_after
            if oldest is not None and oldest <= task.value.last_sequence:
                return await self._clock.sleep(_BLOCKED_RETRY_MS)
        return await self.catalog.write(task.replaced(status="COMPLETED"))

    async def _fail(self, task: Entry[MoveTask], reason: str) -> None:
        await self.catalog.write(task.replaced(status="FAILED", failure_reason=reason))

    async def _move(
        self, message: StoredMessage, source_arn: str, target: QueueEntry
    ) -> Move | None:
        """None if the message is too large for the target."""
        content = await self._payloads.content(message, source_arn)
        if content and is_too_large_to_move(content, target.value.settings, self._limits):
            return None
        return await self._payloads.redriven(message, content, target)


def _is_running(task: Entry[MoveTask] | None) -> bool:
    return task is not None and task.value.status == "RUNNING"


def _acting_for(caller: Caller, action: str) -> Caller:
    """As on AWS, SQS itself makes a task's calls on messages, with its starter's rights."""
    return caller if "MoveTask" in action else caller.through("sqs.amazonaws.com")


def _check_range(parameter: str, value: int, highest: int) -> None:
    if not 1 <= value <= highest:
        raise invalid_value(parameter, value, f"Must be between 1 and {highest}, if provided.")
