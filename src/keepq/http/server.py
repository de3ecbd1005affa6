"""Starts and stops the HTTP server."""

import asyncio
import socket
from collections.abc import Sequence
from functools import partial
from itertools import islice
from ssl import SSLContext

from keepq.auth.keys import AccessKeys
from keepq.http.acceptor import Acceptor
from keepq.http.app import App
from keepq.http.asgi import AsgiApp
from keepq.http.authenticator import Authenticator
from keepq.http.budgeted_connection import BudgetedConnection
from keepq.http.budgets import Budgets
from keepq.http.connection import Connection, Shared
from keepq.http.dispatch import Dispatcher
from keepq.http.service import Registration
from keepq.http.settings import HttpSettings
from keepq.store.protocol import Store
from keepq.telemetry.counters import Requests

_IDLE_CLOSED_AT_ONCE = 32


class HttpServer:
    def __init__(
        self,
        settings: HttpSettings,
        services: Sequence[Registration],
        *,
        keys: AccessKeys,
        store: Store,
        requests: Requests | None = None,
        console: AsgiApp | None = None,
    ) -> None:
        self._settings = settings
        self._dispatcher = Dispatcher(
            settings, Authenticator(settings, keys), services, requests or Requests()
        )
        self._budgets = Budgets(settings)
        self._listeners: list[Acceptor] = []
        self._app = App(self._dispatcher, store, console)
        self._shared = Shared(settings, self._dispatcher, self._app.serve)

    async def start(
        self, sock: socket.socket, tls: SSLContext | None = None, *, for_handlers: bool = False
    ) -> None:
        """Serve on a bound socket, which `stop` will close. Returns once it is accepting."""
        listener = Acceptor(
            sock,
            partial(self._connection, for_handlers),
            connections=self._shared.connections,
            make_room=self._close_some_idle,
            tls=tls,
            handshake_timeout_s=self._settings.head_timeout_s,
        )
        self._listeners.append(listener)

    def use(
        self,
        settings: HttpSettings,
        services: Sequence[Registration],
        *,
        keys: AccessKeys,
        store: Store,
        requests: Requests,
        console: AsgiApp | None,
    ) -> None:
        """Answer from these instead, also on the connections that are open."""
        self._dispatcher.use(Authenticator(settings, keys), services, requests)
        self._app.use(store, console)

    def use_certificate(self, tls: SSLContext) -> None:
        """For new connections."""
        for listener in self._listeners:
            if listener.tls is not None:
                listener.tls = tls

    async def stop(self) -> None:
        """Stop accepting, close idle connections, and give requests a bounded time to finish."""
        for listener in self._listeners:
            listener.close()
        for listener in self._listeners:
            await listener.wait_closed()
        for connection in self._connections():
            connection.shutdown()
        await self._settled(self._settings.stop_timeout_s)
        for connection in self._connections():
            connection.transport.abort()
        for task in self._shared.tasks:
            task.cancel()
        await self._settled(self._settings.stop_timeout_s)
        self._budgets.close()

    def _connection(self, for_handlers: bool) -> Connection:
        return BudgetedConnection(self._shared, self._budgets, for_handlers)

    def _close_some_idle(self) -> None:
        idle = (each for each in self._connections() if each.is_idle)
        for connection in islice(idle, _IDLE_CLOSED_AT_ONCE):
            connection.shutdown()

    def _connections(self) -> list[Connection]:
        return list(self._shared.connections)

    async def _settled(self, timeout_s: float) -> None:
        pending = [*self._shared.tasks, *(each.disconnected for each in self._connections())]
        if pending:
            await asyncio.wait(pending, timeout=timeout_s)
