"""The `[topics.NAME]` tables."""

from collections.abc import Collection, Sequence

from keepq.config.errors import ConfigError, check_table
from keepq.config.tables import Table, named_table
from keepq.declarations.toml.queues import attribute_name, declared_tags
from keepq.services.sns.documents import SubscriptionDeclaration, TopicDeclaration
from keepq.services.sns.settings import (
    changed_topic_settings,
    check_queue_kinds,
    new_topic_settings,
    subscription_settings,
)
from keepq.services.sqs.documents import QueueDeclaration

# Each key is an AWS attribute in snake case, with what would be right for it.
_TOPIC_ATTRIBUTES = {
    "content_based_deduplication": "true or false, on a topic whose name ends in .fifo",
    "fifo_throughput_scope": '"Topic" or "MessageGroup", on a topic whose name ends in .fifo',
    "maximum_message_size": "a whole number of bytes from 1024 to 1048576",
    "display_name": "up to 100 characters on one line",
    "policy": "a policy document, as a table or as JSON text",
}
# The scope comes before the policy, which is checked against it.
_SUBSCRIPTION_ATTRIBUTES = {
    "raw_message_delivery": "true or false",
    "filter_policy_scope": '"MessageAttributes" or "MessageBody"',
    "filter_policy": (
        'a pattern such as { kind = ["photo"] }, with filter_policy_scope = "MessageBody" '
        "if it is for the body"
    ),
}
_TOPIC_KEYS = (*_TOPIC_ATTRIBUTES, "subscriptions", "tags")
_SUBSCRIPTION_KEYS = (*_SUBSCRIPTION_ATTRIBUTES, "queue", "dead_letter")
_NAME = "a name of up to 256 letters, digits, hyphens and underscores, with .fifo for FIFO"


def declare_topics(
    tables: object, queues: Sequence[QueueDeclaration]
) -> tuple[TopicDeclaration, ...]:
    queue_names = {queue.name for queue in queues}
    return tuple(
        _topic(name, named_table("topics", name, table, _TOPIC_KEYS), queue_names)
        for name, table in check_table("topics", tables).items()
    )


def _topic(name: str, table: Table, queues: Collection[str]) -> TopicDeclaration:
    attributes = {"FifoTopic": "true"} if name.endswith(".fifo") else {}
    with table.blaming(None, _NAME):
        settings = new_topic_settings(name, attributes)
    for key, expected in _TOPIC_ATTRIBUTES.items():
        if (text := table.document(key)) is not None:
            attribute = {attribute_name(key): text}
            with table.blaming(key, expected):
                changed_topic_settings(settings, attribute)
            attributes |= attribute
    subscriptions: dict[str, SubscriptionDeclaration] = {}
    for route in table.routes("subscriptions", _SUBSCRIPTION_KEYS):
        subscription = _subscription(route, settings.fifo, queues)
        if subscription.queue in subscriptions:
            raise ConfigError(
                route.where,
                f"{subscription.queue} is already subscribed. Keep one, and join filters with $or.",
            )
        subscriptions[subscription.queue] = subscription
    return TopicDeclaration(
        name=name,
        attributes=attributes,
        tags=declared_tags(table),
        subscriptions=tuple(subscriptions.values()),
    )


def _subscription(table: Table, fifo: bool, queues: Collection[str]) -> SubscriptionDeclaration:
    queue = table.reference("queue", "queue", queues)
    dead_letter = table.dead_letter_queue(queues)
    with table.blaming("queue", "a standard queue, or a topic whose name ends in .fifo"):
        check_queue_kinds(fifo, queue, None)
    with table.blaming("dead_letter", f"a queue of the same kind as {queue}"):
        check_queue_kinds(fifo, queue, dead_letter)
    attributes = {}
    for key, expected in _SUBSCRIPTION_ATTRIBUTES.items():
        if (text := table.document(key)) is not None:
            attributes[attribute_name(key)] = text
            with table.blaming(key, expected):
                subscription_settings(attributes)
    return SubscriptionDeclaration(
        queue=queue, attributes=attributes, dead_letter_queue=dead_letter
    )
