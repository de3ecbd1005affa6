"""Waiting for what a server does in the background."""

import asyncio
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager
from weakref import WeakSet

PATIENCE_S = 30
_CHECK_INTERVAL_S = 0.01

_servers_by_url = {}
_poll_tasks = WeakSet()


def eventually(condition, step=lambda: None):
    """Return the condition's first true result. `step` runs after each false one."""
    deadline_s = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "It never happened."
        step()
        time.sleep(_CHECK_INTERVAL_S)
    return result


async def until(condition):
    """`eventually`, for what runs on the test's own event loop."""
    deadline_s = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "It never happened."
        await asyncio.sleep(_CHECK_INTERVAL_S)
    return result


def settle(server):
    """Return once the server has done all that it can without a request, a reply or more time.

    Call it before asserting that something did not happen. Unlike `server.wait_until_idle`, it
    does not wait for running invocations, which the test may be holding.
    """
    server.advance(0)


@contextmanager
def findable(server):
    """Lets `LongPoll` find the server from any of its clients."""
    url = server.url
    _servers_by_url[url] = server
    yield server
    _servers_by_url.pop(url, None)


class LongPoll(Future):
    """A receive in a thread. Once this is made, the server has found nothing for it, and waits."""

    def __init__(self, sqs, receive):
        super().__init__()
        self._server = _servers_by_url[sqs.meta.endpoint_url]
        self._clock = self._server._clock
        before = self._clock.waiting_tasks() | set(_poll_tasks)
        threading.Thread(target=self._run, args=[receive], daemon=True).start()
        [self._task] = eventually(lambda: self._new_polls(before))
        _poll_tasks.add(self._task)

    def is_waiting(self):
        settle(self._server)
        eventually(lambda: self._clock.is_idle(self._task))
        return not self._task.done()

    def _new_polls(self, before):
        assert not self.done(), self.result()
        # A request's task is the only kind that has no name of its own.
        new = self._clock.waiting_tasks() - before
        return [task for task in new if task.get_name().startswith("Task-")]

    def _run(self, receive):
        try:
            self.set_result(receive())
        except Exception as error:
            self.set_exception(error)
