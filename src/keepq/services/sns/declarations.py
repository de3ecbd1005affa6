"""Plans declared topics and subscriptions. Of what is dropped, only keepq.toml's topics stay."""

import uuid

from msgspec import Struct
from msgspec.structs import replace

from keepq.base.address import Address, parse_arn, partition
from keepq.resources.plans import (
    ChangeSet,
    Declarable,
    Keys,
    SpecError,
    Specs,
    attribute_keys,
    blaming,
    key_of_attribute,
    merged_tags,
)
from keepq.resources.tags import check_tags
from keepq.services.fanout.declarations import resolved_target_arn, target_name
from keepq.services.fanout.routes import parse_target
from keepq.services.sns.directory import topic_address
from keepq.services.sns.documents import Subscription, Topic, TopicDeclaration, TopicSettings
from keepq.services.sns.settings import (
    changed_topic_settings,
    check_queue_kinds,
    check_raw,
    new_topic_settings,
    subscription_attributes,
    subscription_settings,
    topic_attributes,
)
from keepq.services.sqs.declarations import QUEUES, resolved_queue_arn

# Each key is an AWS attribute in snake case, with what would be right for it.
TOPIC_ATTRIBUTES = {
    "content_based_deduplication": "true or false, on a topic whose name ends in .fifo",
    "fifo_throughput_scope": '"Topic" or "MessageGroup", on a topic whose name ends in .fifo',
    "maximum_message_size": "a whole number of bytes from 1024 to 1048576",
    "display_name": "up to 100 characters on one line",
    "policy": "a policy document, as a table or as JSON text",
}
SUBSCRIPTION_ATTRIBUTES = {
    "raw_message_delivery": "true or false",
    "filter_policy_scope": '"MessageAttributes" or "MessageBody"',
    "filter_policy": (
        'a pattern such as { kind = ["photo"] }, with filter_policy_scope = "MessageBody" '
        "if it is for the body"
    ),
}
_NAME = "a name of up to 256 letters, digits, hyphens and underscores, with .fifo for FIFO"


class SubscriptionSpec(Struct, frozen=True, kw_only=True):
    topic_arn: str
    target_arn: str
    """A queue's or a function's."""
    attributes: dict[str, str] = {}
    """RawMessageDelivery, FilterPolicy and FilterPolicyScope, as Subscribe takes them."""
    dead_letter_arn: str | None = None


TOPICS = Declarable("topic", Topic, TopicDeclaration, has_storage=True)
SUBSCRIPTIONS: Declarable[Subscription] = Declarable(
    "subscription",
    Subscription,
    SubscriptionSpec,
    from_config_file=lambda subscription: subscription.granted_arns or None,
    title=lambda address, subscription: (
        f"of {target_name(subscription.target_arn)} to {topic_address(address).name}"
    ),
)


def plan(change_set: ChangeSet, specs: Specs) -> None:
    _plan_topics(change_set, specs.of("topic"))
    _plan_subscriptions(change_set, specs.of("subscription"))
    _plan_dropped_topics(change_set)


def declared_subscription_address(topic: Address, target_arn: str) -> Address:
    """A stack must know a subscription's ARN before there is one."""
    unique = uuid.uuid5(uuid.NAMESPACE_URL, f"{topic.arn('sns')} {target_arn}")
    return topic._replace(name=f"{topic.name}:{unique}")


def _plan_topics(change_set: ChangeSet, specs: dict[str, TopicDeclaration]) -> None:
    topics, owner = change_set.view(TOPICS), change_set.owner
    for where, spec in specs.items():
        address = topics.resolve(Address(owner.account, owner.region, spec.name))
        earlier, present = topics.claim(where, address), topics.get(address)
        with blaming(f"{where}.tags", 'tags such as { team = "checkout" }'):
            check_tags(spec.tags)
        topic = Topic(
            settings=_topic_settings(where, spec, present, earlier),
            tags=merged_tags(present.tags if present else {}, earlier, spec.tags),
            declaration=spec if owner.is_config_file else None,
        )
        topics.declare(address, topic, spec, _topic_keys)


def _plan_dropped_topics(change_set: ChangeSet) -> None:
    """As with DeleteTopic, their subscriptions go too, whoever made them."""
    topics, subscriptions = change_set.view(TOPICS), change_set.view(SUBSCRIPTIONS)
    dropped = topics.dropped()
    if change_set.owner.is_config_file:
        for address in dropped:
            topics.release(address, "stays")
        return
    for address in dropped:
        topics.delete(address)
    deleted = set(dropped)
    for address in [a for a in subscriptions.documents.values if topic_address(a) in deleted]:
        subscriptions.delete(address)


def _topic_settings(
    where: str, spec: TopicDeclaration, present: Topic | None, earlier: TopicDeclaration | None
) -> TopicSettings:
    """As for a queue: what the owner has dropped is reset, and what it never set stays."""
    with blaming(where, _NAME):
        fifo = spec.attributes.get("FifoTopic", str(spec.name.endswith(".fifo")))
        new = new_topic_settings(spec.name, {"FifoTopic": fifo})
    settings = present.settings if present else new
    attributes = dict.fromkeys(earlier.attributes if earlier else (), "") | spec.attributes
    attributes.pop("FifoTopic", None)
    for name, text in attributes.items():
        key = key_of_attribute(name)
        with blaming(f"{where}.{key}", TOPIC_ATTRIBUTES.get(key, "what CreateTopic takes")):
            settings = changed_topic_settings(settings, {name: text})
    return settings


def _plan_subscriptions(change_set: ChangeSet, specs: dict[str, SubscriptionSpec]) -> None:
    topics, queues = change_set.view(TOPICS), change_set.view(QUEUES)
    subscriptions = change_set.view(SUBSCRIPTIONS)
    # One that the API made for the same queue is taken over, and keeps its ARN.
    known: dict[tuple[Address, str], Address] = {}
    for address, each in subscriptions.documents.values.items():
        if queue := parse_arn(each.target_arn, "sqs"):
            known.setdefault((topic_address(address), queues.find(queue).arn("sqs")), address)
        else:
            function_arn = resolved_target_arn(change_set, each.target_arn)
            known.setdefault((topic_address(address), function_arn), address)
    planned = set()
    for where, spec in specs.items():
        named = parse_arn(spec.topic_arn, "sns")
        home = named and topics.resolve(named)
        if home is None or (topic := topics.get(home)) is None:
            raise SpecError(f"{where}.topic", "there is no such topic. Declare it.")
        subscription = _subscription(change_set, where, spec, home, topic)
        route = home, subscription.target_arn
        if route in planned:
            queue_name = target_name(spec.target_arn)
            advice = f"{queue_name} is already subscribed. Keep one, and join filters with $or."
            raise SpecError(where, advice)
        planned.add(route)
        address = known.get(route) or declared_subscription_address(*route)
        subscriptions.claim(where, address)
        if subscriptions.declare(address, subscription, spec, _subscription_keys):
            topics.documents.touch(home)
    for address in subscriptions.dropped():
        subscriptions.delete(address)
        topics.documents.touch(topic_address(address))


def _subscription(
    change_set: ChangeSet, where: str, spec: SubscriptionSpec, home: Address, topic: Topic
) -> Subscription:
    queues, account = change_set.view(QUEUES), change_set.owner.account
    target = parse_target(spec.target_arn)
    if target is None or target.kind not in ("queue", "function"):
        raise SpecError(where, "a topic feeds only queues and functions. Name one of those.")
    target_arn = resolved_target_arn(change_set, spec.target_arn)
    dead_letter_arn = spec.dead_letter_arn and resolved_queue_arn(queues, spec.dead_letter_arn)
    fitting = (
        "a queue"
        if topic.settings.fifo
        else "a standard queue, or a topic whose name ends in .fifo"
    )
    with blaming(f"{where}.{target.kind}", fitting):
        check_queue_kinds(topic.settings.fifo, target_arn, None)
    with blaming(f"{where}.dead_letter", f"a queue of the same kind as {target_name(target_arn)}"):
        check_queue_kinds(topic.settings.fifo, target_arn, dead_letter_arn)
    settings = subscription_settings({})
    # The policy comes last, since it is checked against the scope.
    for name in sorted(spec.attributes, key=lambda name: name == "FilterPolicy"):
        key = key_of_attribute(name)
        with blaming(f"{where}.{key}", SUBSCRIPTION_ATTRIBUTES.get(key, "what Subscribe takes")):
            settings = subscription_settings({name: spec.attributes[name]}, settings)
    with blaming(f"{where}.raw_message_delivery", "it only with a queue"):
        check_raw(target_arn, settings)
    named_arns = (target_arn, dead_letter_arn) if dead_letter_arn else (target_arn,)
    return Subscription(
        target_arn=target_arn,
        owner=account,
        principal=f"arn:{partition(home.region)}:iam::{account}:root",
        settings=replace(settings, dead_letter_arn=dead_letter_arn),
        granted_arns=named_arns if change_set.owner.is_config_file else (),
    )


def _topic_keys(topic: Topic) -> Keys:
    attributes = attribute_keys(topic_attributes(topic.settings))
    return attributes | {"policy": topic.settings.policy, "tags": topic.tags}


def _subscription_keys(subscription: Subscription) -> Keys:
    settings = subscription.settings
    keys = attribute_keys(subscription_attributes(replace(settings, dead_letter_arn=None)))
    return keys | {
        "dead_letter": settings.dead_letter_arn and target_name(settings.dead_letter_arn)
    }
