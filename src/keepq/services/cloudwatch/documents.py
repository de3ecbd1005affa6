"""An alarm as the catalog keeps it, and how alarms are found."""

from collections.abc import Iterator

from msgspec import Struct

from keepq.base.address import Address, Caller, Origin
from keepq.base.errors import InvalidParameterValue
from keepq.resources.core import Core
from keepq.resources.kinds import Kind, Resources
from keepq.resources.tags import TAGS_MAX, TagRules, Tags
from keepq.services.cloudwatch import shapes
from keepq.services.cloudwatch.errors import ResourceNotFound
from keepq.services.fanout.routes import Route, Source
from keepq.store.catalog import Entry

ALARMS_MAX = 5_000
"""Of an account in a region."""

_FUNCTIONS_PRINCIPAL = "lambda.alarms.cloudwatch.amazonaws.com"


class State(Struct, frozen=True, omit_defaults=True):
    value: str
    reason: str
    since_ms: int
    reason_data: str | None = None


class Alarm(Struct, frozen=True):
    settings: shapes.AlarmSettings
    modified_at_ms: int
    states: tuple[State, ...]
    """The latest few, oldest first."""
    tags: Tags = {}

    @property
    def state(self) -> State:
        return self.states[-1]

    @property
    def stat(self) -> shapes.MetricStat:
        """What it watches, in whichever of the two forms that was given."""
        settings = self.settings
        if settings.metrics and (stat := settings.metrics[0].metric_stat):
            return stat
        metric = shapes.Metric(settings.namespace, settings.metric_name, settings.dimensions)
        statistic = settings.statistic or settings.extended_statistic or ""
        return shapes.MetricStat(metric, settings.period or 0, statistic, settings.unit)


AlarmEntry = Entry[Alarm]


def alarm_arn(address: Address) -> str:
    return address._replace(name=f"alarm:{address.name}").arn("cloudwatch")


def actions_by_state(settings: shapes.AlarmSettings) -> dict[str, list[str]]:
    return {
        "OK": settings.ok_actions,
        "ALARM": settings.alarm_actions,
        "INSUFFICIENT_DATA": settings.insufficient_data_actions,
    }


def all_actions(settings: shapes.AlarmSettings) -> list[str]:
    return sorted({arn for arns in actions_by_state(settings).values() for arn in arns})


def route_to(alarm: AlarmEntry, target_arn: str) -> Route:
    address, caller = alarm.address, None
    if target_arn.split(":")[2] == "lambda":
        caller = Caller(
            account=address.account,
            region=address.region,
            principal_id=_FUNCTIONS_PRINCIPAL,
            arn=_FUNCTIONS_PRINCIPAL,
            kind="service",
            origin=Origin(source_arn=alarm_arn(address)),
        )
    return Route(
        name=target_arn,
        description=f"action of the alarm {address.name}",
        source_arn=alarm_arn(address),
        target_arn=target_arn,
        enabled=bool(alarm.value.settings.actions_enabled),
        caller=caller,
    )


ALARM = Kind(
    name="alarm",
    document=Alarm,
    action_prefix="cloudwatch",
    arn=alarm_arn,
    not_found=lambda address: ResourceNotFound(address.name),
    tags=TagRules(too_many=lambda: InvalidParameterValue(f"An alarm may have {TAGS_MAX} tags.")),
)


class Alarms(Resources[Alarm]):
    def __init__(self, core: Core) -> None:
        super().__init__(core, ALARM)

    def seen_by(self, caller: Caller | None) -> list[AlarmEntry]:
        """Those of every region that the caller may describe, by name. With None, all of them."""
        seen = [
            each
            for each in self
            if caller is None or self.permits(caller, each.address, "DescribeAlarms")
        ]
        return sorted(seen, key=lambda each: (each.address.name, each.address))

    def sources(self, caller: Caller | None) -> Iterator[Source]:
        for alarm in self.seen_by(caller):
            if routes := [route_to(alarm, arn) for arn in all_actions(alarm.value.settings)]:
                yield Source("alarm", alarm, routes)
