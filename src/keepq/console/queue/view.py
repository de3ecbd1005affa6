"""A queue, or what was discarded, as one visitor may see it. That decides what pages offer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from keepq.base.address import Address, parse_arn
from keepq.base.errors import ResourceNotFoundException
from keepq.console.formats import discarded_path, queue_path
from keepq.console.page_requests import PageRequest
from keepq.services.sqs.directory import QueueEntry
from keepq.services.sqs.documents import QueueSettings
from keepq.services.sqs.drops import SOURCE_KINDS, source_arn
from keepq.services.sqs.move_tasks import SOURCE_ACTIONS
from keepq.store.records import Discard, DocumentKey, MessageCounts

_SUGGESTIONS_MAX = 200


@dataclass
class QueueView:
    request: PageRequest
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
        views = (QueueView(self.request, each) for each in self._all_sources)
        return [each for each in views if each.may("GetQueueAttributes")]

    @property
    def dead_letter_queue(self) -> "QueueView | None":
        redrive = self.settings.redrive
        return self.neighbour(redrive.target_arn) if redrive else None

    @property
    def may_redrive(self) -> bool:
        return self.may(*SOURCE_ACTIONS)

    def may(self, *actions: str) -> bool:
        directory = self.request.sqs.directory
        return directory.permits(self.request.caller, self.entry.address, *actions)

    def neighbour(self, arn: str) -> "QueueView | None":
        """None unless that queue exists and the visitor may see it."""
        return _seen_queue(self.request, arn)

    def named(self, name: str) -> Address | None:
        """The queue that a visitor means by a name or an ARN typed on this queue's pages."""
        return _named(self.entry.address, name)

    def suggested_destinations(self) -> list[str]:
        def is_alike(other: QueueEntry) -> bool:
            return other.value.settings.fifo == self.settings.fifo and other.id != self.entry.id

        return _destinations(self.request, self.entry.address, is_alike)

    async def counts(self) -> MessageCounts:
        services, entry = self.request.services, self.entry
        while not (counted := await services.core.history.queues.count([entry])):
            # It was changed or deleted meanwhile.
            entry = await services.sqs.directory.find(
                self.request.caller, entry.address, "GetQueueAttributes"
            )
        return counted[entry.id]

    @cached_property
    def _all_sources(self) -> list[QueueEntry]:
        return list(self.request.sqs.directory.dead_letter_sources(self.entry))


@dataclass
class DiscardedView:
    """Stands in for a `QueueView` on the pages that list, show and repair messages."""

    request: PageRequest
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
        entry = self.request.sqs.directory.get_by_arn(self.arn)
        return QueueView(self.request, entry) if entry else None

    @property
    def may_redrive(self) -> bool:
        return self.may(*SOURCE_ACTIONS)

    def may(self, *actions: str) -> bool:
        """To any of them."""
        permits = self.request.sqs.discards.permits
        return any(
            permits(self.request.caller, self.place, each, *actions) for each in self.discards
        )

    def neighbour(self, arn: str) -> QueueView | None:
        return _seen_queue(self.request, arn)

    def named(self, name: str) -> Address | None:
        return _named(self.place.address, name)

    def suggested_destinations(self) -> list[str]:
        return _destinations(self.request, self.place.address, lambda _: True)


def _seen_queue(request: PageRequest, arn: str) -> QueueView | None:
    entry = request.sqs.directory.get_by_arn(arn)
    view = QueueView(request, entry) if entry else None
    return view if view and view.may("GetQueueAttributes") else None


def _named(beside: Address, name: str) -> Address | None:
    name = name.strip()
    return (parse_arn(name, "sqs") or beside._replace(name=name)) if name else None


def _destinations(
    request: PageRequest, beside: Address, suits: Callable[[QueueEntry], bool]
) -> list[str]:
    if beside.account != request.caller.account:
        return []
    queues = filter(suits, request.sqs.directory.seen_from(beside.account, beside.region))
    views = (QueueView(request, each) for each in islice(queues, _SUGGESTIONS_MAX))
    return sorted(each.name for each in views if each.may("GetQueueAttributes", "SendMessage"))


async def open_discarded(request: PageRequest) -> DiscardedView:
    sqs, kind = request.sqs, request.http.path_params["kind"]
    if kind not in SOURCE_KINDS:
        raise ResourceNotFoundException("The console has no such page.")
    source = DocumentKey(kind, request.address)
    if kind == "queue":
        source = (await open_queue(request, "ReceiveMessage")).entry.key
    extent = await sqs.inspection.extent(request.caller, source, "ReceiveMessage")
    return DiscardedView(request, source, extent.discards)


async def open_messages(request: PageRequest, action: str) -> QueueView | DiscardedView:
    """Whichever the path names."""
    if "kind" in request.http.path_params:
        return await open_discarded(request)
    return await open_queue(request, action)


async def open_queue(request: PageRequest, action: str) -> QueueView:
    entry = await request.sqs.directory.find(request.caller, request.address, action)
    return QueueView(request, entry)
