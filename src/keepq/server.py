"""Wires the parts together, starts them, and stops them in the order that loses nothing."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from keepq.api.front import Front
from keepq.api.settings import FrontSettings
from keepq.config import Config
from keepq.console import api as console_api
from keepq.functions.service import Functions
from keepq.listener import listen, local_url_of, url_of
from keepq.model.clock import Clock
from keepq.queues.broker import Broker
from keepq.store.sqlite import SqliteStore


@asynccontextmanager
async def running(config: Config, clock: Clock) -> AsyncIterator[str]:
    """Serve for the length of the block, which is given the URL. Raises StartupError."""
    settings, limits = config.server, config.limits
    async with AsyncExitStack() as stack:
        # The port comes first, so that a start that fails there leaves no data directory.
        listener = stack.enter_context(listen(settings))
        url = url_of(listener)

        store = SqliteStore(None if settings.ephemeral else settings.data, clock)
        stack.push_async_callback(store.close)

        broker = Broker(store, clock, limits, account=settings.account_id, region=settings.region)
        await broker.start(config.queues)
        stack.push_async_callback(broker.stop)

        functions = Functions(store, broker, clock, limits)
        await functions.declare(
            config.functions, config.mappings, account=settings.account_id, region=settings.region
        )

        front_settings = FrontSettings(
            account_id=settings.account_id,
            region=settings.region,
            public_url=settings.public_url and settings.public_url.rstrip("/"),
            mode="open" if settings.no_auth else "local",
            allowed_hosts=settings.allow_host,
            allow_code_upload=settings.allow_code_upload,
        )
        front = Front(
            front_settings,
            broker=broker,
            functions=functions,
            store=store,
            limits=limits,
            own_routes=console_api.routes(broker),
        )
        await front.start(listener)
        stack.push_async_callback(front.stop)

        # The front waits for requests under way, so waiting polls are answered before it stops.
        stack.callback(broker.end_polls)

        # These stop first, since a handler that is finishing may still call the server.
        functions.start(local_url_of(listener))
        stack.push_async_callback(functions.stop)
        yield url


def run_on_new_loop(main: Coroutine[Any, Any, None]) -> None:
    try:
        from uvloop import new_event_loop
    except ImportError:
        asyncio.run(main)
    else:
        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            runner.run(main)
