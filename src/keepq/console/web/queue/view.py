"""A queue as one visitor may see it, which decides what its pages offer."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from keepq.console.web.formats import queue_path
from keepq.console.web.visits import Visit
from keepq.model.address import Address, parse_arn
from keepq.model.queues import MessageCounts, QueueSettings
from keepq.queues.directory import QueueEntry
from keepq.queues.move_tasks import SOURCE_ACTIONS

_SUGGESTIONS_MAX = 200


@dataclass
class QueueView:
    visit: Visit
    entry: QueueEntry

    @property
    def name(self) -> str:
        return self.entry.address.name

    @property
    def path(self) -> str:
        return queue_path(self.entry.address)

    @property
    def settings(self) -> QueueSettings:
        return self.entry.value.settings

    @property
    def is_dead_letter(self) -> bool:
        return bool(self._all_sources)

    @property
    def sources(self) -> list["QueueView"]:
        views = (QueueView(self.visit, each) for each in self._all_sources)
        return [each for each in views if each.may("GetQueueAttributes")]

    @property
    def dead_letter_queue(self) -> "QueueView | None":
        redrive = self.settings.redrive
        return self.neighbour(redrive.target_arn) if redrive else None

    @property
    def may_redrive(self) -> bool:
        return self.may(*SOURCE_ACTIONS)

    def may(self, *actions: str) -> bool:
        directory = self.visit.parts.broker.directory
        return directory.permits(self.visit.caller, self.entry.address, *actions)

    def neighbour(self, arn: str) -> "QueueView | None":
        """None unless that queue exists and the visitor may see it."""
        entry = self.visit.parts.broker.directory.get_by_arn(arn)
        view = QueueView(self.visit, entry) if entry else None
        return view if view and view.may("GetQueueAttributes") else None

    def named(self, name: str) -> Address | None:
        """The queue that a visitor means by a name or an ARN typed on this queue's pages."""
        name = name.strip()
        return (parse_arn(name, "sqs") or self.entry.address._replace(name=name)) if name else None

    def suggested_destinations(self) -> list[str]:
        account, region, _ = self.entry.address
        if account != self.visit.caller.account:
            return []
        alike = (
            QueueView(self.visit, each)
            for each in self.visit.parts.broker.directory.seen_from(account, region)
            if each.value.settings.fifo == self.settings.fifo and each.id != self.entry.id
        )
        return sorted(
            each.name
            for each in islice(alike, _SUGGESTIONS_MAX)
            if each.may("GetQueueAttributes", "SendMessage")
        )

    async def counts(self) -> MessageCounts:
        parts, entry = self.visit.parts, self.entry
        while not (counted := await parts.activity.depths.count([entry])):
            # It was changed or deleted meanwhile.
            entry = await parts.broker.queues.find(
                self.visit.caller, entry.address, "GetQueueAttributes"
            )
        return counted[entry.id]

    @cached_property
    def _all_sources(self) -> list[QueueEntry]:
        return list(self.visit.parts.broker.directory.dead_letter_sources(self.entry))


async def open_queue(visit: Visit, action: str) -> QueueView:
    entry = await visit.parts.broker.queues.find(visit.caller, visit.address, action)
    return QueueView(visit, entry)
