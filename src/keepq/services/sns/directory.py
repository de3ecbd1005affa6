"""Finds topics and subscriptions, for callers who have the right to them."""

import uuid
from collections import defaultdict
from typing import NamedTuple

from keepq.auth.authorizer import Authorizer
from keepq.auth.conditions import ConditionContext
from keepq.auth.evaluation import AccessRequest, Resource
from keepq.auth.policies import parse_topic_policy
from keepq.base.address import Address, Caller, parse_arn
from keepq.base.errors import AccessDenied
from keepq.patterns import Pattern
from keepq.resources.declared import DeclaredIndex
from keepq.services.fanout.routes import Route
from keepq.services.sns.documents import Subscription, Topic
from keepq.services.sns.errors import AuthorizationError, InvalidParameter, NotFound
from keepq.services.sns.filters import compile_filter
from keepq.services.sns.policies import SHAREABLE_ACTIONS, default_policy
from keepq.store.catalog import Catalog, Entry

TopicEntry = Entry[Topic]
SubscriptionEntry = Entry[Subscription]

_ARN_PARTS = 6


class Subscriber(NamedTuple):
    """A subscription with its filter policy compiled."""

    entry: SubscriptionEntry
    pattern: Pattern | None
    route: Route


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


def policy_of(topic: TopicEntry) -> str:
    return topic.value.settings.policy or default_policy(topic.address)


class TopicDirectory:
    def __init__(self, catalog: Catalog, authorizer: Authorizer) -> None:
        self._catalog = catalog
        self._authorizer = authorizer
        self.topics = catalog.collection("topic", Topic)
        self.subscriptions = catalog.collection("subscription", Subscription)
        index = DeclaredIndex(self.topics)
        self.get, self.declared, self.seen_by = index.get, index.declared, index.seen_by
        self._subscribers: dict[Address, dict[Address, Subscriber]] = defaultdict(dict)
        self.subscriptions.watch(self._index_subscription)

    def subscribers(self, topic: Address) -> list[Subscriber]:
        return list(self._subscribers.get(topic, {}).values())

    async def find(
        self, caller: Caller, arn: str, action: str, facts: ConditionContext | None = None
    ) -> TopicEntry:
        """As of now. `action` is as policies name it, without `SNS:`."""
        await self._catalog.refresh()
        return self.find_in_copy(caller, arn, action, facts)

    def find_in_copy(
        self, caller: Caller, arn: str, action: str, facts: ConditionContext | None = None
    ) -> TopicEntry:
        address = parse_sns_arn(arn)
        self.check(caller, address, action, facts)
        topic = self.get(address)
        if topic is None:
            raise NotFound("Topic does not exist")
        if address.region != caller.region and topic.value.declaration is None:
            raise InvalidParameter("TopicArn")
        return topic

    def check(
        self, caller: Caller, address: Address, action: str, facts: ConditionContext | None = None
    ) -> None:
        """To another account, a missing topic is a forbidden one."""
        if not self._authorizer.binds(caller):
            return
        resource = Resource(address.arn("sns"), address.account)
        if topic := self.get(address):
            policy = parse_topic_policy(policy_of(topic))
            resource = Resource(topic.address.arn("sns"), address.account, policy, topic.value.tags)
        shareable = action in SHAREABLE_ACTIONS
        self._check(
            AccessRequest(caller, f"SNS:{action}", resource, shareable, facts or {}), address
        )

    def check_own(self, caller: Caller, address: Address, action: str) -> None:
        """For what is the caller's own wherever its topic is. Only the key's policy counts."""
        resource = Resource(address.arn("sns"), caller.account)
        self._check(AccessRequest(caller, f"SNS:{action}", resource), address)

    def allows(self, caller: Caller, topic: TopicEntry, action: str) -> bool:
        try:
            self.check(caller, topic.address, action)
        except AuthorizationError:
            return False
        return True

    def _check(self, attempt: AccessRequest, named: Address) -> None:
        try:
            self._authorizer.check(attempt, named.arn("sns"))
        except AccessDenied as refusal:
            raise AuthorizationError(refusal.message) from None

    def _index_subscription(
        self, before: SubscriptionEntry | None, after: SubscriptionEntry | None
    ) -> None:
        if after is not None:
            self._subscribers[topic_address(after.address)][after.address] = _subscriber(after)
        elif before is not None:
            topic = topic_address(before.address)
            del self._subscribers[topic][before.address]
            if not self._subscribers[topic]:
                del self._subscribers[topic]


def _subscriber(entry: SubscriptionEntry) -> Subscriber:
    subscription, settings = entry.value, entry.value.settings
    policy = settings.filter_policy
    route = Route(
        name=entry.address.name.partition(":")[2],
        source_arn=topic_address(entry.address).arn("sns"),
        queue_arn=subscription.queue_arn,
        dead_letter_arn=settings.dead_letter_arn,
        granted=bool(subscription.granted_arns),
        filtered=policy is not None,
    )
    pattern = compile_filter(policy, settings.filter_scope) if policy else None
    return Subscriber(entry, pattern, route)
