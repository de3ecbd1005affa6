"""Puts the parts of SNS together."""

from collections.abc import Iterator

from keepq.model.address import Caller
from keepq.model.clock import Clock
from keepq.queues.broker import Broker
from keepq.routing.fanout.service import Fanout
from keepq.routing.routes import Source
from keepq.routing.topics.admin import TopicAdmin
from keepq.routing.topics.declarations import TopicDeclarations
from keepq.routing.topics.directory import TopicDirectory
from keepq.routing.topics.publisher import Publisher
from keepq.routing.topics.subscriptions import Subscriptions


class Topics:
    def __init__(self, broker: Broker, fanout: Fanout, clock: Clock) -> None:
        catalog = broker.catalog
        self.directory = directory = TopicDirectory(catalog, broker.rights)
        self.admin = TopicAdmin(catalog, directory)
        self.subscriptions = Subscriptions(catalog, directory, broker.directory)
        self.publisher = Publisher(catalog, directory, fanout, clock)
        self.declarations = TopicDeclarations(catalog, directory, broker.directory)
        fanout.follow(directory.topics)

    def sources(self, caller: Caller | None) -> Iterator[Source]:
        """The topics whose subscriptions the caller may list. With None, all of them."""
        for topic in self.directory.topics:
            if caller is None or self.directory.allows(caller, topic, "ListSubscriptionsByTopic"):
                subscribers = self.directory.subscribers(topic.address)
                yield Source("topic", topic, [each.route for each in subscribers])
