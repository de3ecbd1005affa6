"""The server as a process of its own: signals, limits of the system, and what it says."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

from keepq.base.clock import Clock
from keepq.base.errors import ServiceUnavailable, StartupError
from keepq.config import ID_VARIABLE, SECRET_VARIABLE, TOKEN_VARIABLE, Config
from keepq.config.errors import nearest
from keepq.config.settings import SETTINGS
from keepq.server import Running, run_on_new_loop, running
from keepq.telemetry.logs import log_to_stderr

log = logging.getLogger(__name__)

# macOS reports no hard limit, yet refuses a soft one above a figure of its own.
_OPEN_FILES_WANTED = (1_048_576, 65_536, 10_240)
_ADMIN_SECRET_CHARACTERS_MIN = 20

Alongside = Callable[[Running], AbstractAsyncContextManager[None]]
"""Entered once the server is ready, and left before it stops."""


def run_until_signalled(
    config: Config,
    read_settings: Callable[[], Config],
    shared: socket.socket | None = None,
    *,
    replaces_worker: bool = False,
    alongside: Alongside = lambda server: nullcontext(),
) -> None:
    """With `shared`, this is a worker: it serves on that socket, and its parent speaks for it."""
    log_to_stderr(config.server.log_format)
    _allow_many_connections()
    gc.disable()  # Until it is ready: a large catalog is many new objects, and none is garbage.
    run_on_new_loop(_serve(config, read_settings, shared, replaces_worker, alongside))


def stop_signal() -> asyncio.Event:
    signalled = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        if sys.platform == "win32":
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(signalled.set))
        else:
            loop.add_signal_handler(number, signalled.set)
    return signalled


def reload_signal() -> asyncio.Event:
    signalled = asyncio.Event()
    if sys.platform != "win32":
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, signalled.set)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    return signalled


def announce(config: Config, url: str) -> None:
    _log_start(config)
    print(f"keepq ready on {url}", flush=True)


async def _serve(
    config: Config,
    read_settings: Callable[[], Config],
    shared: socket.socket | None,
    replaces_worker: bool,
    alongside: Alongside,
) -> None:
    stopping, reloading = stop_signal(), reload_signal()
    clock, extra_routes = Clock(), None
    if config.server.test_controls:
        from keepq.testing import controls, idle

        clock, extra_routes = idle.WatchedClock(frozen=False), controls.routes
    async with running(
        config,
        read_settings,
        clock,
        shared,
        replaces_worker=replaces_worker,
        extra_routes=extra_routes,
    ) as server:
        _collect_garbage_less_often()
        if shared is None:
            announce(config, server.url)
        else:
            print(flush=True)
        reloads = asyncio.create_task(_reload_on_signal(server, reloading))
        async with alongside(server):
            await stopping.wait()
        reloads.cancel()
    if shared is None:
        log.info("stopped")


async def _reload_on_signal(server: Running, signalled: asyncio.Event) -> None:
    while True:
        await signalled.wait()
        signalled.clear()
        try:
            await server.reloader.reload()
        except StartupError:
            pass  # The reloader has logged it.
        except ServiceUnavailable as error:
            log.error("The reload failed, so send SIGHUP again: %s", error.message)
        except Exception:
            log.exception("The reload failed")


def _collect_garbage_less_often() -> None:
    """Requests leave few cycles, yet looking for them took 8% of the CPU under load."""
    gc.freeze()
    gc.set_threshold(10_000)
    gc.enable()


def _log_start(config: Config) -> None:
    settings = config.server
    if settings.ephemeral:
        log.info("data is in memory, and is lost on exit")
    elif settings.database is None:
        log.info("data is in %s", settings.data.absolute())
    if settings.no_auth:
        log.warning("--no-auth: anyone who can reach the port can read and delete messages")
    elif settings.allow_host:
        log.warning("--allow-host has no effect without --no-auth")
    if config.admin_key and len(config.admin_key[1]) < _ADMIN_SECRET_CHARACTERS_MIN:
        log.warning(
            "%s is short enough to be guessed. Make one with `openssl rand -base64 30`",
            SECRET_VARIABLE,
        )
    known = {setting.variable.lower() for setting in SETTINGS.values()}
    known |= {ID_VARIABLE.lower(), SECRET_VARIABLE.lower(), TOKEN_VARIABLE.lower()}
    for variable in os.environ:
        # Not an error, since Kubernetes sets such variables for a service that is named keepq.
        if variable.startswith("KEEPQ_") and variable.lower() not in known:
            guess = nearest(variable, known).upper()
            log.warning("%s is not a setting, and is ignored. The nearest is %s", variable, guess)


def _allow_many_connections() -> None:
    """Each waiting poll holds a file descriptor, and the usual soft limit is 1,024 or less."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _OPEN_FILES_WANTED:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, allowed), hard))
            return
