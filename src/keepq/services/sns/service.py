"""Amazon SNS, as far as it feeds queues and functions."""

from keepq.http.rpc import QueryProtocol
from keepq.http.service import Service, actions
from keepq.resources.core import Core
from keepq.services.fanout.service import Fanout
from keepq.services.sns.directory import Topics
from keepq.services.sns.publisher import Publisher
from keepq.services.sns.subscriptions import SubscriptionActions
from keepq.services.sns.topics import TopicActions


class Sns:
    def __init__(self, core: Core, fanout: Fanout) -> None:
        self.targets = fanout.targets
        self.topics = Topics(core)
        self.sources = self.topics.sources
        self.publisher = Publisher(core, self.topics, fanout)
        fanout.follow(self.topics.collection)


def service(sns: Sns) -> Service:
    topics = TopicActions(sns.topics)
    subscriptions = SubscriptionActions(sns.topics, sns.targets)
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
        sns.publisher.publish,
        sns.publisher.publish_batch,
    )
    query = QueryProtocol(
        offered,
        xml_namespace="http://sns.amazonaws.com/doc/2010-03-31/",
        unknown_action_note="keepq does not support it. Of SNS it has topics, their tags and"
        " policies, subscriptions of queues and functions, Publish and PublishBatch.",
    )
    return Service([query])
