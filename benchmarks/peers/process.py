"""Runs a contender on loopback, and reads what it costs."""

import asyncio
import ipaddress
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.connection import Connection, RequestFailed
from benchmarks.peers.contenders import HOST, Contender
from benchmarks.support import MIB

START_LIMIT_S = 60
QUIET_S = 0.05
SETTLE_LIMIT_S = 0.5


class StartFailed(Exception):
    pass


class Process:
    def __init__(self, contender: Contender, scratch: Path) -> None:
        self._contender = contender
        self._scratch = scratch
        self._process: psutil.Popen | None = None

    async def restart(self) -> float:
        """Start with no data. Returns the seconds until the first answered call."""
        self.stop()
        home = Path(tempfile.mkdtemp(prefix=self._contender.name, dir=self._scratch))
        log_path = home / "log"
        with socket.create_server((HOST, 0)) as probe:
            port = probe.getsockname()[1]
        self.url = f"http://{HOST}:{port}"
        places = {"port": port, "home": home}
        # Nothing else is inherited, so that no server finds real credentials or settings.
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": "{home}",
            "TMPDIR": "{home}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            **self._contender.environment,
        }
        started = time.perf_counter()
        with log_path.open("w") as log:
            self._process = psutil.Popen(
                [str(word).format(**places) for word in self._contender.command],
                env={name: value.format(**places) for name, value in environment.items()},
                cwd=home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        while not await self._answers():
            if self._process.poll() is not None or time.perf_counter() > started + START_LIMIT_S:
                raise StartFailed(f"{self._contender.name} did not start:\n{log_path.read_text()}")
            await asyncio.sleep(0.005)
        ready_s = time.perf_counter() - started
        self._require_loopback()
        return ready_s

    def stop(self) -> None:
        if self._process is not None and self._process.poll() is None:
            for process in self._family():
                process.kill()
            self._process.wait()

    async def settle(self) -> None:
        """Let work that the server put off end now, on its own bill and not in another's round."""
        deadline = time.perf_counter() + SETTLE_LIMIT_S
        before_s = None
        while before_s != (cpu_s := self.cpu_s()) and time.perf_counter() < deadline:
            before_s = cpu_s
            await asyncio.sleep(QUIET_S)

    def cpu_s(self) -> float:
        return sum(times.user + times.system for times in (p.cpu_times() for p in self._family()))

    def exact_cpu_s(self) -> float:
        """Of the first process, on Linux, where `cpu_s` counts in ticks of 10 ms."""
        clock_id = ~self._process.pid << 3 | 2  # What clock_getcpuclockid(3) returns.
        return time.clock_gettime(clock_id)

    def rss_mib(self) -> float:
        return sum(process.memory_info().rss for process in self._family()) / MIB

    def _family(self) -> list[psutil.Process]:
        return [*self._process.children(recursive=True), self._process]

    async def _answers(self) -> bool:
        connection = Connection(self.url, self._contender.key)
        try:
            await asyncio.wait_for(connection.call("ListQueues", {}), START_LIMIT_S)
        except (OSError, RequestFailed):
            return False
        finally:
            connection.close()
        return True

    def _require_loopback(self) -> None:
        for process in self._family():
            for each in process.net_connections():
                if each.laddr and not ipaddress.ip_address(each.laddr.ip).is_loopback:
                    raise StartFailed(f"{self._contender.name} opened {each.laddr}: not loopback")
