"""What a topic and its subscriptions are. Field names here are a storage format."""

from typing import Literal

from msgspec import Struct, field

FilterScope = Literal["MessageAttributes", "MessageBody"]


class TopicSettings(Struct, frozen=True, kw_only=True):
    """A topic's attributes, parsed. The defaults are AWS's."""

    fifo: bool = False
    content_based_deduplication: bool = False
    throughput_scope: Literal["Topic", "MessageGroup"] = "Topic"
    """Also the scope of deduplication."""
    max_message_bytes: int = 262_144
    policy: str | None = None
    """None stands for AWS's default policy."""
    inert: dict[str, str] = {}
    """Attributes that are only kept and shown, by their AWS names."""


class SubscriptionSettings(Struct, frozen=True, kw_only=True):
    raw: bool = False
    filter_policy: str | None = None
    filter_scope: FilterScope = "MessageAttributes"
    dead_letter_arn: str | None = None


class TopicDeclaration(Struct, frozen=True, kw_only=True):
    """A topic as keepq.toml describes it."""

    name: str
    attributes: dict[str, str] = {}
    """By their AWS names, as CreateTopic takes them."""
    tags: dict[str, str] = {}


class Topic(Struct, frozen=True, kw_only=True):
    """The catalog's document for a topic. It is written again whenever a subscription is."""

    settings: TopicSettings
    tags: dict[str, str]
    declaration: TopicDeclaration | None = None
    """What keepq.toml last said of it. A declared topic is found from every region."""


class Subscription(Struct, frozen=True, kw_only=True):
    """The catalog's document, at its topic's address with `:<uuid>` added to the name."""

    target_arn: str = field(name="queue_arn")
    """A queue's or a function's."""
    owner: str
    """The account that subscribed, which also owns the target and the dead-letter queue."""
    principal: str
    settings: SubscriptionSettings
    granted_arns: tuple[str, ...] = ()
    """The targets that keepq.toml named for it, which need no policy. Else it is empty."""

    @property
    def protocol(self) -> str:
        return self.target_arn.split(":", 3)[2]
