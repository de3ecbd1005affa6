"""A queue, or what was discarded, as one visitor may see it. That decides what pages offer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Literal
from urllib.parse import parse_qsl, urlencode

from keepq.admin_api.names import QUEUE_URL
from keepq.base.address import Address, parse_arn
from keepq.base.errors import AccessDenied, InvalidParameterValue, ResourceNotFoundException
from keepq.base.text import excerpt
from keepq.console.formats import discarded_path, queue_path
from keepq.console.page_requests import PageRequest
from keepq.resources.plans import stored_ownership
from keepq.services.sqs.directory import QueueEntry
from keepq.services.sqs.documents import QueueSettings
from keepq.services.sqs.drops import SOURCE_KINDS, source_arn
from keepq.services.sqs.errors import QueueDoesNotExist
from keepq.services.sqs.move_tasks import SOURCE_ACTIONS
from keepq.services.sqs.repair.repairs import RELEASE_ACTIONS
from keepq.store.records import Discard, DocumentKey, MessageCounts

_SUGGESTIONS_MAX = 200


@dataclass
class _View(ABC):
    """What the pages that list, show and repair messages need."""

    request: PageRequest

    @property
    @abstractmethod
    def address(self) -> Address: ...

    @property
    @abstractmethod
    def path(self) -> str: ...

    @abstractmethod
    def may(self, *actions: str) -> bool: ...

    @property
    def name(self) -> str:
        return self.address.name

    @property
    def return_path(self) -> str:
        """The list that led to a message's page, with its search."""
        tab, _, query = self.request.query("from").partition("?")
        tab = tab if tab in ("dead-letters", "groups") else "messages"
        return f"{self.path}/{tab}?{urlencode(parse_qsl(query))}".rstrip("?")

    def neighbour(self, arn: str) -> "QueueView | None":
        """None unless that queue exists and the visitor may see it."""
        entry = self.request.sqs.directory.get_by_arn(arn)
        view = QueueView(self.request, entry) if entry else None
        return view if view and view.may("GetQueueAttributes") else None

    def named(self, name: str) -> Address | None:
        """The queue that a visitor means by a name, URL or ARN typed on these pages."""
        name = name.strip()
        region = self.address.region or self.request.settings.region  # A bucket has none.
        if url := QUEUE_URL.fullmatch(name):
            return Address(url["account"], url["region"] or region, url["name"])
        account = self.address.account or self.request.caller.account
        return (parse_arn(name, "sqs") or Address(account, region, name)) if name else None

    async def destination(self, name: str) -> Address | None:
        """As `named`. The API's refusals would not say which of the two queues is at fault."""
        if address := self.named(name):
            shown = excerpt(address.name)
            try:
                await self.request.sqs.directory.find(self.request.caller, address, "SendMessage")
            except QueueDoesNotExist:
                missing = f"The queue {shown} does not exist in {address.region}."
                raise InvalidParameterValue(missing) from None
            except AccessDenied:
                raise AccessDenied(f"This key may not send to {shown}.") from None
        return address

    def suggested_destinations(self) -> list[str]:
        account, region, _ = self.address
        if account != self.request.caller.account:
            return []
        queues = filter(self._suits, self.request.sqs.directory.seen_from(account, region))
        views = (QueueView(self.request, each) for each in islice(queues, _SUGGESTIONS_MAX))
        return sorted(each.name for each in views if each.may("GetQueueAttributes", "SendMessage"))

    def _suits(self, destination: QueueEntry) -> bool:
        return True

    def _may_send_to_any(self, queues: Iterable[QueueEntry]) -> bool:
        return any(self.request.rights.on_queue(each.address, "SendMessage") for each in queues)


@dataclass
class QueueView(_View):
    entry: QueueEntry
    shows_discarded = False

    @property
    def address(self) -> Address:
        return self.entry.address

    @property
    def place(self) -> Address:
        return self.entry.address

    @property
    def path(self) -> str:
        return queue_path(self.entry.address)

    @property
    def settings(self) -> QueueSettings:
        return self.entry.value.settings

    @property
    def max_delay_s(self) -> int:
        return self.request.services.core.limits.max_delay_seconds

    @cached_property
    def may_redrive(self) -> bool:
        """With no other queue yet, a key that may send to this one is taken to have the right."""
        others = [each for each in self.request.sqs.directory if each.id != self.entry.id]
        return self.may(*SOURCE_ACTIONS) and self._may_send_to_any(others or [self.entry])

    @property
    def may_resend(self) -> bool:
        return self.may("DeleteMessage") and self._may_send_to_any(self.request.sqs.directory)

    @property
    def may_release(self) -> bool:
        return self.may(*RELEASE_ACTIONS)

    @property
    def unique_name(self) -> str:
        """With its region, if another region has a queue of that name."""
        account, region, name = self.address
        has_namesake = len(self.request.sqs.directory.namesakes(account, name)) > 1
        return f"{name} in {region}" if has_namesake else name

    @property
    def declared_by(self) -> Literal["file", "stack"] | None:
        """A queue that was dropped from the file keeps its last declaration, but has no owner."""
        if ownership := stored_ownership(self.request.core, self.entry.key):
            return "stack" if ownership.owner else None
        return "file" if self.entry.value.declaration else None

    @property
    def is_dead_letter(self) -> bool:
        return bool(self._all_sources)

    @property
    def sources(self) -> list["QueueView"]:
        views = (QueueView(self.request, each) for each in self._all_sources)
        return [each for each in views if each.may("GetQueueAttributes")]

    @property
    def needs_destination(self) -> bool:
        """As far as can be told without reading its messages."""
        return self.is_dead_letter and not self._may_send_to_any(self._all_sources)

    @property
    def dead_letter_queue(self) -> "QueueView | None":
        redrive = self.settings.redrive
        return self.neighbour(redrive.target_arn) if redrive else None

    def may(self, *actions: str) -> bool:
        directory = self.request.sqs.directory
        return directory.permits(self.request.caller, self.entry.address, *actions)

    def may_send_back(self, source_arns: Iterable[str | None]) -> bool:
        """To any of them. If not, a redrive must name a destination."""
        sources = map(self.request.sqs.directory.get_by_arn, source_arns)
        return self._may_send_to_any(filter(None, sources))

    async def counts(self) -> MessageCounts:
        services, entry = self.request.services, self.entry
        while not (counted := await services.core.history.queues.count([entry])):
            # It was changed or deleted meanwhile.
            entry = await services.sqs.directory.find(
                self.request.caller, entry.address, "GetQueueAttributes"
            )
        return counted[entry.id]

    def _suits(self, destination: QueueEntry) -> bool:
        is_alike = destination.value.settings.fifo == self.settings.fifo
        return is_alike and destination.id != self.entry.id

    @cached_property
    def _all_sources(self) -> list[QueueEntry]:
        return list(self.request.sqs.directory.dead_letter_sources(self.entry))


@dataclass
class DiscardedView(_View):
    place: DocumentKey
    discards: frozenset[Discard]
    """The kinds that are kept, and that the visitor may read."""
    shows_discarded = True
    is_dead_letter = False
    may_release = False
    needs_destination = False

    @property
    def address(self) -> Address:
        return self.place.address

    @property
    def arn(self) -> str:
        return source_arn(self.place)

    @property
    def path(self) -> str:
        return discarded_path(self.place)

    @cached_property
    def may_redrive(self) -> bool:
        """An admin key needs no queue, since it also redrives to functions, topics and buses."""
        sqs = self.request.sqs
        is_admin = sqs.discards.is_admin(self.request.caller)
        return self.may(*SOURCE_ACTIONS) and (is_admin or self._may_send_to_any(sqs.directory))

    @property
    def own_queue(self) -> QueueView | None:
        entry = self.request.sqs.directory.get_by_arn(self.arn)
        return QueueView(self.request, entry) if entry else None

    def may(self, *actions: str) -> bool:
        """To any of them."""
        permits = self.request.sqs.discards.permits
        return any(
            permits(self.request.caller, self.place, each, *actions) for each in self.discards
        )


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
