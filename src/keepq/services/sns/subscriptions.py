"""Subscribes queues to topics.

Every change also rewrites the topic's document. A publish checks that document's version as it
commits, so it never goes by subscriptions that are out of date.
"""

from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from keepq.base.address import Address, Caller
from keepq.base.text import excerpt
from keepq.patterns import parse_event
from keepq.services.fanout.routes import queue_address
from keepq.services.sns.directory import (
    SubscriptionEntry,
    TopicDirectory,
    TopicEntry,
    new_subscription_address,
    parse_sns_arn,
    topic_address,
)
from keepq.services.sns.documents import Subscription, SubscriptionSettings
from keepq.services.sns.errors import AuthorizationError, InvalidParameter, NotFound
from keepq.services.sns.settings import (
    among_attributes,
    check_queue_kinds,
    subscription_attributes,
    subscription_settings,
)
from keepq.services.sqs.directory import Directory
from keepq.store.catalog import Catalog, retried

_OTHER_PROTOCOLS = (
    "http",
    "https",
    "email",
    "email-json",
    "sms",
    "application",
    "lambda",
    "firehose",
)


class Subscriptions:
    def __init__(self, catalog: Catalog, directory: TopicDirectory, queues: Directory) -> None:
        self.catalog = catalog
        self._directory = directory
        self._queues = queues

    @retried
    async def subscribe(
        self,
        caller: Caller,
        topic_arn: str,
        protocol: str,
        endpoint: str,
        attributes: Mapping[str, str],
    ) -> Address:
        _check_protocol(protocol)
        queue = queue_address(endpoint)
        if queue is None:
            raise InvalidParameter("SQS endpoint ARN")
        facts = {"sns:protocol": [protocol], "sns:endpoint": [endpoint]}
        topic = await self._directory.find(caller, topic_arn, "Subscribe", facts)
        if queue.account != caller.account:
            # AWS would ask the queue's owner to confirm, by putting a message in the queue.
            raise AuthorizationError(
                f"The account {caller.account} is not the owner of the endpoint {endpoint}."
                " Let the queue's account call Subscribe, and allow that in the topic's policy."
            )
        present = self._of_queue(topic, queue)
        with among_attributes():
            settings = subscription_settings(
                attributes, present.value.settings if present else None
            )
            if present is not None:
                if not _same(settings, present.value.settings):
                    raise InvalidParameter("Subscription already exists with different attributes")
                return present.address
        subscription = Subscription(
            queue_arn=endpoint, owner=caller.account, principal=caller.arn, settings=settings
        )
        _check_queues(topic, subscription)
        address = new_subscription_address(topic.address)
        change = self._directory.subscriptions.put(address, subscription)
        await self.catalog.write(change, topic.replaced())
        return address

    @retried
    async def unsubscribe(self, caller: Caller, arn: str) -> None:
        """As on AWS, a subscription that is not there is no error."""
        with suppress(NotFound):
            topic, subscription = await self._find(caller, arn, "Unsubscribe")
            await self.catalog.write(subscription.removed(), topic.replaced())

    async def attributes(self, caller: Caller, arn: str) -> dict[str, str]:
        topic, subscription = await self._find(caller, arn, "GetSubscriptionAttributes")
        return subscription_attributes(subscription.value.settings) | {
            "SubscriptionArn": subscription.address.arn("sns"),
            "TopicArn": topic.address.arn("sns"),
            "Owner": subscription.value.owner,
            "Protocol": "sqs",
            "Endpoint": subscription.value.queue_arn,
            "SubscriptionPrincipal": subscription.value.principal,
            "PendingConfirmation": "false",
            "ConfirmationWasAuthenticated": "true",
        }

    @retried
    async def set_attribute(self, caller: Caller, arn: str, name: str, value: str) -> None:
        topic, subscription = await self._find(caller, arn, "SetSubscriptionAttributes")
        if caller.account != subscription.value.owner:
            raise AuthorizationError("Only the account that subscribed can change a subscription.")
        settings = subscription_settings({name: value}, subscription.value.settings)
        _check_queues(topic, replace(subscription.value, settings=settings))
        await self.catalog.write(subscription.replaced(settings=settings), topic.replaced())

    async def of_account(self, caller: Caller) -> list[SubscriptionEntry]:
        """Those that the caller's account made, on any topic that its region can reach."""
        self._directory.check_own(caller, caller.address("*"), "ListSubscriptions")
        await self.catalog.refresh()
        return [
            subscriber.entry
            for topic in self._directory.topics
            if self._directory.get(topic.address._replace(region=caller.region)) is topic
            for subscriber in self._directory.subscribers(topic.address)
            if subscriber.entry.value.owner == caller.account
        ]

    async def of_topic(self, caller: Caller, arn: str) -> list[SubscriptionEntry]:
        topic = await self._directory.find(caller, arn, "ListSubscriptionsByTopic")
        return [subscriber.entry for subscriber in self._directory.subscribers(topic.address)]

    def _of_queue(self, topic: TopicEntry, queue: Address) -> SubscriptionEntry | None:
        """A declared queue has an ARN in every region, and must not get a copy for each."""
        wanted = self._resolved(queue)
        for subscription, _, _ in self._directory.subscribers(topic.address):
            named = queue_address(subscription.value.queue_arn)
            if named is not None and self._resolved(named) == wanted:
                return subscription
        return None

    def _resolved(self, queue: Address) -> Address:
        found = self._queues.get(queue)
        return queue if found is None else found.address

    async def _find(
        self, caller: Caller, arn: str, action: str
    ) -> tuple[TopicEntry, SubscriptionEntry]:
        """For the subscriber's account and the topic's. Policies name it by its topic."""
        address = parse_sns_arn(arn, "SubscriptionArn")
        named = topic_address(address)
        if named == address:
            raise InvalidParameter("SubscriptionId")
        await self.catalog.refresh()
        topic = self._directory.get(named)
        region = topic.address.region if topic else address.region
        subscription = self._directory.subscriptions.get(address._replace(region=region))
        # A subscriber from outside is told that its subscription has gone, as anyone would be
        # who made an id up. So that answer tells nothing about the topic.
        is_outsider = caller.account != named.account
        if is_outsider and (subscription is None or subscription.value.owner == caller.account):
            self._directory.check_own(caller, named, action)
        else:
            self._directory.check(caller, named, action)
        if topic is None or subscription is None:
            raise NotFound("Subscription does not exist")
        return topic, subscription


def _check_protocol(protocol: str) -> None:
    if protocol in _OTHER_PROTOCOLS:
        raise InvalidParameter(
            f"Protocol Reason: keepq does not support the protocol {protocol}."
            " It delivers only to queues, with the protocol sqs."
        )
    if protocol != "sqs":
        raise InvalidParameter(
            f"Amazon SNS does not support this protocol string: {excerpt(protocol)}"
        )


def _check_queues(topic: TopicEntry, subscription: Subscription) -> None:
    dead_letter_arn = subscription.settings.dead_letter_arn
    check_queue_kinds(topic.value.settings.fifo, subscription.queue_arn, dead_letter_arn)
    dead_letters = queue_address(dead_letter_arn)
    if dead_letters is not None and dead_letters.account != subscription.owner:
        raise InvalidParameter(
            "RedrivePolicy: deadLetterTargetArn must be a queue of the subscription's own account"
        )
    if subscription.granted_arns and dead_letter_arn not in (None, *subscription.granted_arns):
        # Or the grant would reach a queue that the file never named.
        raise InvalidParameter(
            "RedrivePolicy: This subscription is declared in the config file."
            " Name its dead-letter queue there."
        )


def _same(one: SubscriptionSettings, other: SubscriptionSettings) -> bool:
    """Whatever the layout of their filter policies."""
    policies = [parse_event(each.filter_policy or "{}") for each in (one, other)]
    return policies[0] == policies[1] and replace(one, filter_policy=other.filter_policy) == other
