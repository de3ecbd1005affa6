"""The actions on queues themselves."""

from keepq.base.address import Address
from keepq.http.service import Call
from keepq.services.sqs import shapes
from keepq.services.sqs.api.paging import page
from keepq.services.sqs.api.urls import address_of, url_of
from keepq.services.sqs.documents import MoveTask
from keepq.services.sqs.errors import InvalidAddress, QueueDoesNotExist
from keepq.services.sqs.service import Sqs


class QueueHandlers:
    def __init__(self, sqs: Sqs) -> None:
        self._sqs = sqs

    async def create(self, call: Call, request: shapes.CreateQueue) -> shapes.QueueUrlResult:
        address = await self._sqs.queues.create(
            call.caller, request.queue_name, request.attributes, request.tags
        )
        return shapes.QueueUrlResult(url_of(call, address.account, address.name))

    async def get_url(self, call: Call, request: shapes.GetQueueUrl) -> shapes.QueueUrlResult:
        account = request.owner or call.caller.account
        address = Address(account, call.caller.region, request.queue_name)
        try:
            await self._sqs.queues.find(call.caller, address, "GetQueueUrl")
        except InvalidAddress:
            raise QueueDoesNotExist from None  # The caller gave an owner, not an address.
        return shapes.QueueUrlResult(url_of(call, account, address.name))

    async def delete(self, call: Call, request: shapes.DeleteQueue) -> None:
        await self._sqs.queues.delete(call.caller, address_of(call, request))

    async def purge(self, call: Call, request: shapes.PurgeQueue) -> None:
        await self._sqs.queues.purge(call.caller, address_of(call, request))

    async def list_queues(self, call: Call, request: shapes.ListQueues) -> shapes.ListQueuesResult:
        names = await self._sqs.queues.names(call.caller, request.queue_name_prefix)
        names, token = page(names, request.next_token, request.max_results)
        urls = [url_of(call, call.caller.account, name) for name in names]
        return shapes.ListQueuesResult(urls, token)

    async def list_dead_letter_sources(
        self, call: Call, request: shapes.ListDeadLetterSourceQueues
    ) -> shapes.ListDeadLetterSourceQueuesResult:
        target = address_of(call, request)
        sources = await self._sqs.queues.dead_letter_sources(call.caller, target)
        names = [source.name for source in sources]
        names, token = page(names, request.next_token, request.max_results)
        urls = [url_of(call, target.account, name) for name in names]
        return shapes.ListDeadLetterSourceQueuesResult(urls, token)

    async def get_attributes(
        self, call: Call, request: shapes.GetQueueAttributes
    ) -> shapes.GetQueueAttributesResult:
        attributes = await self._sqs.queues.attributes(
            call.caller, address_of(call, request), request.attribute_names
        )
        return shapes.GetQueueAttributesResult(attributes)

    async def set_attributes(self, call: Call, request: shapes.SetQueueAttributes) -> None:
        await self._sqs.queues.set_attributes(
            call.caller, address_of(call, request), request.attributes
        )

    async def tag(self, call: Call, request: shapes.TagQueue) -> None:
        await self._sqs.queues.tag(call.caller, address_of(call, request), request.tags)

    async def untag(self, call: Call, request: shapes.UntagQueue) -> None:
        await self._sqs.queues.untag(call.caller, address_of(call, request), request.tag_keys)

    async def list_tags(
        self, call: Call, request: shapes.ListQueueTags
    ) -> shapes.ListQueueTagsResult:
        address = address_of(call, request)
        queue = await self._sqs.queues.find(call.caller, address, "ListQueueTags")
        return shapes.ListQueueTagsResult(queue.value.tags)

    async def add_permission(self, call: Call, request: shapes.AddPermission) -> None:
        await self._sqs.queues.add_permission(
            call.caller, address_of(call, request), request.label, request.accounts, request.actions
        )

    async def remove_permission(self, call: Call, request: shapes.RemovePermission) -> None:
        await self._sqs.queues.remove_permission(
            call.caller, address_of(call, request), request.label
        )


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
