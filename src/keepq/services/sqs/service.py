"""Puts the parts of the broker together."""

import asyncio
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from keepq.base.tasks import Background
from keepq.resources.core import Core
from keepq.services.sqs.admin import QueueAdmin
from keepq.services.sqs.backups import Backups
from keepq.services.sqs.consumers import Consumers
from keepq.services.sqs.declarations import Declarations
from keepq.services.sqs.directory import Directory, storage_of
from keepq.services.sqs.documents import QueueDeclaration
from keepq.services.sqs.drops import Drops, FunctionStorage
from keepq.services.sqs.janitor import Janitor
from keepq.services.sqs.messages import Messages, Throttle
from keepq.services.sqs.misbehaviour import Faults
from keepq.services.sqs.move_tasks import Mover, MoveTasks
from keepq.services.sqs.payloads import Payloads
from keepq.services.sqs.polls import Polls
from keepq.services.sqs.waiters import News, Waiters

if TYPE_CHECKING:
    from keepq.services.sqs.overview import Overview
    from keepq.services.sqs.repair.inspection import Discards, Inspection
    from keepq.services.sqs.repair.repairs import Repairs
    from keepq.services.sqs.repair.reports import Failures, Groups


class Sqs:
    def __init__(self, core: Core) -> None:
        store, clock, limits = core.store, core.clock, core.limits
        self.core = core
        self._store = store
        self._limits = limits
        self._account = core.account
        self._region = core.region
        self.catalog = catalog = core.catalog
        self.master_key = core.master_key
        self.keyring = core.keyring
        self.payloads = payloads = Payloads(core.vault)
        self.authorizer = core.authorizer
        self.directory = directory = Directory(catalog, self.authorizer)
        core.history.queues.follow(directory.queues, directory.counters, storage_of)
        self.drops = drops = Drops(clock, limits)
        self.function_storage: FunctionStorage = lambda caller, address, qualifier: None
        """The functions set it, so that their discarded events can be redriven."""
        self.waiters = waiters = Waiters(clock)
        store.listen(News(catalog, waiters))
        throttle = Throttle(directory, clock, limits)
        self._background = core.tasks
        self._moves = Background(clock)
        faults = Faults(core.misbehaviour, store, directory, waiters)
        self._polls = Polls(
            store, catalog, directory, payloads, waiters, faults, drops, clock, limits
        )
        self._declarations = Declarations(catalog, directory, clock, limits)
        self.janitor = Janitor(store, catalog, directory, waiters, drops, clock)
        self._mover = Mover(
            store, catalog, directory, payloads, waiters, self._moves, clock, limits
        )

        self.queues = QueueAdmin(store, catalog, directory, self.janitor, clock, limits)
        self.messages = Messages(
            store, catalog, directory, payloads, waiters, self._polls, faults, throttle, limits
        )
        self.consumers = Consumers(
            store, catalog, directory, payloads, waiters, self._polls, faults, self.drops
        )
        self.backups = Backups(store, self.authorizer)
        self.move_tasks = MoveTasks(store, catalog, directory, clock, limits)

    @cached_property
    def discards(self) -> "Discards":
        from keepq.services.sqs.repair.inspection import Discards

        return Discards(self._store, self.catalog, self.directory, self.janitor)

    @cached_property
    def inspection(self) -> "Inspection":
        from keepq.services.sqs.repair.inspection import Inspection

        return Inspection(self._store, self.catalog, self.directory, self.payloads, self.discards)

    @cached_property
    def failures(self) -> "Failures":
        from keepq.services.sqs.repair.reports import Failures

        return Failures(self.inspection)

    @cached_property
    def groups(self) -> "Groups":
        from keepq.services.sqs.repair.reports import Groups

        return Groups(self._store, self.catalog, self.directory, self.inspection)

    @cached_property
    def repairs(self) -> "Repairs":
        from keepq.services.sqs.repair.repairs import Repairs

        return Repairs(
            self._store,
            self.catalog,
            self.directory,
            self.payloads,
            self.waiters,
            self.inspection,
            self.function_storage,
            self._limits,
        )

    @cached_property
    def overview(self) -> "Overview":
        from keepq.services.sqs.overview import Overview

        return Overview(self._store, self.catalog, self.directory)

    async def start(self, declarations: Sequence[QueueDeclaration] = ()) -> None:
        await self.catalog.refresh()
        await self._declarations.apply(declarations, account=self._account, region=self._region)
        self._background.start("Removing old messages", self.janitor.run)
        self._mover.start()

    def end_polls(self) -> None:
        """Answer the polls that are waiting, and let no later one wait."""
        self._polls.end()

    def jobs(self) -> set[asyncio.Task[None]]:
        """All that runs in the background. Each waits for work only through the clock."""
        return self._background.tasks() | self.moves()

    def moves(self) -> set[asyncio.Task[None]]:
        return self._moves.tasks()

    async def stop(self) -> None:
        await self._moves.stop()
