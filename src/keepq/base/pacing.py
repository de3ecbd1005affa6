"""Lets requests through between the steps of long work."""

import asyncio
import math

_TICK_S = 0.1

_BREATHER_S = 0.002


async def breathe() -> None:
    """A request takes several turns of the loop, and should wait for one step, not one a turn."""
    # uvloop starts a timer from the beginning of the turn, so after a step it would be due at once.
    await asyncio.sleep(0)
    await asyncio.sleep(_BREATHER_S)


def on_next_tick(time_s: float) -> float:
    """For a deadline that may be late. Waking costs more than what most timers then do."""
    return math.ceil(time_s / _TICK_S) * _TICK_S
