"""The rules for buses, rules and targets, which the API and keepq.toml share. No I/O."""

import re
from collections.abc import Sequence

from keepq.base.address import Address, parse_arn
from keepq.base.text import excerpt
from keepq.patterns import InvalidPattern, Pattern, compile_pattern, parse_event
from keepq.resources.tags import TAGS_MAX, TagRules
from keepq.services.events.documents import (
    BUS_NAME_LENGTH_MAX,
    DEFAULT_BUS,
    NAME,
    NAME_LENGTH_MAX,
    Target,
)
from keepq.services.events.errors import (
    InvalidEventPatternException,
    ValidationException,
    invalid_parameter,
)
from keepq.services.events.inputs import compile_input
from keepq.services.fanout.routes import TargetAddress, parse_target
from keepq.services.timetable.series import is_rule_expression

PATTERN_LENGTH_MAX = 4_096
INPUT_LENGTH_MAX = 8_192
PATH_LENGTH_MAX = 256
GROUP_ID_LENGTH_MAX = 100
_GROUP_ID = re.compile(rf"[!-~]{{1,{GROUP_ID_LENGTH_MAX}}}")

ONLY_TARGETS = "keepq supports only queues, functions, topics and event buses as targets."
TAG_RULES = TagRules(
    too_many=lambda: ValidationException(f"A resource can have at most {TAGS_MAX} tags."),
    invalid=ValidationException,
)


def check_bus_name(name: str) -> None:
    if "/" in name:
        raise ValidationException("Event bus name must not contain '/'.")
    _check_name("An event bus's name", name, BUS_NAME_LENGTH_MAX)


def check_rule_name(name: str) -> None:
    _check_name("A rule's name", name, NAME_LENGTH_MAX)


def compile_rule_pattern(text: str) -> Pattern:
    if len(text) > PATTERN_LENGTH_MAX:
        raise InvalidEventPatternException(f"It is longer than {PATTERN_LENGTH_MAX} characters")
    if parse_event(text) == {}:
        raise InvalidEventPatternException("Empty objects are not allowed")
    try:
        return compile_pattern(text)
    except InvalidPattern as fault:
        raise InvalidEventPatternException(str(fault)) from None


def check_schedule(expression: str, bus: Address) -> None:
    if bus.name != DEFAULT_BUS:
        raise ValidationException("ScheduleExpression is supported only on the default event bus.")
    if not is_rule_expression(expression):
        raise ValidationException("Parameter ScheduleExpression is not valid.")


def check_target(target: Target) -> None:
    _check_name("A target's id", target.id, NAME_LENGTH_MAX)
    kind, address = _target_named(target.arn)
    if kind == "topic" and address.name.endswith(".fifo"):
        raise invalid_parameter(target.arn, "A FIFO topic cannot be a target.")
    if kind != "queue" and target.group_id is not None:
        raise invalid_parameter("SqsParameters", f"Target {target.id} is not a queue.")
    if kind == "bus" and (target.input or target.input_path or target.transformer):
        raise ValidationException(
            f"Modifying the input for target {target.id} is not supported: it is an event bus."
        )
    if address.name.endswith(".fifo") and kind == "queue" and target.group_id is None:
        raise ValidationException(
            f"Parameter(s) SqsParameters must be specified for target: {target.id}."
            " A FIFO queue needs a MessageGroupId."
        )
    if target.group_id is not None and not _GROUP_ID.fullmatch(target.group_id):
        reason = f"It must be 1 to {GROUP_ID_LENGTH_MAX} letters, digits or punctuation marks."
        raise invalid_parameter("MessageGroupId", reason)
    if target.dead_letter_arn is not None:
        check_dead_letter_arn(target.dead_letter_arn)
    _check_length("Input", target.input, INPUT_LENGTH_MAX)
    _check_length("InputPath", target.input_path, PATH_LENGTH_MAX)
    if target.transformer is not None:
        _check_length("InputTemplate", target.transformer.template, INPUT_LENGTH_MAX)
        for path in target.transformer.paths.values():
            _check_length("InputPathsMap", path, PATH_LENGTH_MAX)
    compile_input(target)


def check_targets(targets: Sequence[Target]) -> None:
    _check_distinct("target", [target.id for target in targets])
    for target in targets:
        check_target(target)


def check_not_own_bus(target: TargetAddress | None, bus: Address) -> None:
    if target == ("bus", bus):
        raise ValidationException("Source EventBus and Target EventBus must not be the same.")


def check_dead_letter_arn(arn: str) -> None:
    kind, address = _target_named(arn)
    if kind != "queue" or address.name.endswith(".fifo"):
        raise invalid_parameter("DeadLetterConfig", "It must name a standard queue.")


def _target_named(arn: str) -> TargetAddress:
    if target := parse_target(arn):
        return target
    if parse_arn(arn, "sqs") is None and arn.startswith("arn:"):
        raise invalid_parameter(excerpt(arn), ONLY_TARGETS)
    raise invalid_parameter(excerpt(arn), "Provided Arn is not in correct format.")


def _check_name(what: str, name: str, length_max: int) -> None:
    if len(name) > length_max or not re.fullmatch(NAME, name):
        raise ValidationException(
            f"{what} must be 1 to {length_max} letters, digits, dots, hyphens or underscores."
        )


def _check_length(parameter: str, text: str | None, length_max: int) -> None:
    if text is not None and len(text) > length_max:
        raise invalid_parameter(parameter, f"It is longer than {length_max} characters.")


def _check_distinct(what: str, names: Sequence[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ValidationException(f"The {what} {excerpt(name)} is given more than once.")
        seen.add(name)
