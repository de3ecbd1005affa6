"""The routes behind `queues`, `check`, `reload` and `exec`."""

from keepq.admin_api.checks import survey
from keepq.base.errors import AccessDenied, InvalidParameterValue, StartupError
from keepq.declarations.reload import Reloader
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.services.registry import Services
from keepq.services.sqs.overview import QueueSummary
from keepq.wire.shapes import Shape


class ListAll(Shape):
    pass


class Queue(Shape):
    name: str
    account: str
    region: str
    queue_arn: str
    fifo: bool
    ready: int
    in_flight: int
    delayed: int
    oldest_age_seconds: int | None
    dead_letter_source_arns: list[str]


class QueueList(Shape):
    queues: list[Queue]


class Finding(Shape):
    rule: str
    queue: str
    queue_arn: str
    cause: str
    fix: str


class FindingList(Shape):
    findings: list[Finding]


class Identity(Shape):
    account: str
    region: str


class Reload(Shape):
    dry_run: bool = False
    force: bool = False


class Reloaded(Shape):
    changes: list[str]
    notes: list[str]


def routes(services: Services, reloader: Reloader) -> list[Route]:
    core, sqs = services.core, services.sqs

    async def identity(call: Call, request: ListAll) -> Identity:
        return Identity(call.caller.account, core.region)

    async def list_queues(call: Call, request: ListAll) -> QueueList:
        return QueueList([_queue(each) for each in await sqs.overview.seen_by(call.caller)])

    async def list_findings(call: Call, request: ListAll) -> FindingList:
        found = await survey(services, call.caller)
        findings = [
            Finding(rule, queue.name, arn or queue.arn("sqs"), cause, fix)
            for rule, queue, cause, fix, arn in found
        ]
        if core.authorizer.administers(call.caller):
            findings += map(_file_differs, await reloader.servers_with_another_file())
        return FindingList(findings)

    async def reload(call: Call, request: Reload) -> Reloaded:
        if not core.authorizer.administers(call.caller):
            raise AccessDenied("Only an admin key may reload the server.")
        try:
            return Reloaded(*await reloader.reload(dry_run=request.dry_run, force=request.force))
        except StartupError as error:
            raise InvalidParameterValue(f"{error} Nothing was changed.") from None

    return [
        Route("GET", "/_keepq/api/identity", identity),
        Route("GET", "/_keepq/api/queues", list_queues),
        Route("GET", "/_keepq/api/findings", list_findings),
        Route("POST", "/_keepq/api/reload", reload),
    ]


def _file_differs(server: str) -> Finding:
    cause = "This node's keepq.toml differs from the one that the cluster has applied."
    fix = "Give it that file and reload it. To go back to its own, reload it with --force."
    return Finding("file-differs", server, "", cause, fix)


def _queue(summary: QueueSummary) -> Queue:
    address, counts = summary.queue.address, summary.counts
    return Queue(
        name=address.name,
        account=address.account,
        region=address.region,
        queue_arn=address.arn("sqs"),
        fifo=summary.queue.value.settings.fifo,
        ready=counts.ready,
        in_flight=counts.in_flight,
        delayed=counts.delayed,
        oldest_age_seconds=None if counts.oldest_age_ms is None else counts.oldest_age_ms // 1000,
        dead_letter_source_arns=[each.arn("sqs") for each in summary.dead_letter_sources],
    )
