"""Turns a request into a schedule, by the rules that the API and declarations share. No I/O."""

from msgspec.structs import asdict, replace

from keepq.base.errors import AwsError
from keepq.base.text import excerpt, forbidden_character, size_bytes
from keepq.patterns import parse_event
from keepq.resources.tags import TAGS_MAX, TagRules
from keepq.services.fanout.routes import TargetAddress, parse_target
from keepq.services.scheduler import shapes
from keepq.services.scheduler.documents import Schedule
from keepq.services.scheduler.errors import InvalidSetting, ValidationException
from keepq.services.scheduler.messages import SEND_MESSAGE, is_json, sample_input, sdk_request
from keepq.services.timetable.series import LAST_MS, Series, Timing, is_expression, is_time_zone

INPUT_BYTES_MAX = 256 * 1024
START_LATE_MS_MAX = 5 * 60_000
TAG_RULES = TagRules(
    too_many=lambda: ValidationException(f"A resource can have at most {TAGS_MAX} tags."),
    invalid=ValidationException,
)
_ONLY_TARGETS = (
    "keepq supports only queues, functions, topics and event buses as targets, by their ARNs,"
    " and arn:aws:scheduler:::aws-sdk:sqs:sendMessage."
)


def configured(
    request: shapes.CreateSchedule, region: str, present: Schedule | None, now_ms: int
) -> Schedule:
    """It keeps its place in the timetable unless its timing or state changes."""
    settings = _with_defaults(request)
    window = settings.flexible_time_window
    if (window.mode == "FLEXIBLE") != (window.maximum_window_in_minutes is not None):
        advice = "MaximumWindowInMinutes must be given exactly when the Mode is FLEXIBLE."
        raise InvalidSetting("FlexibleTimeWindow", advice)
    timing, before = timing_of(settings), timing_of(present.settings) if present else None
    schedule = Schedule(
        settings=settings,
        target_arn=_checked_target(settings.target, region),
        created_at_ms=present.created_at_ms if present else now_ms,
        modified_at_ms=now_ms,
        series=None,
        due_ms=None,
        is_complete=present is not None and present.is_complete and timing == before,
        client_token=present.client_token if present else request.client_token,
    )
    if settings.state == "DISABLED" or schedule.is_complete:
        return schedule
    if present and present.series and timing == before:
        return replace(schedule, series=present.series, due_ms=present.due_ms)
    series, after_ms = Series.new(timing, now_ms), now_ms
    has_new_origin = before is None or timing.start_ms is None or timing.start_ms != before.start_ms
    if has_new_origin and timing.expression.startswith("rate("):
        # A rate begins with its origin, and a client's "now" has passed by the time it gets here.
        after_ms -= START_LATE_MS_MAX + 1
    return replace(schedule, series=series, due_ms=series.first_ms(after_ms))


def timing_of(settings: shapes.Settings) -> Timing:
    expression, zone = settings.schedule_expression, settings.schedule_expression_timezone or "UTC"
    if not is_expression(expression):
        raise InvalidSetting("ScheduleExpression", f"Invalid Schedule Expression {expression}.")
    if not is_time_zone(zone):
        raise InvalidSetting("ScheduleExpressionTimezone", f"Invalid timezone {zone}.")
    start_ms = _date_ms("StartDate", settings.start_date)
    end_ms = _date_ms("EndDate", settings.end_date)
    if (timing := Timing(expression, zone)).is_one_time:
        return timing
    if start_ms is not None and end_ms is not None and end_ms <= start_ms:
        raise InvalidSetting("EndDate", "The StartDate you specify must come before the EndDate.")
    return replace(timing, start_ms=start_ms, end_ms=end_ms)


def _date_ms(member: str, epoch_s: float | None) -> int | None:
    if epoch_s is not None and not 0 <= epoch_s * 1000 <= LAST_MS:
        raise InvalidSetting(member, f"The {member} must be in the years 1970 to 9999.")
    return None if epoch_s is None else round(epoch_s * 1000)


def _with_defaults(request: shapes.CreateSchedule) -> shapes.Settings:
    """As GetSchedule shows them."""
    given = {name: getattr(request, name) for name in shapes.Settings.__struct_fields__}
    retry = request.target.retry_policy or shapes.RetryPolicy()
    attempts = retry.maximum_retry_attempts
    retry = shapes.RetryPolicy(
        retry.maximum_event_age_in_seconds or 86_400, 185 if attempts is None else attempts
    )
    return replace(
        shapes.Settings(**given),
        target=replace(request.target, retry_policy=retry),
        schedule_expression_timezone=request.schedule_expression_timezone or "UTC",
        state=request.state or "ENABLED",
        action_after_completion=request.action_after_completion or "NONE",
    )


def _checked_target(target: shapes.Target, region: str) -> str:
    """Returns the ARN of what it delivers to."""
    if any(isinstance(member, dict) for member in asdict(target).values()):
        raise InvalidSetting("Target", f"{_ONLY_TARGETS} This one has another's parameters.")
    if size_bytes(target.input or "") > INPUT_BYTES_MAX:
        raise InvalidSetting("Target.Input", f"The Input is over {INPUT_BYTES_MAX} bytes.")
    if forbidden_character(target.input or ""):
        raise InvalidSetting("Target.Input", "The Input has a character that no message may hold.")
    if target.dead_letter_config and (arn := target.dead_letter_config.arn):
        queue = parse_target(arn)
        if queue is None or queue.kind != "queue" or arn.endswith(".fifo"):
            advice = "The DeadLetterConfig must name a standard queue."
            raise InvalidSetting("Target.DeadLetterConfig", advice)
    text = sample_input(target)
    if SEND_MESSAGE.fullmatch(target.arn):
        try:
            return sdk_request(text or "", region).queue_arn
        except AwsError as error:
            advice = f"Invalid RequestJson provided. Reason {error.message}"
            raise InvalidSetting("Target.Input", advice) from None
    named = parse_target(target.arn)
    if named is None:
        raise InvalidSetting("Target.Arn", f"{excerpt(target.arn)} is not valid. {_ONLY_TARGETS}")
    _check_parameters(target, named)
    if text is not None and named.kind == "function" and not is_json(text):
        raise InvalidSetting("Target.Input", "The Input for a function must be JSON.")
    if text is not None and named.kind == "bus" and parse_event(text) is None:
        raise InvalidSetting("Target.Input", "The Input for an event bus must be a JSON object.")
    return target.arn


def _check_parameters(target: shapes.Target, named: TargetAddress) -> None:
    is_fifo = named.address.name.endswith(".fifo")
    has_group = bool(target.sqs_parameters and target.sqs_parameters.message_group_id)
    if named.kind == "topic" and is_fifo:
        raise InvalidSetting("Target.Arn", "A FIFO topic cannot be a target.")
    if named.kind == "queue" and is_fifo and not has_group:
        advice = "A FIFO queue needs SqsParameters with a MessageGroupId."
        raise InvalidSetting("Target.SqsParameters", advice)
    if named.kind != "queue" and has_group:
        raise InvalidSetting("Target.SqsParameters", "Only a queue takes a MessageGroupId.")
    if (named.kind == "bus") != (target.event_bridge_parameters is not None):
        advice = "EventBridgeParameters must be given exactly when the target is an event bus."
        raise InvalidSetting("Target.EventBridgeParameters", advice)
