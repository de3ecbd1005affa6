"""What event buses, rules and targets are. Field names here are a storage format."""

from msgspec import Struct
from msgspec.structs import replace

from keepq.base.address import Address
from keepq.services.timetable.entries import Occurrence
from keepq.services.timetable.series import Series, Timing
from keepq.store.items import PutItem
from keepq.store.records import DocumentKey

DEFAULT_BUS = "default"
BUS_NAME = r"[/\.\-_A-Za-z0-9]+"
BUS_NAME_LENGTH_MAX = 256
NAME = r"[\.\-_A-Za-z0-9]+"
"""Of a rule or a target."""
NAME_LENGTH_MAX = 64
DESCRIPTION_LENGTH_MAX = 512
RULES_MAX = 2_000
"""On one bus."""
TARGETS_MAX = 5
"""Of one rule."""


class Transformer(Struct, frozen=True, kw_only=True):
    template: str
    paths: dict[str, str] = {}


class RetryPolicy(Struct, frozen=True, kw_only=True):
    attempts: int | None = None
    age_s: int | None = None


class Target(Struct, frozen=True, kw_only=True):
    id: str
    arn: str
    """A queue's, function's, topic's or bus's."""
    input: str | None = None
    input_path: str | None = None
    transformer: Transformer | None = None
    group_id: str | None = None
    dead_letter_arn: str | None = None
    role_arn: str | None = None
    retry_policy: RetryPolicy | None = None
    """Like the role, it is only shown: a copy is stored before PutEvents answers."""


class RuleDeclaration(Struct, frozen=True, kw_only=True):
    name: str
    pattern: str | None = None
    """JSON text."""
    schedule: str | None = None
    enabled: bool = True
    description: str | None = None
    tags: dict[str, str] = {}
    targets: tuple[Target, ...] = ()
    role_arn: str | None = None


class BusDeclaration(Struct, frozen=True, kw_only=True):
    """A bus as keepq.toml describes it."""

    name: str
    description: str | None = None
    tags: dict[str, str] = {}
    dead_letter_arn: str | None = None
    kms_key_id: str | None = None
    log_config: dict[str, str] | None = None


class Rule(Struct, frozen=True, kw_only=True):
    """The catalog's document for a rule, which is named `<bus>/<rule>`."""

    pattern: str | None = None
    schedule: str | None = None
    series: Series | None = None
    """Of its schedule, while it is enabled."""
    state: str = "ENABLED"
    description: str | None = None
    role_arn: str | None = None
    tags: dict[str, str] = {}
    targets: tuple[Target, ...] = ()
    declaration: RuleDeclaration | None = None
    """What keepq.toml last said of it."""

    @property
    def enabled(self) -> bool:
        return self.state != "DISABLED"

    def grants(self, target: Target) -> bool:
        """The file's grant is for its own targets, and does not follow a target to others."""
        return self.declaration is not None and any(
            (target.id, target.arn) == (declared.id, declared.arn)
            and target.dead_letter_arn in (declared.dead_letter_arn, None)
            for declared in self.declaration.targets
        )


class Bus(Struct, frozen=True, kw_only=True):
    """The catalog's document for a bus. It is written again with each change to its rules."""

    created_at_ms: int
    modified_at_ms: int
    description: str | None = None
    tags: dict[str, str] = {}
    policy: str | None = None
    dead_letter_arn: str | None = None
    kms_key_id: str | None = None
    log_config: dict[str, str] | None = None
    declaration: BusDeclaration | None = None
    """What keepq.toml last said of it. It is then found from every region."""


def timed(address: Address, rule: Rule, now_ms: int) -> tuple[Rule, list[PutItem]]:
    """With the series that its schedule and state now call for, and a new one's first occurrence.

    A rate first fires after one period, by when the rule has its targets.
    """
    if rule.schedule is None or not rule.enabled:
        return replace(rule, series=None), []
    if rule.series is not None and rule.series.timing.expression == rule.schedule:
        return rule, []
    series = Series.new(Timing(rule.schedule), now_ms)
    due_ms, key = series.next_ms(now_ms), DocumentKey("rule", address)
    entries = [] if due_ms is None else [Occurrence(due_ms, key, series.id).added()]
    return replace(rule, series=series), entries


def bus_arn(bus: Address) -> str:
    return bus._replace(name=f"event-bus/{bus.name}").arn("events")


def rule_address(bus: Address, name: str) -> Address:
    return bus._replace(name=f"{bus.name}/{name}")


def split_rule_address(rule: Address) -> tuple[Address, str]:
    """Its bus, and its own name."""
    bus_name, _, name = rule.name.rpartition("/")
    return rule._replace(name=bus_name), name


def rule_arn(rule: Address) -> str:
    bus, name = split_rule_address(rule)
    path = name if bus.name == DEFAULT_BUS else rule.name
    return rule._replace(name=f"rule/{path}").arn("events")
