"""Creates, describes, changes and deletes topics."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from keepq.auth.conditions import ConditionContext
from keepq.auth.evaluation import belongs_to, tagging_context
from keepq.auth.policies import parse_topic_policy
from keepq.base.address import Address, Caller
from keepq.base.errors import InvalidParameterValue
from keepq.base.json_text import compact_json
from keepq.resources.tags import check_tags
from keepq.services.sns import policies
from keepq.services.sns.directory import TopicDirectory, TopicEntry, parse_sns_arn, policy_of
from keepq.services.sns.documents import Topic
from keepq.services.sns.errors import InvalidParameter, NotFound, ResourceNotFound, TagLimitExceeded
from keepq.services.sns.settings import changed_topic_settings, new_topic_settings, topic_attributes
from keepq.store.catalog import Catalog, retried

_TAGS_MAX = 50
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


class TopicAdmin:
    def __init__(self, catalog: Catalog, directory: TopicDirectory) -> None:
        self.catalog = catalog
        self._directory = directory

    async def arns(self, caller: Caller) -> list[str]:
        self._directory.check_own(caller, caller.address("*"), "ListTopics")
        await self.catalog.refresh()
        return [topic.address.arn("sns") for topic in self._directory.seen_by(caller)]

    @retried
    async def create(
        self, caller: Caller, name: str, attributes: Mapping[str, str], tags: dict[str, str]
    ) -> Address:
        address = caller.address(name)
        settings = new_topic_settings(name, attributes)
        _check_tags(tags)
        await self.catalog.refresh()
        for action in ("CreateTopic", "TagResource") if tags else ("CreateTopic",):
            self._directory.check(caller, address, action, tagging_context(tags))
        if present := self._directory.get(address):
            _check_repeat(present, attributes, tags)
            return present.address
        topic = Topic(settings=settings, tags=tags)
        await self.catalog.write(self._directory.topics.put(address, topic, new_storage=True))
        return address

    @retried
    async def delete(self, caller: Caller, arn: str) -> None:
        """With its subscriptions. As on AWS, a topic that is not there is no error."""
        with suppress(NotFound):
            topic = await self._directory.find(caller, arn, "DeleteTopic")
            subscribers = self._directory.subscribers(topic.address)
            removals = [subscriber.entry.removed() for subscriber in subscribers]
            await self.catalog.write(topic.removed(), *removals)

    async def attributes(self, caller: Caller, arn: str) -> dict[str, str]:
        topic = await self._directory.find(caller, arn, "GetTopicAttributes")
        own = topic_attributes(topic.value.settings)
        return own | {
            "TopicArn": topic.address.arn("sns"),
            "Owner": topic.address.account,
            "Policy": policy_of(topic),
            "EffectiveDeliveryPolicy": own.get("DeliveryPolicy", _DEFAULT_DELIVERY_POLICY),
            "SubscriptionsConfirmed": str(len(self._directory.subscribers(topic.address))),
            "SubscriptionsPending": "0",
            "SubscriptionsDeleted": "0",
        }

    @retried
    async def set_attribute(self, caller: Caller, arn: str, name: str, value: str) -> None:
        find = self._find_for_policy if name == "Policy" else self._directory.find
        await self._set(await find(caller, arn, "SetTopicAttributes"), name, value)

    @retried
    async def add_permission(
        self, caller: Caller, arn: str, label: str, account_ids: list[str], actions: list[str]
    ) -> None:
        topic = await self._find_for_policy(caller, arn, "AddPermission")
        text = policies.with_permission(
            policy_of(topic), topic.address, label, account_ids, actions
        )
        await self._set(topic, "Policy", text)

    @retried
    async def remove_permission(self, caller: Caller, arn: str, label: str) -> None:
        topic = await self._find_for_policy(caller, arn, "RemovePermission")
        await self._set(topic, "Policy", policies.without_permission(policy_of(topic), label))

    async def tags(self, caller: Caller, arn: str) -> dict[str, str]:
        return (await self._find_for_tags(caller, arn, "ListTagsForResource", {})).value.tags

    @retried
    async def tag(self, caller: Caller, arn: str, tags: dict[str, str]) -> None:
        topic = await self._find_for_tags(caller, arn, "TagResource", tagging_context(tags))
        merged = topic.value.tags | tags
        _check_tags(merged)
        await self.catalog.write(topic.replaced(tags=merged))

    @retried
    async def untag(self, caller: Caller, arn: str, keys: Sequence[str]) -> None:
        topic = await self._find_for_tags(caller, arn, "UntagResource", {"aws:tagkeys": keys})
        kept = {key: value for key, value in topic.value.tags.items() if key not in keys}
        await self.catalog.write(topic.replaced(tags=kept))

    async def _set(self, topic: TopicEntry, name: str, value: str) -> None:
        settings = changed_topic_settings(topic.value.settings, {name: value})
        await self.catalog.write(topic.replaced(settings=settings))

    async def _find_for_policy(self, caller: Caller, arn: str, action: str) -> TopicEntry:
        """No Deny keeps an account's admin from the policy, or a mistake could not be undone."""
        if caller.admin and belongs_to(caller, parse_sns_arn(arn).account):
            caller = replace(caller, kind="unchecked")
        return await self._directory.find(caller, arn, action)

    async def _find_for_tags(
        self, caller: Caller, arn: str, action: str, facts: ConditionContext
    ) -> TopicEntry:
        try:
            return await self._directory.find(caller, arn, action, facts)
        except NotFound:
            raise ResourceNotFound("Resource does not exist") from None


def _check_repeat(topic: TopicEntry, attributes: Mapping[str, str], tags: dict[str, str]) -> None:
    present = topic.value.settings
    changeable = {name: value for name, value in attributes.items() if name != "FifoTopic"}
    asked = changed_topic_settings(present, changeable)
    asked_policy = parse_topic_policy(asked.policy or policies.default_policy(topic.address))
    same_policy = asked_policy == parse_topic_policy(policy_of(topic))
    if not same_policy or replace(asked, policy=present.policy) != present:
        raise InvalidParameter("Attributes Reason: Topic already exists with different attributes")
    if tags and tags != topic.value.tags:
        raise InvalidParameter("Tags Reason: Topic already exists with different tags")


def _check_tags(tags: dict[str, str]) -> None:
    if len(tags) > _TAGS_MAX:
        raise TagLimitExceeded("Could not complete request: tag quota of per resource exceeded")
    try:
        check_tags(tags)
    except InvalidParameterValue as error:
        raise InvalidParameter(f"Tags Reason: {error.message}") from None
