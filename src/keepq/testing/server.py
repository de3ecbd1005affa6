"""The server in a thread of the calling process."""

import asyncio
import atexit
import base64
import functools
import os
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from keepq.config import ID_VARIABLE, SECRET_VARIABLE, load_settings
from keepq.declarations.toml import with_specs
from keepq.server import Running, run_on_new_loop, running
from keepq.testing.controls import Controls, routes
from keepq.testing.idle import WatchedClock
from keepq.testing.invocations import OF_THIS_TEST, Invocation, InvocationLog

_DEPLOYMENT = ("public_url", "tls_cert", "tls_key", "master_key_file", "test_controls")


class _Run(NamedTuple):
    server: Running
    loop: asyncio.AbstractEventLoop
    stopping: asyncio.Event
    thread: threading.Thread
    controls: Controls


class Server:
    """A keepq server on a free loopback port, in memory unless given `data` or `database`.

    The options are those of `keepq serve`, and `limits` and `misbehaviour` hold keys of those
    tables of keepq.toml. `KEEPQ_*` variables are not read, nor are the addresses, store and key
    files in `config`, so that a test cannot reach real data. `admin_key` is an id and a secret, and
    turns signature checks on. With `frozen`, time moves only by `advance`.
    """

    def __init__(
        self,
        *,
        config: str | PathLike[str] | None = None,
        template: str | PathLike[str] | None = None,
        parameters: Mapping[str, object] | None = None,
        data: str | PathLike[str] | None = None,
        database: str | None = None,
        port: int = 0,
        account_id: str | None = None,
        region: str | None = None,
        public_url: str | None = None,
        like_aws: bool | None = None,
        no_auth: bool | None = None,
        allow_host: Sequence[str] | None = None,
        allow_code_upload: bool | None = None,
        admin_key: tuple[str, str] | None = None,
        master_key_file: str | PathLike[str] | None = None,
        tls_cert: str | PathLike[str] | None = None,
        tls_key: str | PathLike[str] | None = None,
        trusted_proxy: Sequence[str] | None = None,
        limits: Mapping[str, int | bool] | None = None,
        misbehaviour: Mapping[str, float] | None = None,
        frozen: bool = False,
        test_controls: bool = False,
    ) -> None:
        if database is not None and master_key_file is None:
            master_key_file = throwaway_master_key_file()
        flags = {
            "host": "127.0.0.1",
            "port": port,
            "config": config and Path(config).expanduser().absolute(),  # A test may chdir.
            "template": template and Path(template).expanduser().absolute(),
            "parameter": (
                parameters and [f"{k}={_parameter_text(v)}" for k, v in parameters.items()]
            )
            or None,
            "data": data,
            "database": database,
            "ephemeral": data is None and database is None,
            "workers": 1,
            "account_id": account_id,
            "region": region,
            "public_url": public_url,
            "like_aws": like_aws,
            "no_auth": no_auth,
            "allow_host": allow_host,
            "allow_code_upload": allow_code_upload,
            "master_key_file": master_key_file,
            "tls_cert": tls_cert,
            "tls_key": tls_key,
            "trusted_proxy": trusted_proxy,
            "test_controls": test_controls,
        }
        variables = {ID_VARIABLE: admin_key[0], SECRET_VARIABLE: admin_key[1]} if admin_key else {}
        self._read_settings = partial(
            load_settings, flags, variables, None, limits, misbehaviour, not_from_file=_DEPLOYMENT
        )
        self._config = with_specs(self._read_settings())
        self._clock = WatchedClock(frozen=frozen)
        self._log = InvocationLog()
        self._clients: list[Any] = []
        self._current: _Run | None = None
        self._stop_error: BaseException | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and (note := self.misbehaviour_note):
            error.add_note(note)
        self.stop()

    @property
    def url(self) -> str:
        return self._run.server.url

    @property
    def port(self) -> int:
        return urlsplit(self.url).port or 80

    @property
    def outputs(self) -> dict[str, str]:
        """Those of the template's stacks. A name that several of them have is `STACK.NAME`."""

        async def read() -> list[tuple[str, str, str]]:
            stacks = self._run.server.services.cloudformation
            return [
                (entry.address.name, name, output.value)
                for entry in stacks
                if entry.value.file
                for name, output in stacks.contents(entry.value).outputs.items()
            ]

        found = asyncio.run_coroutine_threadsafe(read(), self._run.loop).result()
        uses = Counter(name for _, name, _ in found)
        return {name if uses[name] == 1 else f"{stack}.{name}": v for stack, name, v in found}

    @property
    def misbehaviour_note(self) -> str | None:
        """The seed and rates that repeat this server's faults, for a test that fails."""
        misbehaviour = self._config.misbehaviour
        return None if misbehaviour is None else f"keepq misbehaved with {misbehaviour}"

    def start(self) -> Self:
        """Return once the server accepts requests. Raises StartupError if it cannot."""
        if self._current is not None:
            raise RuntimeError("The server is already running.")
        started: Future[_Run] = Future()
        thread = threading.Thread(target=self._main, args=[started], name="keepq", daemon=True)
        thread.start()
        if started.exception() is not None:
            thread.join()
        self._current = started.result()
        return self

    def stop(self) -> None:
        """Answer waiting polls, finish commits and end the thread. A second call does nothing."""
        run, self._current = self._current, None
        if run is None:
            return
        run.loop.call_soon_threadsafe(run.stopping.set)
        run.thread.join()
        while self._clients:
            self._clients.pop().close()
        error, self._stop_error = self._stop_error, None
        if error is not None:
            raise error

    def client(self, service: str, **options: Any) -> Any:
        """A boto3 client of this server, with retries off. `options` go to `boto3.client`.

        By default it signs with the admin key and trusts the certificate, if the server has them.
        """
        if self._config.admin_key:
            key_id, secret = self._config.admin_key
            options = {"aws_access_key_id": key_id, "aws_secret_access_key": secret} | options
        if certificate := self._config.server.tls_cert:
            options.setdefault("verify", str(certificate))
        client = make_client(service, self.url, self._config.server.region, **options)
        self._clients.append(client)
        return client

    def advance(self, seconds: float) -> None:
        """Move the server's clock ahead, so that timeouts, delays and waits run out at once.

        On return, what fell due has happened. Handlers that it started may still be running.
        """
        self._await(self._run.controls.advance(seconds))

    def invocations(self, function: str | None = None) -> list[Invocation]:
        """Those since the start or the last reset, oldest first, of all functions or of one."""
        return self._log.invocations(function)

    def reset(self) -> None:
        """Return to what the files declare, with no messages, and with the clock as it started.

        Running handlers are ended. The address and the clients stay good.
        """
        self._await(self._run.controls.reset())

    def reload(self, *, dry_run: bool = False, force: bool = False) -> list[str]:
        """Do what `keepq reload` does, and return its lines. Raises StartupError where it fails."""
        run = self._run
        reloading = run.server.reloader.reload(dry_run=dry_run, force=force)
        changes, notes = asyncio.run_coroutine_threadsafe(reloading, run.loop).result()
        self._config = run.server.reloader.config  # For a start after a stop.
        return changes + notes

    def wait_until_idle(self, timeout: float = 30) -> None:
        """Return once mappings, asynchronous invocations and move tasks have nothing to do.

        What waits only for time, such as a batching window or a retry, counts as idle. After
        `timeout` real seconds it raises TimeoutError, which says what is still busy.
        """
        self._await(self._run.controls.wait_until_idle(timeout))

    def _await(self, control: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(control, self._run.loop).result()

    @property
    def _run(self) -> _Run:
        if self._current is None:
            raise RuntimeError("The server is not running. Use `with Server() as server:`.")
        return self._current

    def _main(self, started: Future[_Run]) -> None:
        try:
            run_on_new_loop(self._serve(started))
        except BaseException as error:
            if started.done():
                self._stop_error = error
            else:
                started.set_exception(error)

    def _observe(self, server: Running) -> None:
        self._log.clear()
        server.core.output.observers.append(self._log)
        if "keepq.testing.plugin" in sys.modules:
            server.core.output.observers.append(OF_THIS_TEST)

    async def _serve(self, started: Future[_Run]) -> None:
        stopping = asyncio.Event()
        extra_routes = routes if self._config.server.test_controls else None
        async with running(
            self._config, self._read_settings, self._clock, extra_routes=extra_routes
        ) as server:
            server.watch(partial(self._observe, server))
            loop = asyncio.get_running_loop()
            controls = Controls(server, self._clock)
            started.set_result(_Run(server, loop, stopping, threading.current_thread(), controls))
            await stopping.wait()


def _parameter_text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_parameter_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


# A session is not safe to share between threads, though its clients are.
_session_lock = threading.Lock()


@functools.cache
def _session() -> Any:
    """One for all servers: it holds the parsed service models, which are slow to load."""
    import boto3
    import botocore.session

    # The user's own profiles have no bearing on a test server, and may not even exist in CI.
    no_profile = {
        "profile": (None, None, None, None),
        "config_file": (None, None, os.devnull, None),
        "credentials_file": (None, None, os.devnull, None),
    }
    return boto3.Session(botocore_session=botocore.session.Session(no_profile))


def make_client(service: str, url: str, region: str, **options: Any) -> Any:
    """A client with dummy credentials, no proxy and no retries. `options` are boto3's."""
    from botocore.config import Config

    config = Config(retries={"total_max_attempts": 1}, proxies={}, defaults_mode="legacy")
    if given := options.pop("config", None):
        config = config.merge(given)
    defaults = {
        "endpoint_url": url,
        "region_name": region,
        "aws_access_key_id": "testing",
        "aws_secret_access_key": "testing",
    }
    with _session_lock:
        return _session().client(service, config=config, **defaults | options)


@functools.cache
def throwaway_master_key_file() -> Path:
    """One for the whole process, so that its servers can share a database."""
    descriptor, name = tempfile.mkstemp(prefix="keepq-", suffix=".key")
    with os.fdopen(descriptor, "wb") as file:
        file.write(base64.b64encode(os.urandom(32)))
    path = Path(name)
    atexit.register(path.unlink, missing_ok=True)
    return path
