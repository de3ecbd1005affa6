"""Amazon SNS, as far as it feeds queues."""

from keepq.api.service import QueryDialect, Service, actions
from keepq.api.sns.messages import MessageHandlers
from keepq.api.sns.subscriptions import SubscriptionHandlers
from keepq.api.sns.topics import TopicHandlers
from keepq.routing.topics import Topics


def service(sns: Topics) -> Service:
    topics = TopicHandlers(sns.admin)
    subscriptions = SubscriptionHandlers(sns.subscriptions)
    messages = MessageHandlers(sns.publisher)
    return Service(
        name="sns",
        actions=actions(
            topics.create,
            topics.delete,
            topics.list_topics,
            topics.get_attributes,
            topics.set_attributes,
            topics.add_permission,
            topics.remove_permission,
            topics.list_tags,
            topics.tag,
            topics.untag,
            subscriptions.subscribe,
            subscriptions.unsubscribe,
            subscriptions.get_attributes,
            subscriptions.set_attributes,
            subscriptions.list_of_account,
            subscriptions.list_of_topic,
            messages.publish,
            messages.publish_batch,
        ),
        query=QueryDialect(
            version="2010-03-31",
            xml_namespace="http://sns.amazonaws.com/doc/2010-03-31/",
            unknown_action_note="keepq does not support it. Of SNS it has topics, their tags and"
            " policies, subscriptions of queues, Publish and PublishBatch.",
        ),
    )
