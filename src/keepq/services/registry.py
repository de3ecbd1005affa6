"""The table of services. Each is imported and built on first use, which keeps a start quick."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar, runtime_checkable

from keepq.base.address import Caller
from keepq.resources.core import Core
from keepq.store.records import DiscardCount, DocumentKey

if TYPE_CHECKING:
    from keepq.http.service import Service
    from keepq.services.cloudformation.stacks import Stacks
    from keepq.services.cloudwatch.service import CloudWatch
    from keepq.services.events.service import EventBridge
    from keepq.services.fanout.destinations import FunctionDestinations
    from keepq.services.fanout.routes import Source
    from keepq.services.fanout.service import Fanout
    from keepq.services.fanout.targets import Forwarder
    from keepq.services.iam.directory import Iam
    from keepq.services.kms.service import Kms
    from keepq.services.lambda_.service import Functions
    from keepq.services.logs.service import Logs
    from keepq.services.s3.service import S3
    from keepq.services.scheduler.service import Scheduler
    from keepq.services.sns.service import Sns
    from keepq.services.sqs.service import Sqs
    from keepq.services.timetable.service import Owners, Timetable

T = TypeVar("T")


class Row(NamedTuple):
    """What is known of a service before it is loaded. Modules are named within `keepq.services`."""

    signing_name: str
    api: str
    """The module whose function `service` is given what was built, and returns its actions."""
    kinds: tuple[str, ...] = ()
    """Of its documents."""
    plans: tuple[str, ...] = ()
    """The modules whose `plan` applies declarations. Each may refer to the kinds before it."""
    target_prefix: str | None = None
    query_version: str | None = None
    path_pattern: str | None = None
    counted_partitions: str | None = None
    """The prefix of the partitions whose sizes its plans need."""
    plans_read_store: bool = False
    """Their modules have a `read_store`, which does the I/O before any plan runs."""


TABLE: dict[str, Row] = {}
"""By the service's attribute of `Services`."""


def _service(row: Row) -> "Callable[[Callable[[Services], T]], cached_property[T]]":
    """Register the service that a method builds, from the services that it needs."""

    def register(build: "Callable[[Services], T]") -> "cached_property[T]":
        TABLE[build.__name__] = row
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
    @_service(
        Row(
            "sqs",
            "sqs.api",
            kinds=("queue",),
            plans=("sqs.declarations",),
            target_prefix="AmazonSQS",
            query_version="2012-11-05",
        )
    )
    def sqs(self) -> "Sqs":
        from keepq.services.sqs.service import Sqs

        sqs = Sqs(self.core)
        sqs.repairs.pass_on = lambda *copy: self.fanout.redrive(*copy)
        return sqs

    @_service(
        Row(
            "lambda",
            "lambda_.api",
            kinds=("function", "layer-version", "mapping", "mapping-declaration"),
            plans=(
                "lambda_.layer_declarations",
                "lambda_.declarations",
                "lambda_.mappings.declarations",
            ),
            # The date of an API version, with which no queue's URL begins.
            path_pattern="/20[0-9]{2}-[0-9]{2}-[0-9]{2}/",
        )
    )
    def lambda_(self) -> "Functions":
        from keepq.services.lambda_.service import Functions

        return Functions(self.core, self.sqs, lambda: self.destinations, lambda: self.s3.read)

    @_service(
        Row(
            "sns",
            "sns.service",
            kinds=("topic", "subscription"),
            plans=("sns.declarations",),
            query_version="2010-03-31",
        )
    )
    def sns(self) -> "Sns":
        from keepq.services.sns.service import Sns

        return Sns(self.core, self.fanout)

    @_service(
        Row(
            "events",
            "events.service",
            kinds=("bus", "rule"),
            plans=("events.declarations",),
            target_prefix="AWSEvents",
        )
    )
    def events(self) -> "EventBridge":
        from keepq.services.events.service import EventBridge

        return EventBridge(self.core, self.fanout, lambda: self.timetable)

    @_service(
        Row(
            "scheduler",
            "scheduler.api",
            kinds=("schedule-group", "schedule"),
            plans=("scheduler.declarations",),
            path_pattern="/schedules(/|$)|/schedule-groups(/|$)|/tags/arn[^/]*scheduler",
            plans_read_store=True,
        )
    )
    def scheduler(self) -> "Scheduler":
        from keepq.services.scheduler.service import Scheduler

        return Scheduler(self.core, self.fanout, self.timetable)

    @_service(
        Row(
            "iam",
            "iam.api",
            kinds=("role", "role-policy", "role-attachment", "managed-policy"),
            plans=("iam.declarations",),
            query_version="2010-05-08",
        )
    )
    def iam(self) -> "Iam":
        from keepq.services.iam.directory import Iam

        return Iam(self.core)

    @_service(
        Row(
            "monitoring",
            "cloudwatch.service",
            kinds=("alarm",),
            plans=("cloudwatch.declarations",),
            target_prefix="GraniteServiceVersion20100801",
            query_version="2010-08-01",
            path_pattern="/service/GraniteServiceVersion20100801/",
        )
    )
    def cloudwatch(self) -> "CloudWatch":
        from keepq.services.cloudwatch.service import CloudWatch

        return CloudWatch(self.core, self.sqs, self.fanout)

    @_service(Row("sts", "iam.sts", query_version="2011-06-15"))
    def sts(self) -> "Iam":
        return self.iam

    @_service(
        Row(
            "logs",
            "logs.api",
            kinds=("log-group",),
            plans=("logs.declarations",),
            target_prefix="Logs_20140328",
        )
    )
    def logs(self) -> "Logs":
        from keepq.services.logs.service import Logs

        return Logs(self.core, self.lambda_)

    @_service(
        Row(
            "s3",
            "s3.api",
            kinds=("bucket", "deleted-bucket"),
            plans=("s3.declarations",),
            counted_partitions="s3/objects/",
        )
    )
    def s3(self) -> "S3":
        from keepq.services.s3.service import S3

        return S3(self.core, self.fanout)

    def has_bucket(self, name: str) -> bool:
        return self.core.catalog.holds_any("bucket") and self.s3.buckets.named(name) is not None

    @_service(
        Row(
            "kms",
            "kms.service",
            kinds=("kms-key", "kms-alias"),
            plans=("kms.declarations",),
            target_prefix="TrentService",
        )
    )
    def kms(self) -> "Kms":
        from keepq.services.kms.service import Kms

        return Kms(self.core)

    @_service(
        Row(
            "cloudformation",
            "cloudformation.api",
            kinds=("stack",),
            plans=("cloudformation.amendments",),  # After the plans of all that they amend.
            query_version="2010-05-15",
        )
    )
    def cloudformation(self) -> "Stacks":
        from keepq.services.cloudformation.stacks import Stacks

        return Stacks(self)

    @_service(Row("ssm", "cloudformation.ssm", target_prefix="AmazonSSM"))
    def ssm(self) -> None:
        """It keeps nothing."""

    @_service(
        Row("ecr", "cloudformation.ecr", target_prefix="AmazonEC2ContainerRegistry_V20150921")
    )
    def ecr(self) -> None:
        """It keeps nothing."""

    @cached_property
    def fanout(self) -> "Fanout":
        from keepq.services.fanout.service import Fanout

        def forwarder(kind: str) -> "Forwarder":
            return self.sns.publisher if kind == "topic" else self.events.publisher

        return Fanout(self.core, self.sqs, self.lambda_, forwarder)

    @cached_property
    def destinations(self) -> "FunctionDestinations":
        from keepq.services.fanout.destinations import FunctionDestinations

        return FunctionDestinations(self.core, self.fanout)

    @cached_property
    def timetable(self) -> "Timetable":
        from keepq.services.timetable.service import Timetable

        def owners(kind: str) -> "Owners":
            return self.events.scheduled_rules if kind == "rule" else self.scheduler

        return Timetable(self.core, self.fanout, owners)

    def load_api(self, name: str) -> "Service":
        load: Callable[[object], Service] = load_module(TABLE[name].api).service
        return load(getattr(self, name))

    def load_those_in_use(self) -> list[object]:
        """Those that have documents. At a start, their jobs resume and damage shows at once."""
        holds_any = self.core.catalog.holds_any
        return [
            getattr(self, name) for name, row in TABLE.items() if any(map(holds_any, row.kinds))
        ]

    def sources(self, caller: Caller | None) -> "list[Source]":
        """The producers whose routes the caller may list. With None, all of them."""
        services = (each for each in self.load_those_in_use() if isinstance(each, _HasSources))
        found = [source for service in services for source in service.sources(caller)]
        registry, action = self.lambda_.registry, "GetFunctionEventInvokeConfig"
        found += [
            self.destinations.source(function)
            for function in registry
            if function.value.has_event_settings
            and (caller is None or registry.permits(caller, function.address, action))
        ]
        return sorted(found, key=lambda source: (source.entry.address, source.kind))

    async def sources_with_schedules(self, caller: Caller) -> "list[Source]":
        """`sources`, and for each target some of the schedules that only the store knows."""
        has_schedules = self.core.catalog.holds_any("schedule-group")
        sampled = await self.scheduler.sampled_sources(caller) if has_schedules else []
        return self.sources(caller) + sorted(sampled, key=lambda source: source.entry.address)

    async def sources_with_drops(self, caller: Caller) -> "list[tuple[Source, list[DiscardCount]]]":
        """Those, as of now, each with the counts of what it has discarded."""
        await self.core.catalog.refresh()
        sources = await self.sources_with_schedules(caller)
        counts: defaultdict[DocumentKey, list[DiscardCount]] = defaultdict(list)
        for count in await self.core.store.discard_counts() if sources else ():
            counts[count.source].append(count)
        return [(source, counts[source.entry.key]) for source in sources]


def load_module(name: str) -> ModuleType:
    return import_module(f"keepq.services.{name}")
