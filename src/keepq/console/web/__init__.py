"""The web console. Starlette and Jinja are imported by its first request, for a quick start."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

from uvicorn._types import ASGIReceiveCallable, ASGISendCallable, HTTPScope

from keepq.access.keys import AccessKeys
from keepq.api.app import Pages
from keepq.api.settings import FrontSettings
from keepq.console.activity import Activity
from keepq.functions.service import Functions
from keepq.model.clock import Clock
from keepq.queues.broker import Broker
from keepq.routing.service import Routing


@dataclass(frozen=True, kw_only=True)
class Parts:
    """What the pages show and act on."""

    settings: FrontSettings
    keys: AccessKeys
    broker: Broker
    functions: Functions
    routing: Routing
    clock: Clock
    activity: Activity


class Console:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._pages: Pages | None = None

    async def __call__(
        self, scope: HTTPScope, receive: ASGIReceiveCallable, send: ASGISendCallable
    ) -> None:
        if self._pages is None:
            # In a thread, so that queues are served meanwhile.
            module = await asyncio.to_thread(import_module, "keepq.console.web.app")
            build: Callable[[Parts], Pages] = module.build
            self._pages = self._pages or build(self._parts)
        await self._pages(scope, receive, send)
