"""Plans declared mappings. One that is dropped is deleted.

What its owner last said of a mapping is kept in a document of its own, under the same address.
That tells an edit of the spec, which is applied, from a change over the API, which is left.
"""

import json
import uuid
from collections import defaultdict
from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from msgspec import structs
from msgspec.structs import replace

from keepq.base.address import Address, parse_arn
from keepq.resources.plans import ChangeSet, Declarable, Keys, SpecError, Specs, View, merged_tags
from keepq.services.lambda_.declarations import FUNCTIONS
from keepq.services.lambda_.documents import EventSourceMapping
from keepq.services.lambda_.mappings.registry import GUARD
from keepq.services.lambda_.mappings.rules import (
    QueueReaders,
    canonical_filters,
    first_unknown_key,
    first_violation,
)
from keepq.services.lambda_.names import parse_function_arn
from keepq.services.sqs.declarations import QUEUES, resolved_queue_arn, settings_of

_UUID_NAMESPACE = uuid.UUID("6f1c0a52-3d0e-4b7b-9c55-1e8a47d2b9f3")

Pair = tuple[str, str]
"""The ARNs of a queue and a function."""


def _title(mapping: EventSourceMapping) -> str:
    function = mapping.function_arn.partition(":function:")[2]
    return f"from {mapping.queue_arn.rpartition(':')[2]} to {function}"


MAPPINGS: Declarable[EventSourceMapping] = Declarable(
    "mapping",
    EventSourceMapping,
    EventSourceMapping,
    from_config_file=lambda mapping: mapping if mapping.declared else None,
    title=lambda address, mapping: _title(mapping),
)


def declared_uuid(queue_arn: str, function_arn: str) -> str:
    """The same on a server that keeps no data between starts."""
    return str(uuid.uuid5(_UUID_NAMESPACE, f"{queue_arn} {function_arn}"))


def plan(change_set: ChangeSet, specs: Specs) -> None:
    _Planner(change_set).plan(specs.of("mapping"))


class _Planner:
    def __init__(self, change_set: ChangeSet) -> None:
        self._change_set = change_set
        self._owner = change_set.owner
        self._queues = change_set.view(QUEUES)
        self._functions = change_set.view(FUNCTIONS)
        self._mappings = change_set.view(MAPPINGS)
        self._earlier = change_set.documents("mapping-declaration", EventSourceMapping)

    def plan(self, specs: dict[str, EventSourceMapping]) -> None:
        known = self._known_addresses()
        labels: dict[Address, str] = {}
        written = []
        for where, given in specs.items():
            spec = replace(self._resolved(given), declared=self._owner.is_config_file)
            pair = spec.queue_arn, spec.function_arn
            address = known.get(pair) or self._new_address(pair)
            if address in labels:
                advice = f"{labels[address]} has the same queue and function. Remove one."
                raise SpecError(where, advice)
            labels[address] = where
            self._mappings.claim(where, address)
            if self._mappings.declare(address, self._planned(where, address, spec), spec, _keys):
                written.append(address)
            self._earlier.set(address, spec)
        for address in [each for each in self._earlier.values if each not in labels]:
            if self._was_declared_here(address):
                self._earlier.remove(address)
        for address in self._mappings.dropped():
            self._mappings.delete(address)
        if written:
            self._check_conflicts(written, labels)
            self._check_cycles(labels)
            # Every write that rests on those checks has this, so that two of them conflict.
            self._change_set.documents("guard", bool).put(GUARD, True)

    def _resolved(self, mapping: EventSourceMapping) -> EventSourceMapping:
        """With the ARNs that its queues and function really have."""
        queue_arn, function_arn = self._pair(mapping, View.resolve)
        filtered_to = mapping.filtered_to_arn
        return replace(
            mapping,
            queue_arn=queue_arn,
            function_arn=function_arn,
            filtered_to_arn=filtered_to and resolved_queue_arn(self._queues, filtered_to),
        )

    def _pair(self, mapping: EventSourceMapping, locate: Callable[..., Address]) -> Pair:
        queue = parse_arn(mapping.queue_arn, "sqs")
        function = parse_function_arn(mapping.function_arn)
        if queue is None or function is None:
            return mapping.queue_arn, mapping.function_arn
        function = function._replace(address=locate(self._functions, function.address))
        return locate(self._queues, queue).arn("sqs"), function.arn

    def _was_declared_here(self, address: Address) -> bool:
        """Even if the mapping has since been deleted over the API."""
        if self._owner.is_config_file:
            return self._earlier.values[address].declared and address.account == self._owner.account
        return self._mappings.owner_of(address) == self._owner.name

    def _known_addresses(self) -> dict[Pair, Address]:
        """A spec keeps its UUID, or else claims the mapping of the same queue and function."""
        deleted: dict[Pair, Address] = {}
        others: dict[Pair, Address] = {}
        standing: dict[Pair, Address] = {}
        for address, earlier in self._earlier.values.items():
            if self._was_declared_here(address):
                found = standing if self._mappings.get(address) else deleted
                found[self._pair(earlier, View.resolve)] = address
        for address, mapping in self._mappings.documents.values.items():
            is_ours = self._mappings.owner_of(address) == self._owner.name
            if address.account == self._owner.account and not is_ours:
                others[self._pair(mapping, View.find)] = address
        return deleted | others | standing

    def _new_address(self, pair: Pair) -> Address:
        return Address(self._owner.account, self._owner.region, declared_uuid(*pair))

    def _planned(
        self, where: str, address: Address, spec: EventSourceMapping
    ) -> EventSourceMapping:
        present, stored = self._mappings.get(address), self._earlier.values.get(address)
        earlier = stored and self._resolved(stored)
        notes, now_ms = self._change_set.notes, self._change_set.now_ms
        if earlier != spec:
            self._check(where, spec, [each for each in (present, earlier) if each])
        if present is None:
            if earlier is not None:
                notes.append(
                    f"the mapping {_title(spec)} was deleted over the API, and is made again"
                )
            return replace(spec, modified_at_ms=now_ms)

        as_declared = replace(
            spec,
            tags=merged_tags(present.tags, earlier, spec.tags),
            metrics=spec.metrics or present.metrics,
            kms_key_arn=spec.kms_key_arn or present.kms_key_arn,
            modified_at_ms=present.modified_at_ms,
        )
        mapping = as_declared
        if earlier == spec:
            mapping = present
        elif earlier is not None and earlier.enabled == spec.enabled:
            # Tuning a batch size must not start a mapping that someone has stopped.
            mapping = replace(as_declared, enabled=present.enabled)
        if self._resolved(mapping) != as_declared:
            state = "enabled" if mapping.enabled else "disabled"
            notes.append(
                f"the mapping {_title(spec)} keeps a change made over the API, and is {state}"
            )
        return mapping if mapping == present else replace(mapping, modified_at_ms=now_ms)

    def _check(
        self, where: str, spec: EventSourceMapping, stored: list[EventSourceMapping]
    ) -> None:
        limits = self._change_set.limits
        queue = settings_of(self._queues, spec.queue_arn)
        if queue is None:
            raise SpecError(f"{where}.queue", "there is no such queue. Declare it.")
        named = parse_function_arn(spec.function_arn)
        function = self._functions.get(named.address) if named else None
        version = function.version_named(named.qualifier) if named and function else None
        if function is None or version is None:
            raise SpecError(f"{where}.function", "there is no such function. Declare it.")
        timeout_s = function.versions[version].program.timeout_s
        if violation := first_violation(spec, queue, timeout_s, limits, is_new=not stored):
            text = violation.advice if self._owner.is_config_file else violation.refusal
            raise SpecError(f"{where}.{violation.key}", text)
        if spec.filtered_to_arn and (advice := self._filtered_to_fault(spec, fifo=queue.fifo)):
            raise SpecError(f"{where}.filtered_to", advice)
        # Filters that are already stored only pause the mapping, so this needs the catalog.
        is_stored = canonical_filters(spec) in map(canonical_filters, stored)
        if self._change_set.catalog is None or is_stored:
            return
        if unknown := first_unknown_key(spec.filters, limits):
            raise SpecError(f"{where}.filters[{unknown.number}]", f"{unknown.cause}. {unknown.fix}")

    def _filtered_to_fault(self, spec: EventSourceMapping, *, fifo: bool) -> str | None:
        target = settings_of(self._queues, spec.filtered_to_arn or "")
        if target is None:
            return "there is no such queue. Declare it."
        if spec.filtered_to_arn == spec.queue_arn:
            return "it is the mapping's own queue. Name another."
        if target.fifo != fifo:
            return "only one of the two queues is FIFO. Name one of the same kind."
        return None if spec.filters else "nothing is filtered out. Add filters, or remove it."

    def _check_conflicts(self, written: list[Address], labels: dict[Address, str]) -> None:
        """Compare each written mapping with those that are not written, or come before it."""
        mappings, is_written = self._mappings.documents.values, set(written)
        others = [
            address
            for address in mappings
            if address.account == self._owner.account and address not in is_written
        ]
        readers: dict[str, QueueReaders] = defaultdict(
            lambda: QueueReaders(self._change_set.limits)
        )
        for address in [*others, *written]:
            label = labels.get(address, f"the mapping with UUID {address.name}")
            mapping = mappings[address]
            queue_arn, function_arn = self._pair(mapping, View.find)
            rival = address in is_written and readers[queue_arn].rival_of(function_arn, mapping)
            if rival and rival.is_duplicate:
                raise SpecError(label, f"{rival.name} has the same queue and function. Remove one.")
            if rival:
                raise SpecError(
                    f"{label}.filters",
                    f"{rival.name} reads the same queue with other filters, so one would delete the"
                    " other's messages. Give it its own queue, and fill that with filtered_to.",
                )
            readers[queue_arn].add(label, function_arn, mapping)

    def _check_cycles(self, labels: dict[Address, str]) -> None:
        graph: TopologicalSorter[str] = TopologicalSorter()
        edges = {}
        for address, where in labels.items():
            mapping = self._resolved(self._mappings.documents.values[address])
            if mapping.filtered_to_arn:
                graph.add(mapping.filtered_to_arn, mapping.queue_arn)
                edges[mapping.queue_arn, mapping.filtered_to_arn] = where
        try:
            graph.prepare()
        except CycleError as error:
            steps = set(pairwise(error.args[1]))
            where = next(where for edge, where in reversed(edges.items()) if edge in steps)
            advice = "unmatched messages would come back to this queue for ever. Name another."
            raise SpecError(f"{where}.filtered_to", advice) from None


def _keys(mapping: EventSourceMapping) -> Keys:
    backoff = mapping.retry_backoff
    return {
        "function": mapping.function_arn.partition(":function:")[2],
        "enabled": mapping.enabled,
        "batch_size": mapping.batch_size,
        "batch_window": mapping.batch_window_s,
        "max_batch_kb": mapping.max_batch_kb,
        "max_concurrency": mapping.max_concurrency,
        "provisioned_pollers": mapping.pollers and structs.asdict(mapping.pollers),
        "report_batch_item_failures": mapping.report_batch_item_failures,
        "retry_backoff": backoff
        and {"initial": backoff.initial_s, "multiplier": backoff.multiplier, "max": backoff.max_s},
        "filters": [json.loads(text) for text in mapping.filters],
        "filtered_to": mapping.filtered_to_arn and mapping.filtered_to_arn.rpartition(":")[2],
        "tags": mapping.tags,
    }
