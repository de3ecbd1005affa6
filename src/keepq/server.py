"""Wires the parts together, starts them, and stops them in the order that loses nothing."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from ssl import SSLContext
from typing import Any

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
from keepq.http.rest import Route
from keepq.http.s3_addresses import is_for_s3
from keepq.http.server import HttpServer
from keepq.http.service import Registration, Service
from keepq.http.settings import HttpSettings
from keepq.resources.core import Core
from keepq.services.registry import TABLE, Services
from keepq.store.protocol import Store
from keepq.store.sqlite import SqliteStore

_LAST_OUTPUT_S_MAX = 2

logger = logging.getLogger(__name__)


ExtraRoutes = Callable[["Running"], list[Route]]


class Running:
    """A reset replaces `core`, `services` and `reloader`."""

    core: Core
    services: Services
    reloader: Reloader

    def __init__(
        self,
        url: str,
        read_settings: Callable[[], Config],
        clock: Clock,
        extra_routes: ExtraRoutes | None,
        name: str,
    ) -> None:
        self.url = url
        self._read_settings = read_settings
        self._clock = clock
        self._extra_routes = extra_routes
        self._name = name
        self._state, self._work = AsyncExitStack(), AsyncExitStack()
        self._watchers: list[Callable[[], None]] = []
        self._resetting = asyncio.Lock()

    def watch(self, watcher: Callable[[], None]) -> None:
        """Call it now, and after each reset, before any function runs."""
        self._watchers.append(watcher)
        watcher()

    async def reset(self) -> None:
        """Start again on a new store in memory. Clients' connections stay open."""
        async with self._resetting:
            config = self.reloader.config
            if not config.server.ephemeral:
                raise RuntimeError("Only a server that keeps its data in memory can be reset.")
            self.services.lambda_.grace_s = 0
            await self._work.aclose()
            await self.reloader.stop()
            async with self._state.pop_all():  # It answers requests until its successor can.
                self._clock.shift_ms = 0
                await self._open(config)
                self._http.use(**self._served(config))
                self.reloader.start(self._http.use_certificate)
                self._start_work(config)
                for watcher in self._watchers:
                    watcher()

    async def _start(
        self,
        config: Config,
        listener: socket.socket,
        tls: SSLContext | None,
        stack: AsyncExitStack,
        replaces_worker: bool,
    ) -> None:
        await stack.enter_async_context(self._state)
        self._local_url = local_url_of(listener).replace("http:", "https:" if tls else "http:", 1)
        await self._open(config, listener.getsockname()[0], replaces_worker)
        self._http = http_server = HttpServer(**self._served(config))
        handlers_listener = stack.enter_context(listen_for_handlers()) if tls else listener
        self._handlers_url = local_url_of(handlers_listener)
        self.reloader.start(http_server.use_certificate)
        stack.push_async_callback(lambda: self.reloader.stop())
        stack.push_async_callback(http_server.stop)
        await http_server.start(listener, tls)
        if tls:
            await http_server.start(handlers_listener, for_handlers=True)
        await stack.enter_async_context(self._work)
        self._start_work(config)
        stack.push_async_callback(self._resetting.acquire)

    async def _open(
        self, config: Config, ip: str | None = None, replaces_worker: bool = False
    ) -> None:
        core = await _open_core(config, self._clock, self._state)
        services = Services(core)
        sqs, functions = services.sqs, services.lambda_
        self._state.push_async_callback(sqs.stop)
        try:
            await _unlock(core, config.server, self._state)
            if ip is not None and not core.keys.required:
                check_reach(ip, config.server)
            reloader = Reloader(config, self._read_settings, services, self._name, self._local_url)
            await reloader.apply_at_start(replaces_worker=replaces_worker)
            await sqs.start()
            await functions.prepare()
            services.load_those_in_use()
            # Another node may make the first alarm, say, and then stop.
            core.catalog.watch_new_kinds(services.load_those_in_use)
        except ServiceUnavailable as error:
            raise StartupError(f"the store failed during the start. {error.message}") from None
        core.output.to_server_log = config.server.log_function_output
        core.output.listeners.append(lambda record: services.logs.recorder.hear(record))
        core.tasks.start("Recording the history", core.history.run)
        self._state.push_async_callback(core.history.save_all)
        self.core, self.services, self.reloader = core, services, reloader

    def _start_work(self, config: Config) -> None:
        functions = self.services.lambda_
        # The HTTP server waits for requests under way, so waiting polls are answered first.
        self._work.callback(self.services.sqs.end_polls)
        self._work.push_async_callback(_store_last_output, self.services)
        functions.runner.sandbox.secrets = config.secret_paths()
        functions.runner.memory.nodes_on_machine = config.server.workers
        functions.runner.use_endpoints(config.endpoint_variables)
        # An ephemeral server leaves no file, not even a __pycache__ beside a handler.
        functions.start(self._handlers_url, write_bytecode=not config.server.ephemeral)
        # These stop first, since a handler that is finishing may still call the server.
        self._work.push_async_callback(functions.stop)

    def _served(self, config: Config) -> dict[str, Any]:
        extra_routes = self._extra_routes(self) if self._extra_routes else []
        return _served(config, self.services, self.reloader, extra_routes)


@asynccontextmanager
async def running(
    config: Config,
    read_settings: Callable[[], Config],
    clock: Clock,
    shared: socket.socket | None = None,
    *,
    replaces_worker: bool = False,
    extra_routes: ExtraRoutes | None = None,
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
        pid = os.getpid() if shared is None else os.getppid()
        name = f"{url} (process {pid} on {socket.gethostname()})"
        server = Running(url, read_settings, clock, extra_routes, name)
        await server._start(config, listener, tls, stack, replaces_worker)
        yield server


async def _store_last_output(services: Services) -> None:
    if "logs" in vars(services):  # It is built when a function first runs.
        with suppress(TimeoutError):
            await asyncio.wait_for(services.logs.recorder.flush(), _LAST_OUTPUT_S_MAX)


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


async def _unlock(core: Core, settings: ServerSettings, stack: AsyncExitStack) -> None:
    in_directory = not settings.ephemeral and settings.database is None
    await core.master_key.unlock(
        file=settings.master_key_file, data=settings.data if in_directory else None
    )
    if in_directory and settings.master_key_file is None:
        stack.enter_context(core.master_key.guarding(settings.data))
    await core.keys.start()


def _served(
    config: Config, services: Services, reloader: Reloader, extra_routes: list[Route]
) -> dict[str, Any]:
    """The arguments of `HttpServer`."""
    settings, core = config.server, services.core

    def load_admin_api() -> Service:
        from keepq import admin_api

        return admin_api.service(services, reloader, extra_routes, shares_port=settings.workers > 1)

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
            partial(is_for_s3, http_settings, services.has_bucket) if name == "s3" else None,
        )
        for name, row in TABLE.items()
    ]
    return {
        "settings": http_settings,
        "services": [*aws, Registration("keepq", load_admin_api, path_pattern="/_keepq/")],
        "keys": core.keys,
        "store": core.store,
        "console": Console(services, reloader, http_settings),
        "requests": core.requests,
    }


def run_on_new_loop(main: Coroutine[Any, Any, None]) -> None:
    try:
        from uvloop import new_event_loop
    except ImportError:
        asyncio.run(main)
    else:
        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            runner.run(main)
