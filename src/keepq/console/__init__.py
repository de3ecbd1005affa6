"""What people see of a server: its pages, its metrics, and the API that commands use."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

from uvicorn._types import ASGIReceiveCallable, ASGISendCallable, HTTPScope

from keepq.auth.keys import AccessKeys
from keepq.base.clock import Clock
from keepq.http.app import Pages
from keepq.http.settings import HttpSettings
from keepq.services.lambda_.service import Functions
from keepq.services.registry import Services
from keepq.services.sqs.service import Sqs
from keepq.telemetry.history import History
from keepq.telemetry.output import Output


@dataclass(frozen=True, kw_only=True)
class Parts:
    """What the pages show and act on."""

    settings: HttpSettings
    keys: AccessKeys
    sqs: Sqs
    functions: Functions
    services: Services
    clock: Clock
    history: History
    output: Output


class Console:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._pages: Pages | None = None

    async def __call__(
        self, scope: HTTPScope, receive: ASGIReceiveCallable, send: ASGISendCallable
    ) -> None:
        if self._pages is None:
            # In a thread, so that queues are served meanwhile.
            module = await asyncio.to_thread(import_module, "keepq.console.app")
            build: Callable[[Parts], Pages] = module.build
            self._pages = self._pages or build(self._parts)
        await self._pages(scope, receive, send)
