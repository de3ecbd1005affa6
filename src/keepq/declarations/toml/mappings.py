"""The `[[mappings]]` tables."""

from collections.abc import Sequence

from keepq.base.address import Address
from keepq.base.limits import Limits
from keepq.config.errors import ConfigError
from keepq.config.settings import ServerSettings
from keepq.config.tables import Table, given
from keepq.declarations.toml.documents import json_text
from keepq.services.lambda_.documents import (
    PAYLOAD_BYTES_MAX,
    Backoff,
    EventSourceMapping,
    FunctionDeclaration,
    Pollers,
)
from keepq.services.lambda_.mappings import rules
from keepq.services.sqs.documents import QueueDeclaration
from keepq.services.sqs.queue_attributes import new_settings
from keepq.store.records import VISIBILITY_S_MAX

_KEYS = (
    "queue",
    "function",
    "enabled",
    "batch_size",
    "batch_window",
    "max_batch_kb",
    "max_concurrency",
    "provisioned_pollers",
    "report_batch_item_failures",
    "retry_backoff",
    "filters",
    "filtered_to",
)
_MAX_CONCURRENCY = range(1, rules.MAX_CONCURRENCY.stop)
_MAX_BATCH_KB = range(1, PAYLOAD_BYTES_MAX // 1024 + 1)
_BACKOFF_MULTIPLIER_MAX = 100


def declare_mappings(
    tables: object,
    queues: Sequence[QueueDeclaration],
    functions: Sequence[FunctionDeclaration],
    server: ServerSettings,
    limits: Limits,
) -> tuple[EventSourceMapping, ...]:
    if not isinstance(tables, list):
        raise ConfigError("mappings", "it is not a list. Start each mapping with [[mappings]].")
    reader = _Reader(queues, functions, server, limits)
    for number, table in enumerate(tables, 1):
        reader.read(Table(f"mappings[{number}]", table, _KEYS))
    return tuple(reader.mappings.values())


class _Reader:
    def __init__(
        self,
        queues: Sequence[QueueDeclaration],
        functions: Sequence[FunctionDeclaration],
        server: ServerSettings,
        limits: Limits,
    ) -> None:
        self.mappings: dict[str, EventSourceMapping] = {}
        """By their place in the file."""
        self._queues = {
            queue.name: new_settings(queue.name, queue.attributes, limits) for queue in queues
        }
        self._programs = {function.name: function.program for function in functions}
        self._server = server
        self._limits = limits

    def read(self, table: Table) -> None:
        queue = table.reference("queue", "queue", self._queues)
        function = table.reference("function", "function", self._programs)
        mapping = EventSourceMapping(
            queue_arn=self._arn("sqs", queue),
            function_arn=self._arn("lambda", f"function:{function}"),
            filters=_filters(table),
            filtered_to_arn=self._filtered_to(table, queue),
            pollers=_pollers(table),
            retry_backoff=_backoff(table),
            declared=True,
            **given(
                enabled=table.switch("enabled"),
                batch_size=table.whole_number("batch_size", rules.BATCH_SIZE),
                batch_window_s=table.whole_number("batch_window", rules.BATCH_WINDOW_S),
                max_batch_kb=table.whole_number("max_batch_kb", _MAX_BATCH_KB),
                max_concurrency=table.whole_number("max_concurrency", _MAX_CONCURRENCY),
                report_batch_item_failures=table.switch("report_batch_item_failures"),
            ),
        )
        timeout_s = self._programs[function].timeout_s
        if fault := rules.first_fault(mapping, self._queues[queue], timeout_s, self._limits):
            raise ConfigError(f"{table.where}.{fault.key}", fault.advice)
        self._check_neighbours(table, mapping)
        self._check_circle(table, mapping)
        self.mappings[table.where] = mapping

    def _arn(self, service: str, name: str) -> str:
        return Address(self._server.account_id, self._server.region, name).arn(service)

    def _filtered_to(self, table: Table, queue: str) -> str | None:
        if "filtered_to" not in table.values:
            return None
        target = table.reference("filtered_to", "queue", self._queues)
        if target == queue:
            raise table.mistake("filtered_to", "it is the mapping's own queue. Name another.")
        if self._queues[target].fifo != self._queues[queue].fifo:
            raise table.mistake(
                "filtered_to", "only one of the two queues is FIFO. Name one of the same kind."
            )
        if not table.values.get("filters"):
            raise table.mistake(
                "filtered_to", "nothing is filtered out. Add filters, or remove it."
            )
        return self._arn("sqs", target)

    def _check_neighbours(self, table: Table, mapping: EventSourceMapping) -> None:
        for where, other in self.mappings.items():
            if other.queue_arn != mapping.queue_arn:
                continue
            if other.function_arn == mapping.function_arn:
                raise ConfigError(
                    table.where, f"{where} has the same queue and function. Remove one."
                )
            if not self._limits.differing_filters_on_a_queue and rules.filters_differ(
                mapping, other
            ):
                raise table.mistake(
                    "filters",
                    f"{where} reads the same queue with other filters, so one would delete the"
                    " other's messages. Give it its own queue, and fill that with filtered_to.",
                )

    def _check_circle(self, table: Table, mapping: EventSourceMapping) -> None:
        reached = {mapping.filtered_to_arn} - {None}
        while onward := {
            other.filtered_to_arn for other in self.mappings.values() if other.queue_arn in reached
        }.difference(reached, [None]):
            reached |= onward
        if mapping.queue_arn in reached:
            raise table.mistake(
                "filtered_to",
                "unmatched messages would come back to this queue for ever. Name another.",
            )


def _filters(table: Table) -> tuple[str, ...]:
    patterns = table.values.get("filters", [])
    if not isinstance(patterns, list):
        raise table.wrong("filters", 'a list such as [{ body = { kind = ["photo"] } }]')
    return tuple(
        _pattern_text(f"{table.where}.filters[{number}]", pattern)
        for number, pattern in enumerate(patterns, 1)
    )


def _pattern_text(where: str, pattern: object) -> str:
    text = json_text(where, pattern)
    if len(text) not in rules.PATTERN_CHARACTERS:
        most = rules.PATTERN_CHARACTERS[-1]
        raise ConfigError(where, f"it is over {most} characters as JSON. Split it into several.")
    return text


def _options(table: Table, key: str, keys: Sequence[str]) -> Table | None:
    """A key that is false, true for the defaults, or a table."""
    value = table.values.get(key, False)
    if value is False:
        return None
    if value is not True and not isinstance(value, dict):
        raise table.wrong(key, f"true, or a table of {', '.join(keys)}")
    return Table(f"{table.where}.{key}", {} if value is True else value, keys)


def _pollers(table: Table) -> Pollers | None:
    options = _options(table, "provisioned_pollers", ("minimum", "maximum"))
    if options is None:
        return None
    return Pollers(
        **given(
            minimum=options.whole_number("minimum", rules.MINIMUM_POLLERS),
            maximum=options.whole_number("maximum", rules.MAXIMUM_POLLERS),
        )
    )


def _backoff(table: Table) -> Backoff | None:
    options = _options(table, "retry_backoff", ("initial", "multiplier", "max"))
    if options is None:
        return None
    backoff = Backoff(
        **given(
            initial_s=options.number("initial", 0.001, VISIBILITY_S_MAX),
            multiplier=options.number("multiplier", 1, _BACKOFF_MULTIPLIER_MAX),
            max_s=options.number("max", 0.001, VISIBILITY_S_MAX),
        )
    )
    if backoff.initial_s > backoff.max_s:
        problem = f"initial is above max ({backoff.max_s}). Lower it, or raise max."
        raise ConfigError(options.where, problem)
    return backoff
