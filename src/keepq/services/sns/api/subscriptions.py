"""The actions on subscriptions."""

from keepq.http.service import Call
from keepq.services.sns import shapes
from keepq.services.sns.api.paging import page
from keepq.services.sns.directory import SubscriptionEntry, topic_address
from keepq.services.sns.subscriptions import Subscriptions


class SubscriptionHandlers:
    def __init__(self, subscriptions: Subscriptions) -> None:
        self._subscriptions = subscriptions

    async def subscribe(self, call: Call, request: shapes.Subscribe) -> shapes.SubscribeResult:
        """It is confirmed at once, so the ARN comes back whatever ReturnSubscriptionArn says."""
        address = await self._subscriptions.subscribe(
            call.caller, request.topic_arn, request.protocol, request.endpoint, request.attributes
        )
        return shapes.SubscribeResult(address.arn("sns"))

    async def unsubscribe(self, call: Call, request: shapes.Unsubscribe) -> None:
        await self._subscriptions.unsubscribe(call.caller, request.subscription_arn)

    async def get_attributes(
        self, call: Call, request: shapes.GetSubscriptionAttributes
    ) -> shapes.AttributesResult:
        attributes = await self._subscriptions.attributes(call.caller, request.subscription_arn)
        return shapes.AttributesResult(attributes)

    async def set_attributes(self, call: Call, request: shapes.SetSubscriptionAttributes) -> None:
        await self._subscriptions.set_attribute(
            call.caller, request.subscription_arn, request.attribute_name, request.attribute_value
        )

    async def list_of_account(
        self, call: Call, request: shapes.ListSubscriptions
    ) -> shapes.SubscriptionsPage:
        return _page(await self._subscriptions.of_account(call.caller), request.next_token)

    async def list_of_topic(
        self, call: Call, request: shapes.ListSubscriptionsByTopic
    ) -> shapes.SubscriptionsPage:
        subscriptions = await self._subscriptions.of_topic(call.caller, request.topic_arn)
        return _page(subscriptions, request.next_token)


def _page(subscriptions: list[SubscriptionEntry], token: str | None) -> shapes.SubscriptionsPage:
    by_arn = {each.address.arn("sns"): each for each in subscriptions}
    arns, next_token = page(by_arn, token)
    return shapes.SubscriptionsPage([_summary(by_arn[arn]) for arn in arns], next_token)


def _summary(subscription: SubscriptionEntry) -> shapes.SubscriptionSummary:
    return shapes.SubscriptionSummary(
        subscription_arn=subscription.address.arn("sns"),
        owner=subscription.value.owner,
        protocol="sqs",
        endpoint=subscription.value.queue_arn,
        topic_arn=topic_address(subscription.address).arn("sns"),
    )
