"""Lets requests through between the steps of long work."""

import asyncio

_BREATHER_S = 0.002


async def breathe() -> None:
    """A request takes several turns of the loop, and should wait for one step, not one a turn."""
    # uvloop starts a timer from the beginning of the turn, so after a step it would be due at once.
    await asyncio.sleep(0)
    await asyncio.sleep(_BREATHER_S)
