"""Accepts connections while there are file descriptors to spare.

The event loops' own servers take the last one, which the store and handler processes may need. Then
asyncio logs thousands of errors a second, and uvloop hangs up on everyone who waits.
"""

import asyncio
import logging
import math
import socket
import sys
from collections.abc import Callable, Sized
from contextlib import suppress
from ssl import SSLContext

from keepq.base.clock import Clock
from keepq.base.log_throttle import LogThrottle

_BACKLOG = 4096
_ACCEPTS_PER_ITERATION = 128
_SPARE_FILES_MAX = 1024
_RETRY_S = 0.1

logger = logging.getLogger(__name__)


def connections_allowed() -> float:
    """A quarter of the process's descriptors, up to 1,024, is left for all else."""
    if sys.platform == "win32":
        return math.inf
    import resource

    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files == resource.RLIM_INFINITY:
        return math.inf
    return files - min(files // 4, _SPARE_FILES_MAX)


class Acceptor:
    """Those who cannot be let in yet wait in the kernel's queue."""

    def __init__(
        self,
        sock: socket.socket,
        new_connection: Callable[[], asyncio.Protocol],
        *,
        connections: Sized,
        make_room: Callable[[], None],
        tls: SSLContext | None,
        handshake_timeout_s: float,
    ) -> None:
        self._socket = sock
        self._new_connection = new_connection
        self._connections = connections
        self._make_room = make_room
        self.tls = tls
        self._handshake_timeout_s = handshake_timeout_s if tls else None
        self._allowed = connections_allowed()
        self._opening: set[asyncio.Task[None]] = set()
        self._log_throttle = LogThrottle(Clock())
        self._loop = asyncio.get_running_loop()
        sock.setblocking(False)
        sock.listen(_BACKLOG)
        self._accepting = self._loop.create_task(self._accept_for_ever())

    def close(self) -> None:
        self._accepting.cancel()
        if self._socket.fileno() >= 0:
            with suppress(NotImplementedError):  # Windows has no readers.
                self._loop.remove_reader(self._socket)
            self._socket.close()
        for task in self._opening:
            task.cancel()

    async def wait_closed(self) -> None:
        await asyncio.wait([self._accepting, *self._opening])

    def _is_full(self) -> bool:
        return len(self._connections) + len(self._opening) >= self._allowed

    async def _accept_for_ever(self) -> None:
        while True:
            try:
                await self._accept_some()
            except (BlockingIOError, ConnectionError):
                pass
            except OSError as error:
                await self._hold_off(str(error.strerror))
            # A connection that is just opening counts twice for a moment.
            while self._opening and self._is_full() and not self.tls:
                await asyncio.wait(self._opening)
            while self._is_full():
                await self._hold_off(f"{self._allowed} connections are open")
            await asyncio.sleep(0)

    async def _accept_some(self) -> None:
        self._start((await self._loop.sock_accept(self._socket))[0])
        for _ in range(_ACCEPTS_PER_ITERATION):
            if self._is_full():
                return
            self._start(self._socket.accept()[0])

    async def _hold_off(self, reason: str) -> None:
        if self._log_throttle.take("connections wait"):
            logger.warning("New connections wait: %s. Raise the limit on open files.", reason)
        self._make_room()
        await asyncio.sleep(_RETRY_S)

    def _start(self, client: socket.socket) -> None:
        task = self._loop.create_task(self._open(client))
        self._opening.add(task)
        task.add_done_callback(self._opening.discard)

    async def _open(self, client: socket.socket) -> None:
        try:
            await self._loop.connect_accepted_socket(
                self._new_connection,
                client,
                ssl=self.tls,
                ssl_handshake_timeout=self._handshake_timeout_s,
            )
        except OSError:  # The client left, or failed the handshake.
            client.close()
