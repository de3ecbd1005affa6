"""The console's pages. Their code and libraries are loaded on the first visit."""

import asyncio
from importlib import import_module

from keepq.declarations.reload import Reloader
from keepq.http.asgi import AsgiApp, Event, Receive, Send
from keepq.http.settings import HttpSettings
from keepq.services.registry import Services


class Console:
    def __init__(self, services: Services, reloader: Reloader, settings: HttpSettings) -> None:
        self._services = services
        self._reloader = reloader
        self._settings = settings
        self._pages: AsgiApp | None = None

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        if self._pages is None:
            # In a thread, so that queues are served meanwhile.
            app = await asyncio.to_thread(import_module, "keepq.console.app")
            self._pages = self._pages or app.build(self._services, self._reloader, self._settings)
        await self._pages(scope, receive, send)
