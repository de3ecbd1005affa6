"""`--workers`: several nodes on one port, and the parent that keeps them running.

A worker reads its configuration from standard input, which keeps the database's password off its
command line, and dies when that pipe closes. It answers with one line: empty once it is ready,
else why it cannot start.
"""

import asyncio
import logging
import os
import pickle
import signal
import socket
import sys
import threading
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from contextlib import suppress

from keepq.base.errors import StartupError
from keepq.cli.process import announce, reload_signal, run_until_signalled, stop_signal
from keepq.config import Config
from keepq.http.listener import SharedPort
from keepq.telemetry.logs import log_to_stderr, printable

_RESTART_PAUSE_S = 0.5

log = logging.getLogger(__name__)


def run_workers(config: Config, read_settings: Callable[[], Config]) -> None:
    if sys.platform == "win32":
        raise StartupError("--workers does not work on Windows. Run each node on its own port.")
    log_to_stderr(config.server.log_format)
    asyncio.run(_Parent(config, read_settings).run())


class _Parent:
    def __init__(self, config: Config, read_settings: Callable[[], Config]) -> None:
        self._read_settings = read_settings
        self._config = config
        self._port = SharedPort(config)
        self._workers: set[Process] = set()
        self._ready: set[Process] = set()

    async def run(self) -> None:
        serving = asyncio.create_task(self._serve())
        signalled = asyncio.create_task(stop_signal().wait())
        await asyncio.wait([serving, signalled], return_when=asyncio.FIRST_COMPLETED)
        serving.cancel()
        try:
            with suppress(asyncio.CancelledError):
                await serving
        finally:
            self._port.close()
            for worker in self._workers:
                with suppress(ProcessLookupError):
                    worker.terminate()
            await asyncio.gather(*(worker.wait() for worker in self._workers))
        log.info("stopped")

    async def _serve(self) -> None:
        reloading = reload_signal()
        try:
            async with asyncio.TaskGroup() as group:
                count = self._config.server.workers
                starts = [group.create_task(self._start()) for _ in range(count)]
        except* StartupError as errors:
            raise errors.exceptions[0] from None
        announce(self._config, self._port.url)
        keepers = (self._keep_running(start.result()) for start in starts)
        await asyncio.gather(self._pass_on_reloads(reloading), *keepers)

    async def _pass_on_reloads(self, signalled: asyncio.Event) -> None:
        """To one worker. The others follow it, as the nodes of any cluster do."""
        while True:
            await signalled.wait()
            if worker := next((each for each in self._ready if each.returncode is None), None):
                signalled.clear()
                worker.send_signal(signal.SIGHUP)
            else:
                await asyncio.sleep(_RESTART_PAUSE_S)

    async def _keep_running(self, worker: Process) -> None:
        while True:
            await self._await_exit(worker)
            log.warning("worker %d ended with status %s", worker.pid, worker.returncode)
            worker = await self._restart()
            log.info("worker %d took its place", worker.pid)

    async def _restart(self) -> Process:
        while True:
            await asyncio.sleep(_RESTART_PAUSE_S)
            try:
                return await self._start(replaces_worker=True)
            except StartupError as error:
                log.warning("a worker did not start, and will be tried again: %s", error)

    async def _start(self, *, replaces_worker: bool = False) -> Process:
        try:
            with self._port.share() as listener:
                descriptor = listener.fileno()
                worker = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", __name__),
                    stdin=PIPE,
                    stdout=PIPE,
                    pass_fds=[descriptor],
                    start_new_session=True,  # Ctrl-C goes to the parent, which passes it on.
                )
        except OSError as error:
            raise StartupError(f"cannot start a worker: {error.strerror}. Use fewer.") from None
        self._workers.add(worker)
        assert worker.stdin is not None and worker.stdout is not None
        orders = (self._config, self._read_settings, descriptor, replaces_worker)
        worker.stdin.write(pickle.dumps(orders))
        answer = await worker.stdout.readline()
        if answer == b"\n":
            self._ready.add(worker)
            return worker
        await self._await_exit(worker)
        silent = f"a worker ended with status {worker.returncode} as it started. See the log."
        raise StartupError(answer.decode().strip() or silent)

    async def _await_exit(self, worker: Process) -> None:
        await worker.wait()
        self._workers.discard(worker)
        self._ready.discard(worker)


def _work() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    config, read_settings, descriptor, replaces_worker = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        shared = socket.socket(fileno=descriptor)
        run_until_signalled(config, read_settings, shared, replaces_worker=replaces_worker)
    except StartupError as error:
        print(printable(str(error)), flush=True)
        sys.exit(1)


def _die_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    _work()
