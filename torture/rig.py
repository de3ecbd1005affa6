"""The processes of one run: keepq's nodes, and their database if they have one."""

import asyncio
import base64
import os
import random
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.postgres import Postgres
from torture.workload import Workload

_ROOT = Path(__file__).resolve().parent.parent
_START_S_MAX = 120


class Broken(Exception):
    """A process did not start, or ended by itself."""


def new_master_key() -> str:
    return base64.b64encode(os.urandom(32)).decode() + "\n"


class Node:
    def __init__(self, rig: "Rig") -> None:
        self.process: asyncio.subprocess.Process | None = None
        self.port: int | None = None
        self.start_up_s = 1.0
        """How long its latest start took."""
        self._rig = rig

    async def spawn(self) -> None:
        rig = self._rig
        store = f"--database={rig.database_url}" if rig.database_url else f"--data={rig.data}"
        key = f"--master-key-file={rig.master_key_file}"
        self.process = await rig.keepq("serve", "--host=127.0.0.1", "--port=0", store, key)

    async def start(self) -> None:
        began_s = time.monotonic()
        await self.spawn()
        line = await asyncio.wait_for(self.process.stdout.readline(), _START_S_MAX)
        if not line.startswith(b"keepq ready on "):
            raise Broken("a node did not start")
        self.start_up_s = time.monotonic() - began_s
        self.port = int(line.rpartition(b":")[2])

    async def kill(self) -> None:
        self.require_alive()
        self.process.kill()
        self.port = None
        await self.process.wait()
        self._rig.kills += 1

    def require_alive(self) -> None:
        if self.process.returncode is not None:
            raise Broken(f"a node ended by itself, with status {self.process.returncode}")


class Rig:
    """It starts with one node on SQLite. `patches` and `environment` apply to each later start."""

    workload: Workload

    def __init__(self, directory: Path, seed: int, patches: Sequence[str] = ()) -> None:
        self.directory = directory
        self.data = directory / "data"
        self.log = directory / "log"
        self.master_key_file = directory / "master.key"
        self.master_key_file.touch(mode=0o600)
        self.master_key_file.write_text(new_master_key())
        self.chance = random.Random(seed)
        self.patches = list(patches)
        self.environment: dict[str, str] = {}
        self.nodes = [Node(self)]
        self.kills = 0
        self.primary: Postgres | None = None
        self.standby: Postgres | None = None
        self.database_url: str | None = None
        self._databases = ExitStack()
        self._processes: list[asyncio.subprocess.Process] = []

    async def start_database(self) -> None:
        self.primary = await asyncio.to_thread(self._databases.enter_context, Postgres())

    async def start_standby(self, *, synchronous: bool) -> None:
        standby = self.primary.standby(synchronous=synchronous)
        self.standby = await asyncio.to_thread(self._databases.enter_context, standby)

    def become_cluster(self) -> None:
        """Two nodes, which know both of the database's hosts. Call it while no node runs."""
        other_host = f"127.0.0.1:{self.standby.port}," if self.standby else ""
        self.database_url = self.primary.url().replace("@", f"@{other_host}")
        self.nodes = [Node(self), Node(self)]

    async def start(self) -> None:
        await asyncio.gather(*(node.start() for node in self.nodes))

    def ports(self) -> list[int]:
        return [node.port for node in self.nodes if node.port is not None]

    def any_node(self) -> Node:
        return self.chance.choice(self.nodes)

    async def keepq(self, *arguments: str) -> asyncio.subprocess.Process:
        """Run this checkout's keepq, untouched by the caller's settings."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("KEEPQ_", "PG"))}
        paths = {"PYTHONPATH": os.pathsep.join([str(_ROOT), str(_ROOT / "src")])}
        with self.log.open("ab") as log:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "torture.launch", ",".join(self.patches), *arguments),
                cwd=self.directory,
                env=inherited | paths | self.environment,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
            )
        self._processes.append(process)
        return process

    async def close(self) -> None:
        for process in self._processes:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
        await asyncio.to_thread(self._databases.close)
