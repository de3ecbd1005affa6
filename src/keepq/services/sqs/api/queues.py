"""The actions on queues themselves, and on their move tasks."""

from keepq.base.address import Address
from keepq.base.errors import InvalidParameterValue, invalid_value
from keepq.http.service import Call
from keepq.services.sqs import shapes
from keepq.services.sqs.api.urls import address_of, url_of
from keepq.services.sqs.documents import MoveTask
from keepq.services.sqs.errors import InvalidAddress, QueueDoesNotExist
from keepq.services.sqs.service import Sqs
from keepq.wire.paging import page

_PAGE_NAMES_MAX = 1000


class QueueHandlers:
    def __init__(self, sqs: Sqs) -> None:
        self._sqs = sqs
        self._directory = sqs.directory

    async def create(self, call: Call, request: shapes.CreateQueue) -> shapes.QueueUrlResult:
        address = await self._sqs.queues.create(
            call.caller, request.queue_name, request.attributes, request.tags
        )
        return shapes.QueueUrlResult(url_of(call, address.account, address.name))

    async def get_url(self, call: Call, request: shapes.GetQueueUrl) -> shapes.QueueUrlResult:
        account = request.owner or call.caller.account
        address = Address(account, call.caller.region, request.queue_name)
        try:
            await self._directory.find(call.caller, address, "GetQueueUrl")
        except InvalidAddress:
            raise QueueDoesNotExist from None  # The caller gave an owner, not an address.
        return shapes.QueueUrlResult(url_of(call, account, address.name))

    async def delete(self, call: Call, request: shapes.DeleteQueue) -> None:
        await self._sqs.queues.delete(call.caller, address_of(call, request))

    async def purge(self, call: Call, request: shapes.PurgeQueue) -> None:
        await self._sqs.queues.purge(call.caller, address_of(call, request))

    async def list_queues(self, call: Call, request: shapes.ListQueues) -> shapes.ListQueuesResult:
        queues = await self._directory.find_all(call.caller, "ListQueues")
        names = (queue.address.name for queue in queues)
        wanted = [name for name in names if name.startswith(request.queue_name_prefix)]
        return shapes.ListQueuesResult(*_page_of_urls(call, call.caller.account, wanted, request))

    async def list_dead_letter_sources(
        self, call: Call, request: shapes.ListDeadLetterSourceQueues
    ) -> shapes.ListDeadLetterSourceQueuesResult:
        address = address_of(call, request)
        target = await self._directory.find(call.caller, address, "ListDeadLetterSourceQueues")
        names = [source.address.name for source in self._directory.dead_letter_sources(target)]
        return shapes.ListDeadLetterSourceQueuesResult(
            *_page_of_urls(call, address.account, names, request)
        )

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
        await self._directory.tag(call.caller, address_of(call, request), request.tags)

    async def untag(self, call: Call, request: shapes.UntagQueue) -> None:
        await self._directory.untag(call.caller, address_of(call, request), request.tag_keys)

    async def list_tags(
        self, call: Call, request: shapes.ListQueueTags
    ) -> shapes.ListQueueTagsResult:
        tags = await self._directory.tags(call.caller, address_of(call, request))
        return shapes.ListQueueTagsResult(tags)

    async def add_permission(self, call: Call, request: shapes.AddPermission) -> None:
        await self._sqs.queues.add_permission(
            call.caller, address_of(call, request), request.label, request.accounts, request.actions
        )

    async def remove_permission(self, call: Call, request: shapes.RemovePermission) -> None:
        await self._sqs.queues.remove_permission(
            call.caller, address_of(call, request), request.label
        )

    async def start_move_task(
        self, call: Call, request: shapes.StartMessageMoveTask
    ) -> shapes.StartMessageMoveTaskResult:
        handle = await self._sqs.move_tasks.start(
            call.caller,
            request.source_arn,
            request.destination_arn,
            request.max_number_of_messages_per_second,
        )
        return shapes.StartMessageMoveTaskResult(handle)

    async def list_move_tasks(
        self, call: Call, request: shapes.ListMessageMoveTasks
    ) -> shapes.ListMessageMoveTasksResult:
        tasks = await self._sqs.move_tasks.recent(
            call.caller, request.source_arn, request.max_results
        )
        return shapes.ListMessageMoveTasksResult([_entry(task) for task in tasks])

    async def cancel_move_task(
        self, call: Call, request: shapes.CancelMessageMoveTask
    ) -> shapes.CancelMessageMoveTaskResult:
        moved = await self._sqs.move_tasks.cancel(call.caller, request.task_handle)
        return shapes.CancelMessageMoveTaskResult(moved)


def _page_of_urls(
    call: Call,
    account: str,
    names: list[str],
    request: shapes.ListQueues | shapes.ListDeadLetterSourceQueues,
) -> tuple[list[str], str | None]:
    """As on AWS, there is a next token only if a size was asked for."""
    size = request.max_results
    if size is not None and not 1 <= size <= _PAGE_NAMES_MAX:
        reason = f"MaxResults must be an integer between 1 and {_PAGE_NAMES_MAX}."
        raise invalid_value("MaxResults", size, reason)
    bad_token = InvalidParameterValue("Invalid NextToken value.")
    names, token = page(names, str, request.next_token, size or _PAGE_NAMES_MAX, bad_token)
    return [url_of(call, account, name) for name in names], token if size else None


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
