"""Under `keepq dev`, a socket on which a handler process says that a debugger has paused it.

Its other end is in programs/python_debugging.py or programs/node_debugging.cjs. Each message from
there is a line of JSON, and the only one that is answered asks for a line from the terminal.
"""

import asyncio
import json
import re
import socket
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, closing, suppress
from typing import Protocol

from keepq.services.lambda_.runtime.launch import Launch

_MESSAGE_BYTES_MAX = 1024 * 1024
_NODE_WAITS = re.compile(r"--inspect[-_](brk|wait)\b")


class Developer(Protocol):
    """The person at the terminal."""

    def tell_paused(self, function: str, why: str) -> None: ...

    def lend_terminal(self, function: str, request_id: str) -> AbstractAsyncContextManager[None]:
        """To one process at a time."""

    def write(self, text: str) -> None: ...

    async def read_line(self) -> str: ...


class DebuggerLink:
    """`on_change` is called when `is_paused` may have changed."""

    def __init__(self, function: str, developer: Developer, on_change: Callable[[], None]) -> None:
        self.is_paused = False
        self.request_id = ""
        self._function = function
        self._developer = developer
        self._on_change = on_change
        self._ours, self._theirs = socket.socketpair()
        self._following = asyncio.create_task(self._follow())

    def added_to(self, launch: Launch) -> Launch:
        # Node then waits before it runs anything that could say so.
        if _NODE_WAITS.search(launch.environment.get("NODE_OPTIONS", "")):
            self._pause("waits for a debugger to attach")
        descriptor = self._theirs.fileno()
        environment = launch.environment | {"KEEPQ_DEBUGGER_FD": str(descriptor)}
        return launch._replace(environment=environment, inherited=(*launch.inherited, descriptor))

    def close(self) -> None:
        self.is_paused = False
        self._theirs.close()
        self._following.cancel()
        self._following.add_done_callback(lambda _: self._ours.close())

    def _pause(self, why: str) -> None:
        self.is_paused = True
        self._developer.tell_paused(self._function, why)

    async def _follow(self) -> None:
        developer = self._developer
        reader, writer = await asyncio.open_connection(sock=self._ours, limit=_MESSAGE_BYTES_MAX)
        with closing(writer), suppress(ValueError, OSError):
            async with AsyncExitStack() as terminal:
                async for line in reader:
                    match json.loads(line):
                        case ["pause", str(why)]:
                            self._pause(why)
                        case ["take-terminal"]:
                            self.is_paused = True
                            self._on_change()
                            lent = developer.lend_terminal(self._function, self.request_id)
                            await terminal.enter_async_context(lent)
                        case ["write", str(text)]:
                            developer.write(text)
                        case ["read"]:
                            writer.write((await developer.read_line()).encode())
                        case ["resume"]:
                            self.is_paused = False
                            await terminal.aclose()
                    self._on_change()
        self.is_paused = False
        self._on_change()
