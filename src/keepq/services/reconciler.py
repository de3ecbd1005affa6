"""Brings the catalog into line with its owners' specs: plans every kind, then commits once."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from keepq.base.limits import Limits
from keepq.base.tasks import TimeSlice
from keepq.resources.core import Core
from keepq.resources.plans import Change, ChangeSet, Owner, SpecError, Specs
from keepq.services.registry import TABLE, load_module
from keepq.services.sqs.declarations import note_empty_queues
from keepq.services.sqs.drops import Drops
from keepq.store.catalog import retried
from keepq.store.items import Change as StoreChange
from keepq.store.records import Put, Remove

logger = logging.getLogger(__name__)


class Report(NamedTuple):
    """Each change and note is one line, and holds no secret."""

    changes: list[Change]
    notes: list[str]


class Plan(NamedTuple):
    change_set: ChangeSet
    reports: dict[Owner, Report]


class Refusal(SpecError):
    """A plan's error, with the owner whose specs it is about."""

    def __init__(self, owner: Owner, specs: Specs, error: SpecError) -> None:
        self.owner, self.label = owner, specs.spellings.get(error.where, error.where)
        super().__init__(f"{specs.source}: {self.label}", error.advice)


class Reconciler:
    def __init__(self, core: Core, drops: Drops) -> None:
        self.catalog = core.catalog
        self._core = core
        self._drops = drops

    @retried
    async def reconcile(
        self,
        owner: Owner,
        specs: Specs,
        *,
        dry_run: bool = False,
        extra: Callable[[], Iterable[Put | Remove]] = tuple,
    ) -> Report:
        """Apply all of the specs, or raise `SpecError` and apply none.

        What `extra` gives is written in the same transaction. It is called on each try, with the
        catalog that the plans saw.
        """
        await self.catalog.refresh()
        extra_writes = list(extra())
        plan = await self.plan((owner, specs))
        if not dry_run:
            await self.commit(plan, extra_writes)
        return plan.reports[owner]

    async def plan(self, *declared: tuple[Owner, Specs]) -> Plan:
        """On this node's copy of the catalog. Each owner sees what those before it would change."""
        change_set = ChangeSet(declared[0][0], self._core.limits, self._core)
        for row in TABLE.values():
            if row.counted_partitions and any(map(self.catalog.holds_any, row.kinds)):
                sizes = await self._core.store.partition_sizes(row.counted_partitions)
                change_set.partition_sizes |= sizes
        reports = {}
        for owner, specs in declared:
            change_set = change_set.for_owner(owner, specs)
            await note_empty_queues(change_set, specs, self._core.store)
            for row in TABLE.values():
                if row.plans_read_store and any(map(specs.of, row.kinds)):
                    for module in row.plans:
                        await load_module(module).read_store(change_set, specs, self._core.store)
            # Many thousands of specs take seconds, in which requests and leases must go on.
            await asyncio.to_thread(_plan, change_set, specs)
            reports[owner] = Report(change_set.changes, change_set.notes)
            change_set.notes.extend(
                f"what it declared in the account {account} is left as it is. To remove that,"
                f" start once with --account-id {account} and a file without it"
                for account in sorted(change_set.other_accounts)
                if owner.is_config_file
            )
        return Plan(change_set, reports)

    async def commit(self, plan: Plan, extra: Sequence[StoreChange] = ()) -> None:
        """Raises `Conflict` if the plan rests on something that has changed."""
        change_set = plan.change_set
        discarded = [
            (key, discard, (await self._core.store.count(storage)).total)
            for key, discard, storage in change_set.discards
        ]
        if writes := [*change_set.writes(), *extra]:
            await self.catalog.write(*change_set.item_changes, *writes)
        time_slice = TimeSlice()
        for owner, report in plan.reports.items():
            for change in report.changes:
                if time_slice.is_over():
                    await time_slice.pause()
                is_left = change.action == "keep" and not owner.is_config_file
                logger.log(
                    logging.WARNING if is_left else logging.INFO, "%s: %s", owner.name, change
                )
            for note in report.notes:
                logger.warning("%s: %s", owner.name, note)
        for each in discarded:
            self._drops.note(*each)


def check_specs(owner: Owner, specs: Specs, limits: Limits) -> None:
    """Raise the `SpecError` that a server without any resources would. This needs no store."""
    _plan(ChangeSet(owner, limits), specs)


def _plan(change_set: ChangeSet, specs: Specs) -> None:
    def is_stored(kind: str) -> bool:
        # Another owner's records of ownership can outlive the last resource of their kind.
        catalog, is_other_owner = change_set.catalog, not change_set.owner.is_config_file
        return catalog is not None and (is_other_owner or catalog.holds_any(kind))

    try:
        for service in TABLE.values():
            if any(specs.of(kind) or is_stored(kind) for kind in service.kinds):
                for module in service.plans:
                    load_module(module).plan(change_set, specs)
    except SpecError as error:
        raise Refusal(change_set.owner, specs, error) from None
