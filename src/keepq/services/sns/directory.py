"""Finds topics and their subscriptions."""

import uuid
from collections.abc import Collection, Iterator
from typing import NamedTuple

from keepq.auth.policies import parse_topic_policy
from keepq.base.address import Address, Caller, parse_arn
from keepq.base.text import compact_json
from keepq.patterns import Pattern
from keepq.resources.core import Core
from keepq.resources.kinds import Kind, Resources
from keepq.resources.tags import TagRules
from keepq.services.fanout.routes import Route, Source
from keepq.services.sns.documents import Subscription, Topic
from keepq.services.sns.errors import (
    AuthorizationError,
    InvalidParameter,
    NotFound,
    TagLimitExceeded,
)
from keepq.services.sns.filters import compile_filter
from keepq.store.catalog import Entry, Index

TopicEntry = Entry[Topic]
SubscriptionEntry = Entry[Subscription]

PAGE_SIZE = 100
_ARN_PARTS = 6
_DEFAULT_ACTIONS = (
    "GetTopicAttributes",
    "SetTopicAttributes",
    "AddPermission",
    "RemovePermission",
    "DeleteTopic",
    "Subscribe",
    "ListSubscriptionsByTopic",
    "Publish",
)


def parse_sns_arn(arn: str, parameter: str = "TopicArn") -> Address:
    parts = arn.count(":") + 1
    if parts < _ARN_PARTS:
        raise InvalidParameter(
            f"{parameter} Reason: An ARN must have at least {_ARN_PARTS} elements, not {parts}"
        )
    address = parse_arn(arn, "sns")
    if address is None:
        raise InvalidParameter(parameter)
    return address


def topic_address(subscription: Address) -> Address:
    return subscription._replace(name=subscription.name.partition(":")[0])


def new_subscription_address(topic: Address) -> Address:
    return topic._replace(name=f"{topic.name}:{uuid.uuid4()}")


def default_policy(topic: Address) -> str:
    """It lets nobody in from outside the account."""
    statement = {
        "Sid": "__default_statement_ID",
        "Effect": "Allow",
        "Principal": {"AWS": "*"},
        "Action": [f"SNS:{action}" for action in _DEFAULT_ACTIONS],
        "Resource": topic.arn("sns"),
        "Condition": {"StringEquals": {"AWS:SourceOwner": topic.account}},
    }
    return compact_json(
        {"Version": "2008-10-17", "Id": "__default_policy_ID", "Statement": [statement]}
    )


def policy_text(topic: TopicEntry) -> str:
    return topic.value.settings.policy or default_policy(topic.address)


TOPIC = Kind(
    name="topic",
    document=Topic,
    action_prefix="SNS",
    arn=lambda address: address.arn("sns"),
    not_found=lambda _: NotFound("Topic does not exist"),
    denied=AuthorizationError,
    wrong_region=lambda *_: InvalidParameter("TopicArn"),
    policy=lambda topic: parse_topic_policy(policy_text(topic)),
    shareable_actions=(*_DEFAULT_ACTIONS, "ListTagsForResource"),
    tags=TagRules(
        too_many=lambda: TagLimitExceeded(
            "Could not complete request: tag quota of per resource exceeded"
        ),
        invalid=lambda reason: InvalidParameter(f"Tags Reason: {reason}"),
    ),
)


class Subscriber(NamedTuple):
    """A subscription with its filter policy compiled."""

    entry: SubscriptionEntry
    pattern: Pattern | None
    route: Route


class Topics(Resources[Topic]):
    """A subscription has no policy or tags of its own: rights to it are rights to its topic."""

    def __init__(self, core: Core) -> None:
        super().__init__(core, TOPIC)
        self.subscriptions = core.catalog.collection("subscription", Subscription)
        self._by_topic = Index(
            self.subscriptions, lambda entry: topic_address(entry.address), _subscriber
        )
        self._by_target = Index(self.subscriptions, _topic_and_target, lambda entry: entry)

    def subscribers(self, topic: Address) -> Collection[Subscriber]:
        return self._by_topic.get(topic).values()

    def subscriptions_of(self, topic: Address, arn: str) -> Collection[SubscriptionEntry]:
        """Those whose target's ARN ends like this one, in any account and region."""
        return self._by_target.get((topic, _last_part(arn))).values()

    def sources(self, caller: Caller | None) -> Iterator[Source]:
        """The topics whose subscriptions the caller may list. With None, all of them."""
        for topic in self:
            if caller is None or self.permits(caller, topic.address, "ListSubscriptionsByTopic"):
                routes = [each.route for each in self.subscribers(topic.address)]
                yield Source("topic", topic, routes)


def _topic_and_target(entry: SubscriptionEntry) -> tuple[Address, str]:
    return topic_address(entry.address), _last_part(entry.value.target_arn)


def _last_part(arn: str) -> str:
    return arn.rpartition(":")[2]


def _subscriber(entry: SubscriptionEntry) -> Subscriber:
    subscription, settings = entry.value, entry.value.settings
    policy, subscription_id = settings.filter_policy, entry.address.name.partition(":")[2]
    route = Route(
        name=subscription_id,
        description=f"subscription {subscription_id}",
        source_arn=topic_address(entry.address).arn("sns"),
        target_arn=subscription.target_arn,
        dead_letter_arn=settings.dead_letter_arn,
        granted=bool(subscription.granted_arns),
        filtered=policy is not None,
    )
    pattern = compile_filter(policy, settings.filter_scope) if policy else None
    return Subscriber(entry, pattern, route)
