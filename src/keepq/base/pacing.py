"""Lets requests through between the steps of long work."""

import asyncio
import math
import time

_TICK_S = 0.1

_BREATHER_S = 0.002
_TIME_SLICE_S = 0.005


async def breathe() -> None:
    """A request takes several turns of the loop, and should wait for one step, not one a turn."""
    # uvloop starts a timer from the beginning of the turn, so after a step it would be due at once.
    await asyncio.sleep(0)
    await asyncio.sleep(_BREATHER_S)


class TimeSlice:
    """For a loop whose steps vary too much in cost to be counted."""

    def __init__(self) -> None:
        self._ends_at_s = time.monotonic() + _TIME_SLICE_S

    def is_over(self) -> bool:
        return time.monotonic() > self._ends_at_s

    async def pause(self) -> None:
        await breathe()
        self._ends_at_s = time.monotonic() + _TIME_SLICE_S


def on_next_tick(time_s: float) -> float:
    """For a deadline that may be late. Waking costs more than what most timers then do."""
    return math.ceil(time_s / _TICK_S) * _TICK_S
