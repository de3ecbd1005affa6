"""The `[schedules.NAME]` tables."""

from keepq.base.address import partition
from keepq.config.errors import ConfigError, check_table, dotted
from keepq.config.tables import Table
from keepq.declarations.toml.routes import Names, read_dead_letter, read_target
from keepq.resources.plans import Owner, Specs
from keepq.services.scheduler import shapes

_KEYS = (
    *("expression", "time_zone", "enabled", "description"),
    *("queue", "function", "topic", "bus"),
    *("body", "message_group_id", "source", "detail_type", "dead_letter"),
)
_KEYS_OF_MEMBERS = {
    "ScheduleExpression": "expression",
    "ScheduleExpressionTimezone": "time_zone",
    "Target.Arn": "topic",
    "Target.Input": "body",
    "Target.SqsParameters": "message_group_id",
    "Target.DeadLetterConfig": "dead_letter",
}
_EXPRESSION = 'text such as "rate(5 minutes)" or "cron(0 3 * * ? *)"'
_TEXT = "text in quotes"


def read_schedules(specs: Specs, tables: object, owner: Owner, names: Names) -> None:
    schedules = specs.by_kind["schedule"] = {}
    for name, value in check_table("schedules", tables).items():
        table = Table(dotted("schedules", name), value, _KEYS)
        if shapes.NAME.broken_by(name):
            advice = "its name must be 1 to 64 letters, digits, dots, hyphens or underscores."
            raise ConfigError(table.where, advice)
        expression = table.text("expression", _EXPRESSION)
        if expression is None:
            raise table.error("expression", f"this key is missing. Give {_EXPRESSION}.")
        schedules[table.where] = shapes.CreateSchedule(
            name=name,
            schedule_expression=expression,
            schedule_expression_timezone=table.text("time_zone", 'a name such as "Europe/Berlin"'),
            state="DISABLED" if table.switch("enabled") is False else "ENABLED",
            description=table.text("description", _TEXT),
            flexible_time_window=shapes.FlexibleTimeWindow("OFF"),
            target=_target(name, table, owner, names),
        )
        for member, key in _KEYS_OF_MEMBERS.items():
            specs.spellings[f"{table.where}.{member}"] = dotted(table.where, key)


def _target(name: str, table: Table, owner: Owner, names: Names) -> shapes.Target:
    arn = read_target(table, owner, names)
    # The API's form needs a role. Being declared is what gives this schedule its rights.
    role_arn = f"arn:{partition(owner.region)}:iam::{owner.account}:role/keepq"
    target = shapes.Target(arn, role_arn, table.document("body"))
    if target.input == "":
        raise table.error("body", "a message cannot be empty. Give a table or text, or remove it.")
    if dead_letter_arn := read_dead_letter(table, arn, owner, names):
        target.dead_letter_config = shapes.DeadLetterConfig(dead_letter_arn)
    is_for_fifo_queue = "queue" in table.values and arn.endswith(".fifo")
    if group_id := table.text("message_group_id", _TEXT) or (is_for_fifo_queue and name):
        target.sqs_parameters = shapes.SqsParameters(group_id)
    source, detail_type = table.text("source", _TEXT), table.text("detail_type", _TEXT)
    if "bus" in table.values:
        target.event_bridge_parameters = shapes.EventBridgeParameters(
            detail_type or "Scheduled Event", source or name
        )
    elif source or detail_type:
        raise table.error("source" if source else "detail_type", "only a bus takes it. Remove it.")
    return target
