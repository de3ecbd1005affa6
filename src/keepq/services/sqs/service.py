"""Puts the parts of SQS together."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path

from keepq.base.address import Caller
from keepq.base.errors import AccessDenied
from keepq.resources.core import Core
from keepq.services.sqs.admin import QueueAdmin
from keepq.services.sqs.consumers import Consumers
from keepq.services.sqs.directory import Directory, storage_of
from keepq.services.sqs.drops import Drops
from keepq.services.sqs.janitor import Janitor
from keepq.services.sqs.messages import Messages
from keepq.services.sqs.move_tasks import MoveTasks
from keepq.services.sqs.overview import Overview
from keepq.services.sqs.payloads import Payloads
from keepq.services.sqs.polls import Polls
from keepq.services.sqs.repair.inspection import Discards, Inspection
from keepq.services.sqs.repair.repairs import Repairs
from keepq.services.sqs.repair.reports import Failures, Groups
from keepq.services.sqs.waiters import Waiters
from keepq.services.sqs.writer import Writer


class Sqs:
    def __init__(self, core: Core) -> None:
        self.core = core
        self.payloads = payloads = Payloads(core.vault)
        self.directory = directory = Directory(core)
        core.history.follow_queues(directory.collection, directory.counters, storage_of)
        self.drops = drops = Drops(core.clock, core.limits)
        self.waiters = Waiters(core)
        core.store.listen(self.waiters)
        self.writer = writer = Writer(core, directory, self.waiters, drops)
        self._polls = polls = Polls(core, directory, payloads, writer)
        self.janitor = Janitor(core, directory, writer)

        self.messages = Messages(core, directory, payloads, writer, polls)
        self.consumers = Consumers(core, directory, payloads, writer, polls)
        self.move_tasks = MoveTasks(core, directory, payloads, writer)
        self.queues = QueueAdmin(core, directory, self.janitor, self.move_tasks)

        self.overview = Overview(core, directory)
        self.discards = Discards(core, directory, self.janitor)
        self.inspection = Inspection(core, directory, payloads, self.discards)
        self.failures = Failures(self.inspection)
        self.groups = Groups(core, directory, self.inspection)
        self.repairs = Repairs(core, directory, payloads, writer, self.inspection)

    async def start(self) -> None:
        await self.core.catalog.refresh()
        self.core.tasks.start("Removing old messages", self.janitor.run)
        self.move_tasks.run_in_background()

    def backup(self, caller: Caller) -> AbstractAsyncContextManager[Path]:
        """A consistent copy in a file that lasts for the block. It lacks the master key."""
        if self.core.authorizer.binds(caller) and not caller.admin:
            raise AccessDenied("A backup holds every account's data, so it needs an admin key.")
        return self.core.store.backup()

    def end_polls(self) -> None:
        """Answer the polls that are waiting, and let no later one wait."""
        self._polls.end()

    async def stop(self) -> None:
        await self.move_tasks.running.stop()
