"""The checks on subscriptions and rules' targets. Each finding goes by the route's queue."""

from collections.abc import Iterator

from keepq.admin_api.checks.rules import Finding
from keepq.base.address import Address, Caller, parse_arn
from keepq.base.pacing import breathe
from keepq.services.fanout.admissions import admitting_queue
from keepq.services.fanout.routes import Refusal, Route, Source
from keepq.services.routing import Routing
from keepq.services.sqs.directory import Directory

_ROUTES_WITHOUT_PAUSE = 100


async def route_findings(directory: Directory, routing: Routing, caller: Caller) -> list[Finding]:
    found: list[Finding] = []
    for source in routing.sources(caller):
        for route in source.routes:
            if route.enabled:
                found += _broken(directory, source, route)
        if len(source.routes) > _ROUTES_WITHOUT_PAUSE:
            await breathe()
    return found


def _broken(directory: Directory, source: Source, route: Route) -> Iterator[Finding]:
    sender = _describe(source, route)
    for arn, what in ((route.queue_arn, "copies"), (route.dead_letter_arn, "dead letters")):
        if arn is None or not isinstance(found := admitting_queue(directory, route, arn), Refusal):
            continue
        queue = _address(directory, source, arn)
        if found.code == "NO_RESOURCE":
            yield Finding(
                "route-to-missing-queue",
                queue,
                f"It does not exist, but the {sender} sends {what} to it.",
                f"Create {queue.name}, or remove the route.",
            )
        else:
            yield Finding(
                "route-not-admitted",
                queue,
                f"Its policy does not admit the {what} of the {sender}.",
                f"Allow sqs:SendMessage to the service {route.principal} where aws:SourceArn"
                f" is {route.source_arn}.",
            )


def _describe(source: Source, route: Route) -> str:
    if source.kind == "topic":
        return f"topic {source.entry.address.name}"
    return f"rule {route.name.partition('/')[0]} of the bus {source.entry.address.name}"


def _address(directory: Directory, source: Source, queue_arn: str) -> Address:
    address = parse_arn(queue_arn, "sqs") or source.entry.address._replace(name=queue_arn)
    queue = directory.get(address)
    return queue.address if queue and address.account == source.entry.address.account else address
