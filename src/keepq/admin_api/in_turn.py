"""Runs a search or a repair over several places, and reports on it as on one."""

from collections import Counter
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing

from msgspec.structs import replace

from keepq.base.tasks import yield_to_requests
from keepq.services.sqs.repair.inspection import Place, SearchStep
from keepq.services.sqs.repair.repairs import Progress

_SEARCH_FIGURES = ("scanned", "total", "unreadable", "withheld")
_REPAIR_FIGURES = (*_SEARCH_FIGURES, "matched", "done")


async def search_in_turn(
    places: Sequence[Place],
    search: Callable[[Place, int | None], AsyncGenerator[SearchStep, None]],
    limit: int | None,
) -> AsyncGenerator[SearchStep, None]:
    """`search` is given how many matches are still wanted."""
    before = None
    for place in places:
        async with aclosing(search(place, limit)) as steps:
            async for step in steps:
                if limit is not None:
                    limit -= len(step.matches)
                if limit == 0 and place != places[-1]:
                    step = replace(step, next_after=0)
                if before is not None:
                    step = replace(step, **_sums(before, step, _SEARCH_FIGURES))
                yield step
        if limit == 0:
            return
        before = step
        await yield_to_requests()


async def repair_in_turn(
    places: Sequence[Place], repair: Callable[[Place], AsyncGenerator[Progress, None]]
) -> AsyncGenerator[Progress, None]:
    before: Progress | None = None
    for place in places:
        async with aclosing(repair(place)) as steps:
            async for step in steps:
                if before is not None:
                    step = replace(
                        step,
                        **_sums(before, step, _REPAIR_FIGURES),
                        skipped=dict(Counter(before.skipped) + Counter(step.skipped)),
                        unmatched_ids=before.unmatched_ids & step.unmatched_ids,
                    )
                yield replace(step, finished=step.finished and place == places[-1])
        before = step


def _sums(first: object, second: object, figures: Sequence[str]) -> dict[str, int]:
    return {name: getattr(first, name) + getattr(second, name) for name in figures}
