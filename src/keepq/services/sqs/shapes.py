"""The input and output of every SQS action. An input is named after its action."""

# msgspec copies an empty default for each instance.
# ruff: noqa: RUF012

from typing import Annotated

from msgspec import field

from keepq.wire.shapes import Int32, QueryName, RawText, Shape

Attributes = Annotated[dict[str, str], QueryName("Attribute")]
AttributeNames = Annotated[list[str], QueryName("AttributeName")]
Tags = Annotated[dict[str, str], QueryName("Tag", key="Key")]
QueueUrls = Annotated[list[str], QueryName("QueueUrl")]


class OnQueue(Shape):
    queue_url: str


# Queues


class CreateQueue(Shape):
    queue_name: str
    attributes: Attributes = {}
    tags: Tags = field(default_factory=dict, name="tags")


class GetQueueUrl(Shape):
    queue_name: str
    owner: str | None = field(default=None, name="QueueOwnerAWSAccountId")


class QueueUrlResult(Shape):
    queue_url: str


class DeleteQueue(OnQueue):
    pass


class PurgeQueue(OnQueue):
    pass


class ListQueues(Shape):
    queue_name_prefix: str = ""
    next_token: str | None = None
    max_results: Int32 | None = None


class ListQueuesResult(Shape):
    queue_urls: QueueUrls = []
    next_token: str | None = None


class ListDeadLetterSourceQueues(OnQueue):
    next_token: str | None = None
    max_results: Int32 | None = None


class ListDeadLetterSourceQueuesResult(Shape):
    queue_urls: QueueUrls = field(name="queueUrls")
    next_token: str | None = None


class GetQueueAttributes(OnQueue):
    attribute_names: AttributeNames = []


class GetQueueAttributesResult(Shape):
    attributes: Attributes = {}


class SetQueueAttributes(OnQueue):
    attributes: Attributes


class TagQueue(OnQueue):
    tags: Tags


class UntagQueue(OnQueue):
    tag_keys: Annotated[list[str], QueryName("TagKey")]


class ListQueueTags(OnQueue):
    pass


class ListQueueTagsResult(Shape):
    tags: Tags = {}


class AddPermission(OnQueue):
    label: str
    accounts: Annotated[list[str], QueryName("AWSAccountId")] = field(name="AWSAccountIds")
    actions: Annotated[list[str], QueryName("ActionName")]


class RemovePermission(OnQueue):
    label: str


# Messages


class AttributeValue(Shape):
    data_type: str = ""
    string_value: str | None = None
    binary_value: bytes | None = None


MessageAttributes = Annotated[dict[str, AttributeValue], QueryName("MessageAttribute"), RawText]


class MessageFields(Shape, kw_only=True, gc=False):
    message_body: Annotated[str, RawText] = ""
    delay_seconds: Int32 | None = None
    message_attributes: MessageAttributes = {}
    message_system_attributes: Annotated[
        dict[str, AttributeValue], QueryName("MessageSystemAttribute"), RawText
    ] = {}
    message_deduplication_id: str | None = None
    message_group_id: str | None = None


class SendMessage(MessageFields):
    queue_url: str


class SendMessageResult(Shape):
    message_id: str
    body_md5: str = field(name="MD5OfMessageBody")
    id: str | None = None
    """In a batch only."""
    sequence_number: str | None = None
    attributes_md5: str | None = field(default=None, name="MD5OfMessageAttributes")
    system_attributes_md5: str | None = field(default=None, name="MD5OfMessageSystemAttributes")


class ReceiveMessage(OnQueue):
    attribute_names: AttributeNames = []
    message_system_attribute_names: Annotated[
        list[str], QueryName("MessageSystemAttributeName")
    ] = []
    message_attribute_names: Annotated[list[str], QueryName("MessageAttributeName")] = []
    max_number_of_messages: Int32 = 1
    visibility_timeout: Int32 | None = None
    wait_time_seconds: Int32 | None = None
    receive_request_attempt_id: str | None = None


class Message(Shape, gc=False):
    message_id: str
    receipt_handle: str
    body_md5: str = field(name="MD5OfBody")
    body: str
    attributes: Attributes = {}
    attributes_md5: str | None = field(default=None, name="MD5OfMessageAttributes")
    message_attributes: MessageAttributes = {}


class ReceiveMessageResult(Shape):
    messages: Annotated[list[Message], QueryName("Message")] = []


class DeleteMessage(OnQueue):
    receipt_handle: str


class ChangeMessageVisibility(OnQueue):
    receipt_handle: str
    visibility_timeout: Int32


# Batches


class SendEntry(MessageFields):
    id: str


class SendMessageBatch(OnQueue):
    entries: Annotated[list[SendEntry], QueryName("SendMessageBatchRequestEntry")] = []


class DeleteEntry(Shape):
    id: str
    receipt_handle: str


class DeleteMessageBatch(OnQueue):
    entries: Annotated[list[DeleteEntry], QueryName("DeleteMessageBatchRequestEntry")] = []


class VisibilityEntry(Shape):
    id: str
    receipt_handle: str
    visibility_timeout: Int32 | None = None


class ChangeMessageVisibilityBatch(OnQueue):
    entries: Annotated[
        list[VisibilityEntry], QueryName("ChangeMessageVisibilityBatchRequestEntry")
    ] = []


class Success(Shape):
    id: str


class Failure(Shape):
    id: str
    sender_fault: bool
    code: str
    message: str


Failures = Annotated[list[Failure], QueryName("BatchResultErrorEntry")]


class SendMessageBatchResult(Shape):
    successful: Annotated[list[SendMessageResult], QueryName("SendMessageBatchResultEntry")] = []
    failed: Failures = []


class DeleteMessageBatchResult(Shape):
    successful: Annotated[list[Success], QueryName("DeleteMessageBatchResultEntry")] = []
    failed: Failures = []


class ChangeMessageVisibilityBatchResult(Shape):
    successful: Annotated[list[Success], QueryName("ChangeMessageVisibilityBatchResultEntry")] = []
    failed: Failures = []


# Move tasks


class StartMessageMoveTask(Shape):
    source_arn: str
    destination_arn: str | None = None
    max_number_of_messages_per_second: Int32 | None = None


class StartMessageMoveTaskResult(Shape):
    task_handle: str


class ListMessageMoveTasks(Shape):
    source_arn: str
    max_results: Int32 = 1


class MoveTaskEntry(Shape, kw_only=True):
    task_handle: str | None = None
    status: str
    source_arn: str
    destination_arn: str | None = None
    max_number_of_messages_per_second: int | None = None
    approximate_number_of_messages_moved: int
    approximate_number_of_messages_to_move: int
    failure_reason: str | None = None
    started_timestamp: int


class ListMessageMoveTasksResult(Shape):
    results: Annotated[list[MoveTaskEntry], QueryName("ListMessageMoveTasksResultEntry")] = []


class CancelMessageMoveTask(Shape):
    task_handle: str


class CancelMessageMoveTaskResult(Shape):
    approximate_number_of_messages_moved: int
