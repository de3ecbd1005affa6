"""Amazon SNS, as far as it feeds queues."""

from keepq.http.rpc import QueryProtocol
from keepq.http.service import Service, actions
from keepq.services.sns.api.messages import MessageHandlers
from keepq.services.sns.api.subscriptions import SubscriptionHandlers
from keepq.services.sns.api.topics import TopicHandlers
from keepq.services.sns.service import Topics


def service(sns: Topics) -> Service:
    topics = TopicHandlers(sns.admin)
    subscriptions = SubscriptionHandlers(sns.subscriptions)
    messages = MessageHandlers(sns.publisher)
    offered = actions(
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
    )
    query = QueryProtocol(
        offered,
        xml_namespace="http://sns.amazonaws.com/doc/2010-03-31/",
        unknown_action_note="keepq does not support it. Of SNS it has topics, their tags and"
        " policies, subscriptions of queues, Publish and PublishBatch.",
    )
    return Service([query])
