"""Wires the parts together, starts them, and stops them in the order that loses nothing."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, NamedTuple

from keepq.base.clock import Clock
from keepq.base.errors import ServiceUnavailable, StartupError
from keepq.config import Config
from keepq.config.settings import ServerSettings
from keepq.console import Console
from keepq.declarations.reload import Reloader
from keepq.http.listener import (
    check_reach,
    listen,
    listen_for_handlers,
    load_certificate,
    local_url_of,
    url_of,
)
from keepq.http.server import HttpServer
from keepq.http.service import Registration, Service
from keepq.http.settings import HttpSettings
from keepq.resources.core import Core
from keepq.services.registry import TABLE, Services
from keepq.store.protocol import Store
from keepq.store.sqlite import SqliteStore

logger = logging.getLogger(__name__)


class Running(NamedTuple):
    url: str
    core: Core
    services: Services
    reloader: Reloader


@asynccontextmanager
async def running(
    config: Config,
    read_settings: Callable[[], Config],
    clock: Clock,
    shared: socket.socket | None = None,
    *,
    replaces_worker: bool = False,
) -> AsyncIterator[Running]:
    """Serve for the length of the block. A reload calls `read_settings`. Raises StartupError."""
    settings = config.server
    tls = None
    if settings.tls_cert and settings.tls_key:
        tls = load_certificate(settings.tls_cert, settings.tls_key)
    async with AsyncExitStack() as stack:
        # The port comes first, so that a start that fails there leaves no data directory.
        listener = stack.enter_context(shared or listen(config))
        url = url_of(listener, secure=tls is not None)

        core = await _open_core(config, clock, stack)
        services = Services(core)
        sqs, functions = services.sqs, services.lambda_
        stack.push_async_callback(sqs.stop)
        try:
            await _unlock(core, settings)
            if not core.keys.required:
                check_reach(listener.getsockname()[0], settings)
            pid = os.getpid() if shared is None else os.getppid()
            name = f"{url} (process {pid} on {socket.gethostname()})"
            reloader = Reloader(config, read_settings, services, name)
            await reloader.apply_at_start(replaces_worker=replaces_worker)
            await sqs.start()
            await functions.prepare()
            services.load_those_in_use()
        except ServiceUnavailable as error:
            raise StartupError(f"the store failed during the start. {error.message}") from None
        core.tasks.start("Recording the history", core.history.run)
        stack.push_async_callback(core.history.save_all)

        http_server = _http_server(config, services, reloader)
        handlers_listener = stack.enter_context(listen_for_handlers()) if tls else listener
        reloader.start(http_server.use_certificate)
        stack.push_async_callback(reloader.stop)
        stack.push_async_callback(http_server.stop)
        await http_server.start(listener, tls)
        if tls:
            await http_server.start(handlers_listener, for_handlers=True)

        # The HTTP server waits for requests under way, so waiting polls are answered first.
        stack.callback(sqs.end_polls)

        # An ephemeral server leaves no file, not even a __pycache__ beside a handler.
        functions.start(local_url_of(handlers_listener), write_bytecode=not settings.ephemeral)
        # These stop first, since a handler that is finishing may still call the server.
        stack.push_async_callback(functions.stop)
        yield Running(url, core, services, reloader)


async def _open_core(config: Config, clock: Clock, stack: AsyncExitStack) -> Core:
    settings, limits = config.server, config.limits
    store: Store
    leases = node_stats = None
    if settings.database is None:
        store = SqliteStore(None if settings.ephemeral else settings.data, clock, limits=limits)
    else:
        from keepq.store.postgres.nodes import PostgresLeases, PostgresNodeStats
        from keepq.store.postgres.store import PostgresStore

        store = await PostgresStore.open(settings.database, clock, limits=limits)
        leases, node_stats = PostgresLeases(store.database), PostgresNodeStats(store.database)
    stack.push_async_callback(store.close)
    core = Core(
        store,
        clock,
        limits,
        account=settings.account_id,
        region=settings.region,
        admin_key=config.admin_key,
        no_auth=settings.no_auth,
        leases=leases,
        node_stats=node_stats,
        misbehaviour=config.misbehaviour,
    )
    stack.push_async_callback(core.tasks.stop)
    if config.misbehaviour is not None:
        logger.warning("Standard queues misbehave on purpose: %s", config.misbehaviour)
    return core


async def _unlock(core: Core, settings: ServerSettings) -> None:
    in_directory = not settings.ephemeral and settings.database is None
    await core.master_key.unlock(
        file=settings.master_key_file, data=settings.data if in_directory else None
    )
    await core.keys.start()


def _http_server(config: Config, services: Services, reloader: Reloader) -> HttpServer:
    settings, core = config.server, services.core

    def load_admin_api() -> Service:
        from keepq import admin_api

        return admin_api.service(services, reloader, shares_port=settings.workers > 1)

    http_settings = HttpSettings(
        account_id=settings.account_id,
        region=settings.region,
        public_url=settings.public_url and settings.public_url.rstrip("/"),
        mode="keys" if core.keys.required else "open" if settings.no_auth else "local",
        trusted_proxies=settings.trusted_proxy,
        allowed_hosts=settings.allow_host,
        allow_code_upload=settings.allow_code_upload,
        metrics_token=config.metrics_token,
    )
    aws = [
        Registration(
            row.signing_name,
            partial(services.load_api, name),
            row.target_prefix,
            row.query_version,
            row.path_pattern,
        )
        for name, row in TABLE.items()
    ]
    return HttpServer(
        http_settings,
        [*aws, Registration("keepq", load_admin_api, path_pattern="/_keepq/")],
        keys=core.keys,
        store=core.store,
        console=Console(services, http_settings),
        requests=core.requests,
    )


def run_on_new_loop(main: Coroutine[Any, Any, None]) -> None:
    try:
        from uvloop import new_event_loop
    except ImportError:
        asyncio.run(main)
    else:
        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            runner.run(main)
