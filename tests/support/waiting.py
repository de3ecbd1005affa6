"""Waiting for what a server does in the background."""

import asyncio
import time

PATIENCE_S = 30
_LOOK_INTERVAL_S = 0.01


def eventually(condition, step=lambda: None):
    """Return the condition's first true result. `step` runs after each false one."""
    deadline_s = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "It never happened."
        step()
        time.sleep(_LOOK_INTERVAL_S)
    return result


async def until(condition):
    """`eventually`, for what runs on the test's own event loop."""
    deadline_s = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "It never happened."
        await asyncio.sleep(_LOOK_INTERVAL_S)
    return result


def settle(server):
    """Return once the server has done all that it can without a request, a reply or more time.

    Call it before asserting that something did not happen. Unlike `server.wait_until_idle`, it
    does not wait for running invocations, which the test may be holding.
    """
    server.advance(0)
