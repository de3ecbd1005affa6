"""Which queues take dead letters, and from where. A redrive policy is only one of the ways."""

import heapq
from contextlib import suppress
from typing import NamedTuple

from msgspec import structs

from keepq.base.address import parse_arn
from keepq.base.errors import AwsError
from keepq.console.page_requests import PageRequest
from keepq.services.fanout.declarations import target_name
from keepq.services.fanout.destinations import DEAD_LETTERS
from keepq.services.fanout.routes import Refusal, Route, Source
from keepq.services.sqs.directory import QueueEntry
from keepq.services.sqs.overview import QueueSummary
from keepq.services.sqs.repair.criteria import Inspected
from keepq.services.sqs.repair.reports import FailureReport

_QUEUES_LOOKED_INTO_MAX = 25
_REASON_ATTRIBUTES = ("ERROR_MESSAGE", "ErrorMessage")

_RoutesByQueueId = dict[int, list[tuple[Source, Route]]]


class Alarm(NamedTuple):
    summary: QueueSummary
    origins: list[str]
    failures: FailureReport | None
    """Of its oldest messages. None if the caller may not read them."""
    undelivered: str
    """Why a producer put a copy there."""


def holds_dead_letters(summary: QueueSummary) -> bool:
    return summary.is_dead_letter and summary.counts.total > 0


class DeadLetters:
    """For one page."""

    def __init__(self, request: PageRequest) -> None:
        self._request = request
        self._found_routes: _RoutesByQueueId | None = None
        self._former_sources: dict[int, str] = {}

    async def summaries(self) -> list[QueueSummary]:
        """Of all the queues that the visitor may see."""
        request = self._request
        found = await request.sqs.overview.seen_by(
            request.caller, request.core.history.queues.count
        )
        routes = await self._routes()
        await self._find_former_sources([each for each in found if each.queue.id not in routes])
        others = {*routes, *self._former_sources}
        return [
            structs.replace(each, is_dead_letter=True) if each.queue.id in others else each
            for each in found
        ]

    async def alarm(self, summary: QueueSummary) -> Alarm:
        """It reads one slice of the queue, since the page is asked for again and again."""
        request, queue = self._request, summary.queue
        origins = [each.name for each in summary.dead_letter_sources]
        routes = (await self._routes()).get(queue.id, [])
        origins += sorted({f"the {each.kind} {each.entry.address.name}" for each, _ in routes})
        if queue.id in self._former_sources:
            origins.append(self._former_sources[queue.id])
        failures = None
        with suppress(AwsError):
            failures = await request.sqs.failures.grouped(
                request.caller, queue.address, scanned_max=1
            )
        return Alarm(summary, origins, failures, await self.why_undelivered(queue))

    async def why_undelivered(self, queue: QueueEntry) -> str:
        """Of its oldest message. Empty unless that is a copy that a producer put there."""
        routes = [route for _, route in (await self._routes()).get(queue.id, [])]
        if not routes:
            return ""
        oldest = await self._oldest(queue)
        if oldest and oldest.stored.dead_letter_source_arn:
            return ""
        attributes = oldest.content.attributes if oldest and oldest.content else {}
        for name in _REASON_ATTRIBUTES:
            if name in attributes:
                return attributes[name].string_value or ""
        # A topic's dead letter carries no reason, as on AWS.
        for route in routes:
            answer = self._request.services.fanout.targets.find(route, route.target_arn)
            if isinstance(answer, Refusal):
                return f"For {target_name(route.target_arn)}: {answer.message}"
        return "Its target did not take it at the time."

    async def _routes(self) -> _RoutesByQueueId:
        if self._found_routes is None:
            request, self._found_routes = self._request, {}
            for source in await request.services.sources_with_schedules(request.caller):
                for route in source.routes:
                    is_own = source.kind == "function" and route.name in (DEAD_LETTERS, "OnFailure")
                    arn = route.target_arn if is_own else route.dead_letter_arn
                    if queue := request.sqs.directory.get_by_arn(arn):
                        self._found_routes.setdefault(queue.id, []).append((source, route))
        return self._found_routes

    async def _find_former_sources(self, summaries: list[QueueSummary]) -> None:
        """Only a message still tells of these. Dead letters lie long, so the oldest are read."""
        unexplained = (each for each in summaries if each.counts.total and not each.is_dead_letter)
        for summary in heapq.nlargest(
            _QUEUES_LOOKED_INTO_MAX, unexplained, key=lambda each: each.counts.oldest_age_ms or 0
        ):
            oldest = await self._oldest(summary.queue)
            arn = oldest.stored.dead_letter_source_arn if oldest else None
            if arn and (source := parse_arn(arn, "sqs")):
                exists = self._request.sqs.directory.get_by_arn(arn)
                fate = "no longer uses it" if exists else "is deleted"
                self._former_sources[summary.queue.id] = f"{source.name}, which {fate}"

    async def _oldest(self, queue: QueueEntry) -> Inspected | None:
        request = self._request
        with suppress(AwsError):
            found, _ = await request.sqs.inspection.browse(
                request.caller, queue.address, after=0, limit=1
            )
            return found[0] if found else None
        return None
