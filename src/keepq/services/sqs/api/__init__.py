"""Amazon SQS, over its JSON and Query protocols."""

from keepq.http.rpc import JsonProtocol, QueryProtocol
from keepq.http.service import Service, actions
from keepq.services.sqs.api.messages import MessageHandlers
from keepq.services.sqs.api.queues import QueueHandlers
from keepq.services.sqs.api.urls import parameters_in_path
from keepq.services.sqs.errors import QueueDoesNotExist
from keepq.services.sqs.service import Sqs

# The actions on one queue that its policy can grant to another account.
_ANONYMOUS_ACTIONS = frozenset(
    {
        "SendMessage",
        "SendMessageBatch",
        "ReceiveMessage",
        "DeleteMessage",
        "DeleteMessageBatch",
        "ChangeMessageVisibility",
        "ChangeMessageVisibilityBatch",
        "GetQueueAttributes",
        "GetQueueUrl",
        "ListDeadLetterSourceQueues",
        "PurgeQueue",
    }
)


def service(sqs: Sqs) -> Service:
    queues = QueueHandlers(sqs)
    messages = MessageHandlers(sqs, sqs.core.limits)
    offered = actions(
        queues.create,
        queues.get_url,
        queues.delete,
        queues.purge,
        queues.list_queues,
        queues.list_dead_letter_sources,
        queues.get_attributes,
        queues.set_attributes,
        queues.tag,
        queues.untag,
        queues.list_tags,
        queues.add_permission,
        queues.remove_permission,
        messages.send,
        messages.send_batch,
        messages.receive,
        messages.delete,
        messages.delete_batch,
        messages.change_visibility,
        messages.change_visibility_batch,
        queues.start_move_task,
        queues.list_move_tasks,
        queues.cancel_move_task,
    )
    json = JsonProtocol(
        offered,
        target_prefix="AmazonSQS",
        content_type=b"application/x-amz-json-1.0",
        error_namespace="com.amazonaws.sqs",
    )
    query = QueryProtocol(
        offered,
        xml_namespace="http://queue.amazonaws.com/doc/2012-11-05/",
        error_texts={
            QueueDoesNotExist: "The specified queue does not exist for this wsdl version."
        },
        errors_have_detail=True,
        parameters_in_path=parameters_in_path,
    )
    return Service([json, query], _ANONYMOUS_ACTIONS)
