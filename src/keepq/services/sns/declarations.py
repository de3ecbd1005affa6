"""Brings the catalog into line with the topics and subscriptions that keepq.toml declares."""

from collections.abc import Sequence

from msgspec.structs import replace

from keepq.base.address import Address, partition
from keepq.base.errors import AwsError, StartupError
from keepq.services.fanout.routes import queue_address
from keepq.services.sns.directory import TopicDirectory, new_subscription_address
from keepq.services.sns.documents import (
    Subscription,
    SubscriptionDeclaration,
    Topic,
    TopicDeclaration,
)
from keepq.services.sns.settings import (
    changed_topic_settings,
    check_queue_kinds,
    new_topic_settings,
    subscription_settings,
)
from keepq.services.sqs.directory import Directory, arn_of
from keepq.store.catalog import Catalog, retried
from keepq.store.records import Put, Remove


class TopicDeclarations:
    def __init__(self, catalog: Catalog, directory: TopicDirectory, queues: Directory) -> None:
        self.catalog = catalog
        self._directory = directory
        self._queues = queues

    @retried
    async def apply(
        self, declarations: Sequence[TopicDeclaration], *, account: str, region: str
    ) -> None:
        """In one transaction, or raise `StartupError`. A topic is never deleted."""
        changes: list[Put | Remove] = []
        for declaration in declarations:
            # A topic keeps its region, and so its ARN, if the server's region changes.
            declared = self._directory.declared(account, declaration.name)
            address = declared.address if declared else Address(account, region, declaration.name)
            try:
                changes += self._changes(address, self._plan(address, declaration), declaration)
            except AwsError as error:
                raise StartupError(
                    f"The declared topic {declaration.name} cannot be set up:"
                    f" {error.message.rstrip('.')}. Correct its table in the config file."
                ) from error
        names = {declaration.name for declaration in declarations}
        for topic in self._directory.topics:
            address = topic.address
            if topic.value.declaration and not (
                address.account == account and address.name in names
            ):
                changes += self._changes(address, topic.value, TopicDeclaration(name=address.name))
        if changes:
            await self.catalog.write(*changes)

    def _plan(self, address: Address, declaration: TopicDeclaration) -> Topic:
        settings = new_topic_settings(declaration.name, declaration.attributes)
        present = self._directory.topics.get(address)
        if present is None:
            return Topic(settings=settings, tags=declaration.tags, declaration=declaration)
        # As for a queue: what the file no longer sets goes back to its default, and what it
        # never set stays.
        topic = present.value
        earlier = topic.declaration or TopicDeclaration(name=declaration.name)
        attributes = dict.fromkeys(earlier.attributes, "") | declaration.attributes
        attributes.pop("FifoTopic", None)
        kept_tags = {key: value for key, value in topic.tags.items() if key not in earlier.tags}
        return Topic(
            settings=changed_topic_settings(topic.settings, attributes),
            tags=kept_tags | declaration.tags,
            declaration=declaration,
        )

    def _changes(
        self, address: Address, topic: Topic, declaration: TopicDeclaration
    ) -> list[Put | Remove]:
        wanted = {}
        for each in declaration.subscriptions:
            subscription = self._subscription(address, topic, each)
            wanted[subscription.queue_arn] = subscription
        changes: list[Put | Remove] = []
        subscriptions = self._directory.subscriptions
        for entry, _, _ in self._directory.subscribers(address):
            # One that the API made for the same queue is taken over, and keeps its ARN.
            named = queue_address(entry.value.queue_arn)
            planned = wanted.pop(self._queue_arn(named), None) if named else None
            if planned is None and entry.value.granted_arns:
                changes.append(entry.removed())
            elif planned is not None and planned != entry.value:
                changes.append(subscriptions.put(entry.address, planned))
        changes += [
            subscriptions.put(new_subscription_address(address), each) for each in wanted.values()
        ]
        present = self._directory.topics.get(address)
        if changes or present is None or present.value != topic:
            changes.append(self._directory.topics.put(address, topic, new_storage=not present))
        return changes

    def _subscription(
        self, address: Address, topic: Topic, declaration: SubscriptionDeclaration
    ) -> Subscription:
        names = declaration.queue, declaration.dead_letter_queue
        check_queue_kinds(topic.settings.fifo, *names)
        arns = tuple(self._queue_arn(address._replace(name=name)) for name in names if name)
        settings = subscription_settings(declaration.attributes)
        return Subscription(
            queue_arn=arns[0],
            owner=address.account,
            principal=f"arn:{partition(address.region)}:iam::{address.account}:root",
            settings=replace(settings, dead_letter_arn=arns[1] if len(arns) > 1 else None),
            granted_arns=arns,
        )

    def _queue_arn(self, named: Address) -> str:
        queue = self._queues.get(named)
        return arn_of(queue) if queue else named.arn("sqs")
