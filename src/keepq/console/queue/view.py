"""A queue, or what was discarded, as one visitor may see it. That decides what pages offer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from keepq.base.address import Address, parse_arn
from keepq.base.errors import ResourceNotFoundException
from keepq.console.formats import discarded_path, queue_path
from keepq.console.page_requests import Visit
from keepq.services.sqs.directory import QueueEntry
from keepq.services.sqs.documents import MessageCounts, QueueSettings
from keepq.services.sqs.drops import SOURCE_KINDS, source_arn
from keepq.services.sqs.move_tasks import SOURCE_ACTIONS
from keepq.store.records import Discard, DocumentKey

_SUGGESTIONS_MAX = 200


@dataclass
class QueueView:
    visit: Visit
    entry: QueueEntry
    shows_discarded = False

    @property
    def place(self) -> Address:
        return self.entry.address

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
        return _seen_queue(self.visit, arn)

    def named(self, name: str) -> Address | None:
        """The queue that a visitor means by a name or an ARN typed on this queue's pages."""
        return _named(self.entry.address, name)

    def suggested_destinations(self) -> list[str]:
        def is_alike(other: QueueEntry) -> bool:
            return other.value.settings.fifo == self.settings.fifo and other.id != self.entry.id

        return _destinations(self.visit, self.entry.address, is_alike)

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


@dataclass
class DiscardedView:
    """Stands in for a `QueueView` on the pages that list, show and repair messages."""

    visit: Visit
    place: DocumentKey
    discards: frozenset[Discard]
    """The kinds that are kept, and that the visitor may read."""
    shows_discarded = True
    is_dead_letter = False

    @property
    def name(self) -> str:
        return self.place.address.name

    @property
    def arn(self) -> str:
        return source_arn(self.place)

    @property
    def path(self) -> str:
        return discarded_path(self.place)

    @property
    def own_queue(self) -> QueueView | None:
        entry = self.visit.parts.broker.directory.get_by_arn(self.arn)
        return QueueView(self.visit, entry) if entry else None

    @property
    def may_redrive(self) -> bool:
        return self.may(*SOURCE_ACTIONS)

    def may(self, *actions: str) -> bool:
        """To any of them."""
        permits = self.visit.parts.broker.discards.permits
        return any(permits(self.visit.caller, self.place, each, *actions) for each in self.discards)

    def neighbour(self, arn: str) -> QueueView | None:
        return _seen_queue(self.visit, arn)

    def named(self, name: str) -> Address | None:
        return _named(self.place.address, name)

    def suggested_destinations(self) -> list[str]:
        return _destinations(self.visit, self.place.address, lambda _: True)


def _seen_queue(visit: Visit, arn: str) -> QueueView | None:
    entry = visit.parts.broker.directory.get_by_arn(arn)
    view = QueueView(visit, entry) if entry else None
    return view if view and view.may("GetQueueAttributes") else None


def _named(beside: Address, name: str) -> Address | None:
    name = name.strip()
    return (parse_arn(name, "sqs") or beside._replace(name=name)) if name else None


def _destinations(visit: Visit, beside: Address, suits: Callable[[QueueEntry], bool]) -> list[str]:
    if beside.account != visit.caller.account:
        return []
    queues = filter(suits, visit.parts.broker.directory.seen_from(beside.account, beside.region))
    views = (QueueView(visit, each) for each in islice(queues, _SUGGESTIONS_MAX))
    return sorted(each.name for each in views if each.may("GetQueueAttributes", "SendMessage"))


async def open_discarded(visit: Visit) -> DiscardedView:
    broker, kind = visit.parts.broker, visit.request.path_params["kind"]
    if kind not in SOURCE_KINDS:
        raise ResourceNotFoundException("The console has no such page.")
    source = DocumentKey(kind, visit.address)
    if kind == "queue":
        source = (await open_queue(visit, "ReceiveMessage")).entry.key
    extent = await broker.inspection.extent(visit.caller, source, "ReceiveMessage")
    return DiscardedView(visit, source, extent.discards)


async def open_messages(visit: Visit, action: str) -> QueueView | DiscardedView:
    """Whichever the path names."""
    if "kind" in visit.request.path_params:
        return await open_discarded(visit)
    return await open_queue(visit, action)


async def open_queue(visit: Visit, action: str) -> QueueView:
    entry = await visit.parts.broker.queues.find(visit.caller, visit.address, action)
    return QueueView(visit, entry)
