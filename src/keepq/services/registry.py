"""The table of services. Each is imported and built on first use, which keeps a start quick."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar, runtime_checkable

from keepq.base.address import Caller
from keepq.http.service import Registration, Service
from keepq.resources.core import Core
from keepq.store.records import DiscardCount, DocumentKey

if TYPE_CHECKING:
    from keepq.services.events.service import EventBridge
    from keepq.services.fanout.routes import Source
    from keepq.services.fanout.service import Fanout
    from keepq.services.lambda_.service import Functions
    from keepq.services.sns.service import Sns
    from keepq.services.sqs.service import Sqs

T = TypeVar("T")


class _Row(NamedTuple):
    attribute: str
    signing_name: str
    api: str
    kinds: tuple[str, ...]
    recognised_by: dict[str, str]


_TABLE: list[_Row] = []


def _service(
    signing_name: str, api: str, kinds: tuple[str, ...] = (), **recognised_by: str
) -> "Callable[[Callable[[Services], T]], cached_property[T]]":
    """Register a service. The method below it builds it, from the services that it needs.

    `api` is the module whose function `service` is given what was built, and returns its actions.
    `kinds` are those of its documents. `recognised_by` are fields of `Registration`.
    """

    def register(build: "Callable[[Services], T]") -> "cached_property[T]":
        _TABLE.append(_Row(build.__name__, signing_name, api, kinds, recognised_by))
        return cached_property(build)

    return register


@runtime_checkable
class _HasSources(Protocol):
    def sources(self, caller: Caller | None) -> "Iterable[Source]": ...


class Services:
    """A service starts its jobs in `core.tasks` when it is built, and they stop with the server."""

    def __init__(self, core: Core) -> None:
        self.core = core

    # The first also answers requests that name no service.
    @_service("sqs", "sqs.api", ("queue",), target_prefix="AmazonSQS", query_version="2012-11-05")
    def sqs(self) -> "Sqs":
        from keepq.services.sqs.service import Sqs

        return Sqs(self.core)

    # Its paths begin with the date of an API version, as no queue's URL does.
    @_service("lambda", "lambda_.api", ("function",), path_pattern="/20[0-9]{2}(?:-[0-9]{2}){2}/")
    def lambda_(self) -> "Functions":
        from keepq.services.lambda_.service import Functions

        return Functions(self.core, self.sqs)

    @_service("sns", "sns.service", ("topic",), query_version="2010-03-31")
    def sns(self) -> "Sns":
        from keepq.services.sns.service import Sns

        return Sns(self.core, self.sqs, self.fanout)

    @_service("events", "events.service", ("bus",), target_prefix="AWSEvents")
    def events(self) -> "EventBridge":
        from keepq.services.events.service import EventBridge

        return EventBridge(self.core, self.fanout)

    @_service("sts", "sts", query_version="2011-06-15")
    def sts(self) -> None:
        """It keeps no state."""

    @cached_property
    def fanout(self) -> "Fanout":
        from keepq.services.fanout.service import Fanout

        return Fanout(self.core, self.sqs)

    def registrations(self) -> list[Registration]:
        return [
            Registration(row.signing_name, partial(self._load_api, row), **row.recognised_by)
            for row in _TABLE
        ]

    def load_those_in_use(self) -> list[object]:
        """Those that have documents. At a start, their jobs resume and damage shows at once."""
        holds_any = self.core.catalog.holds_any
        return [getattr(self, row.attribute) for row in _TABLE if any(map(holds_any, row.kinds))]

    def sources(self, caller: Caller | None) -> "list[Source]":
        """The topics and buses whose routes the caller may list. With None, all of them."""
        services = (each for each in self.load_those_in_use() if isinstance(each, _HasSources))
        found = [source for service in services for source in service.sources(caller)]
        return sorted(found, key=lambda source: (source.entry.address, source.kind))

    async def sources_with_drops(self, caller: Caller) -> "list[tuple[Source, list[DiscardCount]]]":
        """`sources`, as of now, each with the counts of what it has discarded."""
        await self.core.catalog.refresh()
        sources = self.sources(caller)
        counts: defaultdict[DocumentKey, list[DiscardCount]] = defaultdict(list)
        for count in await self.core.store.discard_counts() if sources else ():
            counts[count.source].append(count)
        return [(source, counts[source.entry.key]) for source in sources]

    def _load_api(self, row: _Row) -> Service:
        load: Callable[[object], Service] = import_module(f"keepq.services.{row.api}").service
        return load(getattr(self, row.attribute))
