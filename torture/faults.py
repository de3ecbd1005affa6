"""Faults of processes, clients and the database. Each leaves every node running when it returns."""

import asyncio
import signal
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from pathlib import Path

import asyncpg

from tests.support.postgres import sql
from torture.client import Client, sqs
from torture.rig import Broken, Node, Rig, new_master_key

PAUSE_S = 20
"""Longer than a visibility timeout, a mapping's hold on its batch and a node's lease on slots."""
_OTHER_SESSIONS = """
    FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
        AND backend_type = 'client backend'
"""


async def kill(rig: Rig) -> None:
    node = rig.any_node()
    await node.kill()
    await node.start()


async def kill_all(rig: Rig) -> None:
    await asyncio.gather(*(node.kill() for node in rig.nodes))
    await rig.start()


async def kill_during_start_up(rig: Rig) -> None:
    await _restart_at_second_attempt(rig, rig.any_node())


async def kill_during_purge(rig: Rig) -> None:
    await _kill_during(rig, rig.workload.purge)


async def kill_during_redrive(rig: Rig) -> None:
    await _kill_during(rig, rig.workload.redrive)


async def kill_during_key_rotation(rig: Rig) -> None:
    await _kill_during(rig, rig.workload.rotate)


async def kill_during_master_key_rotation(rig: Rig) -> None:
    """The two steps of docs/security.md, with a kill in each start."""
    old, new = rig.master_key_file.read_text(), new_master_key()
    for keys in (new + old, new):
        rig.master_key_file.write_text(keys)
        for node in rig.nodes:
            await _restart_at_second_attempt(rig, node)


async def kill_during_first_start(rig: Rig) -> None:
    """On an empty store beside the run's own, which has to work at the next start."""
    directory = Path(tempfile.mkdtemp(dir=rig.directory))
    fresh = Rig(directory, seed=0)
    fresh.log = rig.log
    [node] = fresh.nodes
    try:
        if rig.database_url:
            fresh.database_url = await asyncio.to_thread(rig.primary.create_database)
            await node.spawn()
            await _until_sessions(fresh.database_url, exist=True, process=node.process)
        else:
            await node.spawn()
            while not (fresh.data / "keepq.db").exists():
                node.require_alive()
                await asyncio.sleep(0.001)
        await asyncio.sleep(rig.chance.uniform(0, 0.2 if rig.database_url else 0.02))
        await node.kill()
        await node.start()
        with closing(Client(rig.workload.history, fresh.ports)) as client:
            await client.exchange(sqs("CreateQueue", QueueName="first"))
            await client.exchange(sqs("SendMessage", "first", MessageBody="hello"))
            _, reply = await client.exchange(sqs("ReceiveMessage", "first"))
        if b'"hello"' not in reply:
            raise Broken(f"a store whose creation was cut short does not work: {reply!r}")
    finally:
        rig.kills += fresh.kills
        await fresh.close()


async def kill_during_migration(rig: Rig) -> None:
    """Moves the run from SQLite to a cluster. Each attempt gets longer, until one is complete."""
    await rig.start_database()
    await rig.nodes[0].kill()
    url, allowed_s = rig.primary.url(), 0.05
    while not await asyncio.to_thread(_has_messages, url):
        process = await rig.keepq("migrate", f"--from={rig.data}", f"--to={url}")
        await _until_sessions(url, exist=True, process=process)
        try:
            status = await asyncio.wait_for(process.wait(), allowed_s * rig.chance.uniform(1, 2))
        except TimeoutError:
            with suppress(ProcessLookupError):  # It may have finished at this very moment.
                process.kill()
                rig.kills += 1
            await process.wait()
            await _until_sessions(url, exist=False)
            allowed_s *= 2
        else:
            if status != 0:
                raise Broken("keepq migrate failed")
            break
    rig.become_cluster()
    await rig.start()


async def pause(rig: Rig) -> None:
    process = rig.any_node().process
    process.send_signal(signal.SIGSTOP)
    await asyncio.sleep(PAUSE_S)
    process.send_signal(signal.SIGCONT)


async def vanish(rig: Rig) -> None:
    """Clients hang up, whether they are sending, polling or deleting."""
    for _ in range(200):
        rig.chance.choice(rig.workload.clients).close()
        await asyncio.sleep(rig.chance.uniform(0, 0.01))


async def cut_connections(rig: Rig) -> None:
    for _ in range(3):
        cut = f"SELECT pg_terminate_backend(pid) {_OTHER_SESSIONS}"
        await asyncio.to_thread(sql, rig.primary.url(), cut)
        await asyncio.sleep(rig.chance.uniform(0, 0.5))


async def restart_database(rig: Rig) -> None:
    await asyncio.to_thread(rig.primary.restart)
    await _until_writable(rig)


async def crash_database(rig: Rig) -> None:
    await asyncio.to_thread(rig.primary.kill)
    await asyncio.to_thread(rig.primary.start)
    await _until_writable(rig)


async def fail_over(rig: Rig) -> None:
    """It uses up the standby, so a run has it once."""
    await asyncio.to_thread(rig.primary.kill)
    await asyncio.to_thread(rig.standby.promote)
    rig.primary, rig.standby = rig.standby, None


async def fail_over_with_loss(rig: Rig) -> None:
    """The standby misses a few seconds, with a key's rotation, a purge and a redrive in them."""
    workload, history = rig.workload, rig.workload.history
    safe_until_s = history.now_s()
    await asyncio.to_thread(rig.primary.wait_for_standby)
    await asyncio.to_thread(rig.standby.stop)
    with closing(Client(history, rig.ports)) as client:
        for operation in (workload.rotate, workload.purge, workload.redrive):
            await operation(client)
            await asyncio.sleep(rig.chance.uniform(0.2, 1))
        await asyncio.to_thread(rig.primary.kill)
        history.rewinds.append((safe_until_s, history.now_s()))
        await asyncio.to_thread(rig.standby.start)
        await asyncio.to_thread(rig.standby.promote)
        rig.primary, rig.standby = rig.standby, None
        for _ in range(10):  # The same changes again, while some node may not have noticed.
            await workload.rotate(client)
            await workload.purge(client)


async def _kill_during(rig: Rig, operation: Callable[[Client], Awaitable[None]]) -> None:
    node = rig.any_node()

    async def kill_soon() -> None:
        await asyncio.sleep(rig.chance.uniform(0, 0.02))
        await node.kill()
        await node.start()

    with closing(Client(rig.workload.history, lambda: [node.port] if node.port else [])) as client:
        await client.connect()
        await asyncio.gather(operation(client), kill_soon())


async def _restart_at_second_attempt(rig: Rig, node: Node) -> None:
    await node.kill()
    await node.spawn()
    await asyncio.sleep(node.start_up_s * rig.chance.uniform(0.6, 1.05))  # Imports come first.
    await node.kill()
    await node.start()


async def _until_sessions(
    url: str, *, exist: bool, process: asyncio.subprocess.Process | None = None
) -> None:
    """Or until the process has ended."""
    connection = await asyncpg.connect(url)
    try:
        while await connection.fetchval(f"SELECT count(*) > 0 {_OTHER_SESSIONS}") != exist:
            if process is not None and process.returncode is not None:
                return
            await asyncio.sleep(0.01)
    finally:
        await connection.close()


async def _until_writable(rig: Rig) -> None:
    """Commits wait until the standby is back, and a node that started meanwhile would give up."""
    await asyncio.to_thread(sql, rig.primary.url(), "COMMENT ON DATABASE postgres IS 'writable'")


def _has_messages(url: str) -> bool:
    has_table = sql(url, "SELECT to_regclass('keepq.message') IS NOT NULL")[0][0]
    return has_table and bool(sql(url, "SELECT 1 FROM keepq.message LIMIT 1"))
