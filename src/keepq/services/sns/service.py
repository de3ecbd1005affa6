"""Puts the parts of SNS together."""

from collections.abc import Iterator

from keepq.base.address import Caller
from keepq.base.clock import Clock
from keepq.services.fanout.routes import Source
from keepq.services.fanout.service import Fanout
from keepq.services.sns.directory import TopicDirectory
from keepq.services.sns.publisher import Publisher
from keepq.services.sns.subscriptions import Subscriptions
from keepq.services.sns.topics import TopicAdmin
from keepq.services.sqs.service import Sqs


class Topics:
    def __init__(self, sqs: Sqs, fanout: Fanout, clock: Clock) -> None:
        catalog = sqs.catalog
        self.directory = directory = TopicDirectory(catalog, sqs.authorizer)
        self.admin = TopicAdmin(catalog, directory)
        self.subscriptions = Subscriptions(catalog, directory, sqs.directory)
        self.publisher = Publisher(catalog, directory, fanout, clock)
        fanout.follow(directory.topics)

    def sources(self, caller: Caller | None) -> Iterator[Source]:
        """The topics whose subscriptions the caller may list. With None, all of them."""
        for topic in self.directory.topics:
            if caller is None or self.directory.allows(caller, topic, "ListSubscriptionsByTopic"):
                subscribers = self.directory.subscribers(topic.address)
                yield Source("topic", topic, [each.route for each in subscribers])
