import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import aiohttp
import psutil
import pytest
import uvloop

from keepq.base.limits import Limits
from keepq.services.lambda_.documents import Command
from keepq.services.lambda_.runtime import pool as pool_module
from keepq.services.lambda_.runtime import runner as runner_module
from tests.services.lambda_.runtime.support import (
    error,
    function_of,
    invoke,
    is_alive,
    reply,
    runner_of,
)
from tests.support.waiting import until

OBEY = """
import os, subprocess, sys, time
def handler(event, context):
    exec(event or "")
    return os.getpid()
"""
HANG = "print(os.getpid(), subprocess.Popen(['sleep', '60']).pid); time.sleep(60)"


async def test_a_timeout_kills_the_process_and_its_children(runner, written):
    result = await invoke(runner, written(OBEY, timeout_s=1), HANG, request_id="r")
    assert result.payload == (
        b'{"errorType":"Sandbox.Timedout",'
        b'"errorMessage":"RequestId: r Error: Task timed out after 1.00 seconds"}'
    )
    process, child = map(int, result.output_tail.split())
    await until(lambda: not is_alive(process) and not is_alive(child))


async def test_cancelling_kills_the_process(runner, written):
    function = written(OBEY)
    running = asyncio.create_task(invoke(runner, function, HANG))
    await until(lambda: runner.output.lines(function.address))
    running.cancel()
    pids = runner.output.lines(function.address)[0].text.split()
    await until(lambda: not any(is_alive(int(pid)) for pid in pids))


@pytest.mark.parametrize(
    ("act", "text"),
    [
        ("sys.exit(3)", "Runtime exited with error: exit status 3"),
        ("os._exit(0)", "Runtime exited without providing a reason"),
        ("os.kill(os.getpid(), 9)", "Runtime exited with error: signal: killed"),
    ],
)
async def test_a_crash_fails_one_invocation_and_runs_it_once(runner, written, act, text):
    function = written(OBEY)
    first = await reply(runner, function)
    assert (await error(runner, function, f"print('ran'); {act}"))["errorMessage"].endswith(text)
    assert await reply(runner, function) != first
    assert [line.text for line in runner.output.lines(function.address)] == ["ran"]


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
async def test_a_process_killed_just_before_an_invocation_costs_nothing(clock, written, new_loop):
    function = written(OBEY)

    async def kill_between_invocations():
        runner = runner_of(clock, Limits(max_workers=1))
        try:
            for _ in range(4):
                pid = await reply(runner, function)
                await asyncio.sleep(0.02)  # So that it has asked for its next event.
                os.kill(pid, signal.SIGKILL)
        finally:
            await runner.stop()

    def in_thread():
        with asyncio.Runner(loop_factory=new_loop) as loop:
            loop.run(kill_between_invocations())

    await asyncio.to_thread(in_thread)


async def test_a_hang_at_start_times_out(runner, tmp_path, monkeypatch):
    monkeypatch.setattr(runner_module, "START_UP_S_MAX", 0.2)
    failure = await error(runner, function_of(Command(("sleep", "60"), str(tmp_path))))
    assert "Init timed out" in failure["errorMessage"]


async def test_only_a_failure_before_the_event_is_one_that_never_ran(runner, written):
    for name, source in enumerate(["import absent", "raise KeyError", "import os; os._exit(1)"]):
        assert (await invoke(runner, written(source, name=str(name)))).never_ran
    for act in ("import absent", "os._exit(1)"):
        result = await invoke(runner, written(OBEY), act)
        assert (result.status, result.never_ran) == ("failed", False)


async def test_starts_are_limited_but_hold_up_no_other_function(
    clock, written, tmp_path, monkeypatch
):
    monkeypatch.setattr(pool_module, "usable_cores", lambda: 1)
    wait = "import os, time\nprint('loading')\nwhile not os.path.exists('go'): time.sleep(0.01)"
    slow = written(wait + OBEY, file="slow.py", handler="slow.handler", name="slow")
    runner = runner_of(clock, Limits())
    try:
        burst = asyncio.gather(*(reply(runner, slow, has_caller=True) for _ in range(20)))
        await until(lambda: len(runner.output.lines(slow.address)) >= 2)
        await reply(runner, written(OBEY))
        assert len(runner.output.lines(slow.address)) == 2
        (tmp_path / "go").touch()
        assert len(await burst) == 20
    finally:
        await runner.stop()


async def test_a_missing_program_is_named_and_holds_no_place(runner, tmp_path):
    for _ in range(3):
        failure = await error(runner, function_of(Command(("./absent",), str(tmp_path))))
        assert failure["errorType"] == "Runtime.InvalidEntrypoint"
        assert "./absent" in failure["errorMessage"]


async def test_a_huge_reply_fails_only_its_invocation(runner, written):
    function = written("handler = lambda size, _: 'x' * size")
    failure = await error(runner, function, 6_291_555)
    assert failure["errorType"] == "Function.ResponseSizeTooLarge"
    assert len(await reply(runner, function, 6_291_554)) == 6_291_554


async def test_a_process_is_reused_until_it_has_been_idle_too_long(runner, written, clock):
    function = written(OBEY)
    pid = await reply(runner, function)
    clock.advance(299_000)
    assert await reply(runner, function) == pid
    clock.advance(300_000)
    await until(lambda: not is_alive(pid))


async def test_at_the_cap_the_longest_idle_process_makes_room(runner, written):
    functions = [written(OBEY, name=name) for name in "abc"]  # A later write would be an edit.
    pids = [await reply(runner, function) for function in functions]
    assert [is_alive(pid) for pid in pids] == [False, True, True]


async def test_a_retired_process_finishes_and_is_not_used_again(runner, written):
    function = written(OBEY)
    running = asyncio.create_task(reply(runner, function))
    await asyncio.sleep(0)
    runner.retire(function.address)
    busy = await running
    idle = await reply(runner, function)
    runner.retire(function.address)
    assert len({busy, idle, await reply(runner, function)}) == 3


async def test_a_reload_lets_an_invocation_finish_and_starts_none_on_the_old_code(
    runner, written, tmp_path
):
    wait = "print('waits')\nwhile not os.path.exists('go'): time.sleep(0.01)\n"
    source = "import os, time\n{}def handler(event, _):\n    exec(event or '')\n    return {}"
    busy = written(source.format("", 1), name="busy")
    loading = written(source.format(wait, 1), file="slow.py", handler="slow.handler", name="slow")
    calls = asyncio.gather(
        reply(runner, busy, wait),
        reply(runner, loading, has_caller=True),
        reply(runner, busy, has_caller=True),  # It waits for room.
    )
    await until(lambda: runner.output.lines(busy.address) and runner.output.lines(loading.address))
    loaded_at_ms = runner.code_loaded_at_ms(busy.address)
    for file in (tmp_path / "app.py", tmp_path / "slow.py"):
        before = file.stat()
        file.write_text(file.read_text().replace("return 1", "return 2"))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))  # As its .pyc file knows it.
    runner.reload_code()
    assert runner.code_loaded_at_ms(busy.address) is None
    (tmp_path / "go").touch()
    assert await calls == [1, 2, 2]
    assert await reply(runner, busy) == 2
    assert runner.code_loaded_at_ms(busy.address) > loaded_at_ms
    assert len(list(tmp_path.glob("__pycache__/*.pyc"))) == 2


@pytest.mark.parametrize(
    "header", ["Origin: null", "Sec-Fetch-Site: cross-site", "Host: site.example"]
)
async def test_the_runtime_api_refuses_browsers(runner, written, header):
    function = written("import os\nhandler = lambda *_: os.environ['AWS_LAMBDA_RUNTIME_API']")
    url = f"http://{await reply(runner, function)}/2018-06-01/runtime/invocation/next"
    async with aiohttp.request("GET", url, headers=[header.split(": ")]) as response:
        assert (response.status, (await response.json())["errorType"]) == (403, "Forbidden")


async def test_unpacked_code_goes_after_its_last_process(runner, uploaded, clock):
    function = uploaded("python3.12", {"app.py": "handler = lambda *_: __file__"})
    file = Path(await reply(runner, function))
    assert await reply(runner, function) == str(file)
    await until(lambda: clock.advance(300_000) or not file.parent.exists())


KILLED_SERVER = """
import asyncio
from keepq.services.lambda_.runtime.runner import Runner
from keepq.base.clock import Clock
from keepq.services.lambda_.documents import Upload
from keepq.base.limits import Limits
from tests.services.lambda_.runtime.support import function_of, invoke, runner_of, zip_of
from tests.support.waiting import until

async def read_zip(_):
    return zip_of({"bootstrap": "#!/bin/sh\\nsleep 60 &\\necho $$ $! $PWD\\nwait"}, mode=0o755)

async def main():
    runner = runner_of(Clock(), Limits(), read_zip)
    function = function_of(Upload("provided.al2023", "", "", 0))
    running = asyncio.create_task(invoke(runner, function))
    await until(lambda: runner.output.lines(function.address))
    print(runner.output.lines(function.address)[0].text, flush=True)
    await running

asyncio.run(main())
"""


async def test_a_killed_server_leaves_no_process_and_no_code(pytestconfig):
    server = await asyncio.create_subprocess_exec(
        sys.executable, "-c", KILLED_SERVER, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE
    )
    *pids, folder = (await server.stdout.readline()).decode().strip().split(maxsplit=2)
    assert all(is_alive(int(pid)) for pid in pids)
    server.kill()
    await server.wait()
    await until(lambda: not any(is_alive(int(pid)) for pid in pids))
    await until(lambda: not Path(folder).parent.exists())


async def test_a_foreign_runtime_is_replaced_only_if_it_died_before_reading_the_event(
    runner, written, tmp_path
):
    pytest.importorskip("awslambdaric")
    written(OBEY)
    command = Command((sys.executable, "-m", "awslambdaric", "app.handler"), str(tmp_path))
    function = function_of(command)
    pid = await reply(runner, function)
    await asyncio.sleep(0.02)  # So that it has asked for its next event.
    os.kill(pid, signal.SIGSTOP)
    await until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    asyncio.get_running_loop().call_later(0.02, os.kill, pid, signal.SIGKILL)
    assert await reply(runner, function) != pid
    await error(runner, function, "print('ran'); os._exit(1)")
    assert [line.text for line in runner.output.lines(function.address)] == ["ran"]
