"""The actions on subscriptions.

Every change also rewrites the topic's document. A publish checks that document's version as it
commits, so it never goes by subscriptions that are out of date.
"""

from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from keepq.auth.authorizer import AccessRequest, Resource
from keepq.base.address import Caller
from keepq.base.errors import AccessDenied
from keepq.base.text import excerpt
from keepq.http.service import Call
from keepq.patterns import parse_event
from keepq.services.fanout.routes import TargetAddress, parse_target, queue_address
from keepq.services.fanout.targets import Targets
from keepq.services.sns import shapes
from keepq.services.sns.directory import (
    PAGE_SIZE,
    SubscriptionEntry,
    TopicEntry,
    Topics,
    new_subscription_address,
    parse_sns_arn,
    topic_address,
)
from keepq.services.sns.documents import Subscription, SubscriptionSettings
from keepq.services.sns.errors import AuthorizationError, InvalidParameter, NotFound
from keepq.services.sns.settings import (
    among_attributes,
    check_queue_kinds,
    check_raw,
    subscription_attributes,
    subscription_settings,
)
from keepq.store.catalog import retried
from keepq.wire.paging import page

_TARGET_KINDS = {"sqs": "queue", "lambda": "function"}
_OTHER_PROTOCOLS = (
    "http",
    "https",
    "email",
    "email-json",
    "sms",
    "application",
    "firehose",
)


class SubscriptionActions:
    def __init__(self, topics: Topics, targets: Targets) -> None:
        self.catalog = topics.catalog
        self._topics = topics
        self._targets = targets

    @retried
    async def subscribe(self, call: Call, request: shapes.Subscribe) -> shapes.SubscribeResult:
        """It is confirmed at once, so the ARN comes back whatever ReturnSubscriptionArn says."""
        caller, endpoint = call.caller, request.endpoint
        _check_protocol(request.protocol)
        target = parse_target(endpoint)
        if target is None or target.kind != _TARGET_KINDS[request.protocol]:
            raise InvalidParameter(
                f"{'SQS' if request.protocol == 'sqs' else 'Lambda'} endpoint ARN"
            )
        context = {"sns:protocol": [request.protocol], "sns:endpoint": [endpoint]}
        named = parse_sns_arn(request.topic_arn)
        topic = await self._topics.find(caller, named, "Subscribe", context)
        if target.address.account != caller.account:
            # AWS would ask the queue's owner to confirm, by putting a message in the queue.
            raise AuthorizationError(
                f"The account {caller.account} is not the owner of the endpoint {endpoint}."
                " Let the endpoint's account call Subscribe, and allow that in the topic's policy."
            )
        if target.kind == "function":
            try:
                await self._targets.check_may_use(caller, endpoint)
            except AccessDenied as error:
                raise AuthorizationError(error.message) from None
        present = self._of_target(topic, target)
        with among_attributes():
            settings = subscription_settings(
                request.attributes, present.value.settings if present else None
            )
            if present is not None:
                if not _same(settings, present.value.settings):
                    raise InvalidParameter("Subscription already exists with different attributes")
                return shapes.SubscribeResult(present.address.arn("sns"))
        subscription = Subscription(
            target_arn=endpoint, owner=caller.account, principal=caller.arn, settings=settings
        )
        _check_queues(topic, subscription)
        address = new_subscription_address(topic.address)
        change = self._topics.subscriptions.put(address, subscription)
        await self.catalog.write(change, topic.replaced())
        return shapes.SubscribeResult(address.arn("sns"))

    @retried
    async def unsubscribe(self, call: Call, request: shapes.Unsubscribe) -> None:
        """As on AWS, a subscription that is not there is no error."""
        with suppress(NotFound):
            topic, subscription = await self._find(call.caller, request, "Unsubscribe")
            await self.catalog.write(subscription.removed(), topic.replaced())

    async def get_attributes(
        self, call: Call, request: shapes.GetSubscriptionAttributes
    ) -> shapes.AttributesResult:
        topic, subscription = await self._find(call.caller, request, "GetSubscriptionAttributes")
        attributes = subscription_attributes(subscription.value.settings) | {
            "SubscriptionArn": subscription.address.arn("sns"),
            "TopicArn": topic.address.arn("sns"),
            "Owner": subscription.value.owner,
            "Protocol": subscription.value.protocol,
            "Endpoint": subscription.value.target_arn,
            "SubscriptionPrincipal": subscription.value.principal,
            "PendingConfirmation": "false",
            "ConfirmationWasAuthenticated": "true",
        }
        return shapes.AttributesResult(attributes)

    @retried
    async def set_attributes(self, call: Call, request: shapes.SetSubscriptionAttributes) -> None:
        topic, subscription = await self._find(call.caller, request, "SetSubscriptionAttributes")
        if call.caller.account != subscription.value.owner:
            raise AuthorizationError("Only the account that subscribed can change a subscription.")
        changed = {request.attribute_name: request.attribute_value}
        settings = subscription_settings(changed, subscription.value.settings)
        _check_queues(topic, replace(subscription.value, settings=settings))
        await self.catalog.write(subscription.replaced(settings=settings), topic.replaced())

    async def list_of_account(
        self, call: Call, request: shapes.ListSubscriptions
    ) -> shapes.SubscriptionsPage:
        """Those that the caller's account made, on any topic that its region can reach."""
        caller = call.caller
        self._topics.check_account(caller, "ListSubscriptions")
        await self.catalog.refresh()
        own = (
            subscriber.entry
            for topic in self._topics
            if self._topics.get(topic.address._replace(region=caller.region)) is topic
            for subscriber in self._topics.subscribers(topic.address)
            if subscriber.entry.value.owner == caller.account
        )
        return _page(own, request.next_token)

    async def list_of_topic(
        self, call: Call, request: shapes.ListSubscriptionsByTopic
    ) -> shapes.SubscriptionsPage:
        named = parse_sns_arn(request.topic_arn)
        topic = await self._topics.find(call.caller, named, "ListSubscriptionsByTopic")
        subscribers = self._topics.subscribers(topic.address)
        return _page((each.entry for each in subscribers), request.next_token)

    def _of_target(self, topic: TopicEntry, target: TargetAddress) -> SubscriptionEntry | None:
        """A declared target has an ARN in every region, and must not get a copy for each."""
        resolved = self._targets.resolved
        for subscription in self._topics.subscriptions_of(topic.address, target.arn):
            named = parse_target(subscription.value.target_arn)
            if named is not None and resolved(named) == resolved(target):
                return subscription
        return None

    async def _find(
        self, caller: Caller, request: shapes.OnSubscription, action: str
    ) -> tuple[TopicEntry, SubscriptionEntry]:
        """For the subscriber's account and the topic's. Policies name it by its topic."""
        address = parse_sns_arn(request.subscription_arn, "SubscriptionArn")
        named = topic_address(address)
        if named == address:
            raise InvalidParameter("SubscriptionId")
        await self.catalog.refresh()
        topic = self._topics.get(named)
        region = topic.address.region if topic else address.region
        subscription = self._topics.subscriptions.get(address._replace(region=region))
        # A subscriber from outside is told that its subscription has gone, as anyone would be
        # who made an id up. So that answer tells nothing about the topic.
        is_outsider = caller.account != named.account
        if is_outsider and (subscription is None or subscription.value.owner == caller.account):
            # It is the caller's own wherever its topic is, so only the key's policy counts.
            own = AccessRequest(caller, f"SNS:{action}", Resource(named.arn("sns"), caller.account))
            if refusal := self._topics.authorizer.refusal(own):
                raise AuthorizationError(refusal)
        else:
            self._topics.check(caller, named, action)
        if topic is None or subscription is None:
            raise NotFound("Subscription does not exist")
        return topic, subscription


def _page(entries: Iterable[SubscriptionEntry], token: str | None) -> shapes.SubscriptionsPage:
    shown, next_token = page(
        entries,
        lambda each: each.address.arn("sns"),
        token,
        PAGE_SIZE,
        InvalidParameter("NextToken"),
    )
    summaries = [
        shapes.SubscriptionSummary(
            subscription_arn=each.address.arn("sns"),
            owner=each.value.owner,
            protocol=each.value.protocol,
            endpoint=each.value.target_arn,
            topic_arn=topic_address(each.address).arn("sns"),
        )
        for each in shown
    ]
    return shapes.SubscriptionsPage(summaries, next_token)


def _check_protocol(protocol: str) -> None:
    if protocol in _OTHER_PROTOCOLS:
        raise InvalidParameter(
            f"Protocol Reason: keepq does not support the protocol {protocol}."
            " It delivers to queues and functions, with the protocols sqs and lambda."
        )
    if protocol not in _TARGET_KINDS:
        raise InvalidParameter(
            f"Amazon SNS does not support this protocol string: {excerpt(protocol)}"
        )


def _check_queues(topic: TopicEntry, subscription: Subscription) -> None:
    dead_letter_arn = subscription.settings.dead_letter_arn
    check_queue_kinds(topic.value.settings.fifo, subscription.target_arn, dead_letter_arn)
    check_raw(subscription.target_arn, subscription.settings)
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
