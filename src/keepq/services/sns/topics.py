"""The actions on topics, their policies and their tags."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from keepq.auth.policies import parse_topic_policy
from keepq.base.text import compact_json
from keepq.http.service import Call
from keepq.resources.statements import PolicyEditor, allow_accounts
from keepq.resources.tags import Tags
from keepq.services.sns import shapes
from keepq.services.sns.directory import (
    PAGE_SIZE,
    TOPIC,
    TopicEntry,
    Topics,
    default_policy,
    parse_sns_arn,
    policy_text,
)
from keepq.services.sns.documents import Topic
from keepq.services.sns.errors import InvalidParameter, NotFound, ResourceNotFound
from keepq.services.sns.settings import changed_topic_settings, new_topic_settings, topic_attributes
from keepq.store.catalog import retried
from keepq.wire.paging import page

_LABEL = re.compile(r"[A-Za-z0-9_-]{1,100}")
_ACCOUNT_ID = re.compile(r"[0-9]{12}")
_DEFAULT_DELIVERY_POLICY = compact_json(
    {
        "http": {
            "defaultHealthyRetryPolicy": {
                "minDelayTarget": 20,
                "maxDelayTarget": 20,
                "numRetries": 3,
                "numMaxDelayRetries": 0,
                "numNoDelayRetries": 0,
                "numMinDelayRetries": 0,
                "backoffFunction": "linear",
            },
            "disableSubscriptionOverrides": False,
            "defaultRequestPolicy": {"headerContentType": "text/plain; charset=UTF-8"},
        }
    }
)


class TopicActions:
    def __init__(self, topics: Topics) -> None:
        self.catalog = topics.catalog
        self._topics = topics

    @retried
    async def create(self, call: Call, request: shapes.CreateTopic) -> shapes.TopicArn:
        if request.data_protection_policy:
            raise InvalidParameter(
                "DataProtectionPolicy Reason: keepq does not support data protection policies."
            )
        address, tags = call.caller.address(request.name), _by_key(request.tags)
        settings = new_topic_settings(request.name, request.attributes)
        TOPIC.tags.check(tags)
        await self.catalog.refresh()
        self._topics.check_create(call.caller, address, "CreateTopic", tags)
        if present := self._topics.get(address):
            _check_repeat(present, request.attributes, tags)
            return shapes.TopicArn(present.address.arn("sns"))
        topic = Topic(settings=settings, tags=tags)
        await self.catalog.write(self._topics.collection.put(address, topic, new_storage=True))
        return shapes.TopicArn(address.arn("sns"))

    @retried
    async def delete(self, call: Call, request: shapes.DeleteTopic) -> None:
        """With its subscriptions. As on AWS, a topic that is not there is no error."""
        with suppress(NotFound):
            topic = await self._find(call, request, "DeleteTopic")
            removals = [each.entry.removed() for each in self._topics.subscribers(topic.address)]
            await self.catalog.write(topic.removed(), *removals)

    async def list_topics(self, call: Call, request: shapes.ListTopics) -> shapes.TopicsPage:
        topics = await self._topics.find_all(call.caller, "ListTopics")
        arns = (topic.address.arn("sns") for topic in topics)
        shown, token = page(arns, str, request.next_token, PAGE_SIZE, InvalidParameter("NextToken"))
        return shapes.TopicsPage([shapes.TopicArn(arn) for arn in shown], token)

    async def get_attributes(
        self, call: Call, request: shapes.GetTopicAttributes
    ) -> shapes.AttributesResult:
        topic = await self._find(call, request, "GetTopicAttributes")
        own = topic_attributes(topic.value.settings)
        computed = {
            "TopicArn": topic.address.arn("sns"),
            "Owner": topic.address.account,
            "Policy": policy_text(topic),
            "EffectiveDeliveryPolicy": own.get("DeliveryPolicy", _DEFAULT_DELIVERY_POLICY),
            "SubscriptionsConfirmed": str(len(self._topics.subscribers(topic.address))),
            "SubscriptionsPending": "0",
            "SubscriptionsDeleted": "0",
        }
        return shapes.AttributesResult(own | computed)

    @retried
    async def set_attributes(self, call: Call, request: shapes.SetTopicAttributes) -> None:
        name = request.attribute_name
        topic = await self._find(call, request, "SetTopicAttributes", for_policy=name == "Policy")
        await self._set(topic, name, request.attribute_value)

    @retried
    async def add_permission(self, call: Call, request: shapes.AddPermission) -> None:
        topic = await self._find(call, request, "AddPermission", for_policy=True)
        _check_permission(request)
        policy = PolicyEditor(policy_text(topic))
        if policy.get(request.label):
            raise InvalidParameter("Statement already exists")
        granted = [f"SNS:{action}" for action in request.action_name]
        arn = topic.address.arn("sns")
        policy.put(allow_accounts(request.label, request.account_ids, granted, arn))
        await self._set(topic, "Policy", policy.text())

    @retried
    async def remove_permission(self, call: Call, request: shapes.RemovePermission) -> None:
        topic = await self._find(call, request, "RemovePermission", for_policy=True)
        policy = PolicyEditor(policy_text(topic))
        if not policy.remove(request.label):
            raise NotFound("Statement does not exist")
        await self._set(topic, "Policy", policy.text())

    async def list_tags(self, call: Call, request: shapes.ListTagsForResource) -> shapes.TagsResult:
        with _as_resource():
            tags = await self._topics.tags(call.caller, parse_sns_arn(request.resource_arn))
        return shapes.TagsResult([shapes.Tag(key, value) for key, value in tags.items()])

    async def tag(self, call: Call, request: shapes.TagResource) -> shapes.EmptyResult:
        tags = _by_key(request.tags)
        with _as_resource():
            await self._topics.tag(call.caller, parse_sns_arn(request.resource_arn), tags)
        return shapes.EmptyResult()

    async def untag(self, call: Call, request: shapes.UntagResource) -> shapes.EmptyResult:
        address = parse_sns_arn(request.resource_arn)
        with _as_resource():
            await self._topics.untag(call.caller, address, request.tag_keys)
        return shapes.EmptyResult()

    async def _find(
        self, call: Call, request: shapes.OnTopic, action: str, *, for_policy: bool = False
    ) -> TopicEntry:
        address = parse_sns_arn(request.topic_arn)
        caller = self._topics.policy_editor(call.caller, address) if for_policy else call.caller
        return await self._topics.find(caller, address, action)

    async def _set(self, topic: TopicEntry, name: str, value: str) -> None:
        settings = changed_topic_settings(topic.value.settings, {name: value})
        await self._topics.save(topic, settings=settings)


@contextmanager
def _as_resource() -> Iterator[None]:
    """The actions on tags have their own error for a missing topic."""
    try:
        yield
    except NotFound:
        raise ResourceNotFound("Resource does not exist") from None


def _by_key(tags: list[shapes.Tag]) -> Tags:
    values = {tag.key: tag.value for tag in tags}
    if len(values) < len(tags):
        raise InvalidParameter("Duplicated keys are not allowed.")
    return values


def _check_repeat(topic: TopicEntry, attributes: Mapping[str, str], tags: Tags) -> None:
    present = topic.value.settings
    changeable = {name: value for name, value in attributes.items() if name != "FifoTopic"}
    asked = changed_topic_settings(present, changeable)
    asked_policy = parse_topic_policy(asked.policy or default_policy(topic.address))
    if asked_policy != TOPIC.policy(topic) or replace(asked, policy=present.policy) != present:
        raise InvalidParameter("Attributes Reason: Topic already exists with different attributes")
    if tags and tags != topic.value.tags:
        raise InvalidParameter("Tags Reason: Topic already exists with different tags")


def _check_permission(request: shapes.AddPermission) -> None:
    if not _LABEL.fullmatch(request.label):
        raise InvalidParameter("Label Reason: Must be 1 to 100 letters, digits, - and _")
    if not request.account_ids or not all(map(_ACCOUNT_ID.fullmatch, request.account_ids)):
        raise InvalidParameter("AWSAccountId Reason: Give one or more ids of 12 digits")
    # Receive is an old action that grants nothing, but that AWS still accepts.
    if not request.action_name or not all(
        action in TOPIC.shareable_actions or action == "Receive" for action in request.action_name
    ):
        raise InvalidParameter("Policy statement action out of service scope!")
