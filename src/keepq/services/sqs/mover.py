"""Does the work of running move tasks.

Each step moves a slice of messages and records that in the task's document, in one transaction.
So the count is exact after a crash, and any node may take any step: of two that try, one meets
a conflict.
"""

import asyncio

from keepq.base.address import Address
from keepq.base.clock import Clock
from keepq.base.errors import AccessDenied
from keepq.base.limits import Limits
from keepq.base.tasks import Background
from keepq.services.sqs.directory import Directory, QueueEntry, storage_of
from keepq.services.sqs.errors import KmsDisabled, QueueDoesNotExist
from keepq.services.sqs.move_task_documents import MoveTask
from keepq.services.sqs.move_tasks import SOURCE_ACTIONS, acting_for
from keepq.services.sqs.payloads import Payloads
from keepq.services.sqs.replacements import redriven
from keepq.services.sqs.waiters import Waiters
from keepq.store.catalog import Catalog, Entry, retried
from keepq.store.protocol import Store
from keepq.store.records import Move, QueueStorage, StoredMessage

_STEP_MESSAGES_MAX = 100
_STEP_BYTES_MAX = 4 * 1024 * 1024
_STEPS_PER_SECOND = 10
"""Under a rate limit, so that the flow is even."""
_STEP_LONGEST_MS = 1_000
"""At the lowest rate. A step that seems further off was timed by a node whose clock is ahead."""
_BLOCKED_RETRY_MS = 1_000


class Mover:
    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        directory: Directory,
        payloads: Payloads,
        waiters: Waiters,
        background: Background,
        clock: Clock,
        limits: Limits,
    ) -> None:
        self.catalog = catalog
        self._store = store
        self._directory = directory
        self._payloads = payloads
        self._waiters = waiters
        self._background = background
        self._clock = clock
        self._limits = limits
        self._tasks = catalog.collection("move-task", MoveTask)

    def start(self) -> None:
        self._tasks.watch(self._run_if_new)

    def _run_if_new(self, before: Entry[MoveTask] | None, after: Entry[MoveTask] | None) -> None:
        # One that had ended runs again if the database is rewound.
        was_running = before is not None and before.value.status == "RUNNING"
        if not was_running and after is not None and after.value.status == "RUNNING":
            name = f"Moving messages from {after.value.source_arn}"
            self._background.start(name, lambda: self._run(after.address))

    @retried
    async def _run(self, address: Address) -> None:
        while (task := self._tasks.get(address)) and task.value.status == "RUNNING":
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

        backlog = storage_of(source)
        rate = task.value.messages_per_second
        messages = await self._store.peek_ready(
            backlog,
            limit=_STEP_MESSAGES_MAX if rate is None else max(1, rate // _STEPS_PER_SECOND),
            max_bytes=_STEP_BYTES_MAX,
            last_sequence=task.value.last_sequence,
        )
        if not messages:
            return await self._finish_or_wait(task, backlog)

        moves: list[Move] = []
        target_ids: list[int] = []
        for message in messages:
            arn = task.value.destination_arn or message.dead_letter_source_arn
            target = await self._directory.look_up_arn(arn) if arn else None
            if target is not None and target.id == source.id:
                target = arn = None  # It would only wipe the message's error and source.
            if target is not None and self._starter_may(task, target, "SendMessage"):
                try:
                    moves.append(await self._move(message, task.value.source_arn, target))
                except KmsDisabled:
                    if not moves:
                        raise
                    break  # The next step meets it first, and waits.
                target_ids.append(target.id)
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
        await self._store.move(backlog, moves, [progress])
        self._directory.counters.of(source.id).moved_out += len(moves)
        for move, target_id in zip(moves, target_ids, strict=True):
            self._directory.counters.of(target_id).moved_in += 1
            delay_ms = move.replacement.delay_ms + move.target.fifo_delay_ms
            self._waiters.wake(move.target.id, in_ms=delay_ms)
        await self.catalog.refresh()
        return None

    def _starter_may(self, task: Entry[MoveTask], queue: QueueEntry, *actions: str) -> bool:
        return all(
            self._directory.permits(acting_for(task.value.starter, action), queue.address, action)
            for action in actions
        )

    async def _finish_or_wait(self, task: Entry[MoveTask], backlog: QueueStorage) -> None:
        """Wait only for messages that were counted at the start and that someone now holds back."""
        if task.value.moved < task.value.to_move:
            page = await self._store.browse(backlog, after=0, limit=1, max_bytes=0)
            oldest = page.messages[0].receipt.sequence if page.messages else page.next_after
            if oldest is not None and oldest <= task.value.last_sequence:
                return await self._clock.sleep(_BLOCKED_RETRY_MS)
        return await self.catalog.write(task.replaced(status="COMPLETED"))

    async def _fail(self, task: Entry[MoveTask], reason: str) -> None:
        await self.catalog.write(task.replaced(status="FAILED", failure_reason=reason))

    async def _move(self, message: StoredMessage, source_arn: str, target: QueueEntry) -> Move:
        content = await self._payloads.content(message, source_arn)
        return await redriven(self._payloads, message, content, target)
