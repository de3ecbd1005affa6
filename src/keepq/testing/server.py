"""The server in a thread of the calling process."""

import asyncio
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from os import PathLike
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from keepq.config import load_config
from keepq.config.admin_key import ID_VARIABLE, SECRET_VARIABLE
from keepq.model.clock import Clock
from keepq.server import run_on_new_loop, running
from keepq.testing.clients import make_client
from keepq.testing.master_key import throwaway_master_key_file


class _Run(NamedTuple):
    url: str
    loop: asyncio.AbstractEventLoop
    stopping: asyncio.Event
    thread: threading.Thread


class Server:
    """A keepq server on a free loopback port, in memory unless given `data` or `database`.

    The options are those of `keepq serve`, and `limits` holds keys of `[limits]`. `KEEPQ_*`
    variables are not read, nor are the address and store in `config`, so that a test cannot reach
    real data. `admin_key` is an id and a secret, and turns signature checks on. With `frozen`,
    time moves only by `advance`.
    """

    def __init__(
        self,
        *,
        config: str | PathLike[str] | None = None,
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
        frozen: bool = False,
    ) -> None:
        if database is not None and master_key_file is None:
            master_key_file = throwaway_master_key_file()
        flags = {
            "host": "127.0.0.1",
            "port": port,
            "config": config,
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
        }
        variables = {ID_VARIABLE: admin_key[0], SECRET_VARIABLE: admin_key[1]} if admin_key else {}
        self._config = load_config(flags, variables, limits=limits)
        self._clock = Clock(frozen=frozen)
        self._clients: list[Any] = []
        self._current: _Run | None = None
        self._stop_error: BaseException | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def url(self) -> str:
        return self._run.url

    @property
    def port(self) -> int:
        return urlsplit(self.url).port or 80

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
        """Move the server's clock ahead, so that timeouts, delays and waits run out at once."""
        if seconds < 0:
            raise ValueError("The clock only moves forwards.")

        async def advance() -> None:
            self._clock.advance(round(seconds * 1000))

        loop = self._run.loop
        asyncio.run_coroutine_threadsafe(advance(), loop).result()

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

    async def _serve(self, started: Future[_Run]) -> None:
        stopping = asyncio.Event()
        async with running(self._config, self._clock) as url:
            loop = asyncio.get_running_loop()
            started.set_result(_Run(url, loop, stopping, threading.current_thread()))
            await stopping.wait()
