"""The actions that move messages out of a dead-letter queue."""

from keepq.http.service import Call
from keepq.services.sqs import shapes
from keepq.services.sqs.move_task_documents import MoveTask
from keepq.services.sqs.service import Sqs


class MoveTaskHandlers:
    def __init__(self, sqs: Sqs) -> None:
        self._sqs = sqs

    async def start(
        self, call: Call, request: shapes.StartMessageMoveTask
    ) -> shapes.StartMessageMoveTaskResult:
        handle = await self._sqs.move_tasks.start(
            call.caller,
            request.source_arn,
            request.destination_arn,
            request.max_number_of_messages_per_second,
        )
        return shapes.StartMessageMoveTaskResult(handle)

    async def list_recent(
        self, call: Call, request: shapes.ListMessageMoveTasks
    ) -> shapes.ListMessageMoveTasksResult:
        tasks = await self._sqs.move_tasks.recent(
            call.caller, request.source_arn, request.max_results
        )
        return shapes.ListMessageMoveTasksResult([_entry(task) for task in tasks])

    async def cancel(
        self, call: Call, request: shapes.CancelMessageMoveTask
    ) -> shapes.CancelMessageMoveTaskResult:
        moved = await self._sqs.move_tasks.cancel(call.caller, request.task_handle)
        return shapes.CancelMessageMoveTaskResult(moved)


def _entry(task: MoveTask) -> shapes.MoveTaskEntry:
    return shapes.MoveTaskEntry(
        task_handle=task.handle if task.status == "RUNNING" else None,
        status=task.status,
        source_arn=task.source_arn,
        destination_arn=task.destination_arn,
        max_number_of_messages_per_second=task.messages_per_second,
        approximate_number_of_messages_moved=task.moved,
        approximate_number_of_messages_to_move=task.to_move,
        failure_reason=task.failure_reason,
        started_timestamp=task.started_at_ms,
    )
