"""The input and output of every SNS action. An input is named after its action.

Required text defaults to empty, so that its absence is refused in SNS's words.
"""

# msgspec copies an empty default for each instance.
# ruff: noqa: RUF012

from typing import Annotated

from msgspec import field

from keepq.wire.shapes import QueryName, Shape

MEMBERS = QueryName(wrapper="member")
Names = Annotated[list[str], MEMBERS]
Attributes = Annotated[dict[str, str], QueryName(key="key", value="value", wrapper="entry")]


class Tag(Shape):
    key: str
    value: str


Tags = Annotated[list[Tag], MEMBERS]


class AttributesResult(Shape):
    attributes: Attributes


# Topics


class OnTopic(Shape):
    topic_arn: str = ""


class CreateTopic(Shape):
    name: str = ""
    attributes: Attributes = {}
    tags: Tags = []
    data_protection_policy: str = ""


class TopicArn(Shape):
    topic_arn: str


class DeleteTopic(OnTopic):
    pass


class ListTopics(Shape):
    next_token: str | None = None


class TopicsPage(Shape):
    topics: Annotated[list[TopicArn], MEMBERS]
    next_token: str | None


class GetTopicAttributes(OnTopic):
    pass


class SetTopicAttributes(OnTopic):
    attribute_name: str = ""
    attribute_value: str = ""


class AddPermission(OnTopic):
    label: str = ""
    account_ids: Names = field(default_factory=list, name="AWSAccountId")
    action_name: Names = []


class RemovePermission(OnTopic):
    label: str = ""


class ListTagsForResource(Shape):
    resource_arn: str = ""


class TagsResult(Shape):
    tags: Tags


class TagResource(Shape):
    resource_arn: str = ""
    tags: Tags = []


class UntagResource(Shape):
    resource_arn: str = ""
    tag_keys: Names = []


class EmptyResult(Shape):
    """SDKs look for the result's element, though there is nothing in it."""


# Subscriptions


class OnSubscription(Shape):
    subscription_arn: str = ""


class Subscribe(OnTopic):
    protocol: str = ""
    endpoint: str = ""
    attributes: Attributes = {}


class SubscribeResult(Shape):
    subscription_arn: str


class Unsubscribe(OnSubscription):
    pass


class GetSubscriptionAttributes(OnSubscription):
    pass


class SetSubscriptionAttributes(OnSubscription):
    attribute_name: str = ""
    attribute_value: str = ""


class ListSubscriptions(Shape):
    next_token: str | None = None


class ListSubscriptionsByTopic(OnTopic):
    next_token: str | None = None


class SubscriptionSummary(Shape):
    subscription_arn: str
    owner: str
    protocol: str
    endpoint: str
    topic_arn: str


class SubscriptionsPage(Shape):
    subscriptions: Annotated[list[SubscriptionSummary], MEMBERS]
    next_token: str | None


# Messages


class AttributeValue(Shape):
    data_type: str = ""
    string_value: str | None = None
    binary_value: bytes | None = None


class MessageFields(Shape):
    message: str = ""
    subject: str | None = None
    message_structure: str | None = None
    message_attributes: Annotated[dict[str, AttributeValue], QueryName(wrapper="entry")] = {}
    message_deduplication_id: str | None = None
    message_group_id: str | None = None


class Publish(MessageFields):
    topic_arn: str | None = None
    target_arn: str | None = None
    phone_number: str | None = None


class PublishResult(Shape):
    message_id: str
    sequence_number: str | None


class BatchEntry(MessageFields):
    id: str = ""


class PublishBatch(OnTopic):
    publish_batch_request_entries: Annotated[list[BatchEntry], MEMBERS] = []


class Success(PublishResult):
    id: str


class Failure(Shape):
    id: str
    code: str
    message: str
    sender_fault: bool


class PublishBatchResult(Shape):
    successful: Annotated[list[Success], MEMBERS]
    failed: Annotated[list[Failure], MEMBERS]
