import asyncio
import json
import os
import shutil
import socket
import tempfile
from pathlib import Path

import pytest

from keepq.services.lambda_.documents import Handler
from keepq.services.lambda_.runtime import sandbox
from keepq.services.lambda_.runtime.sandbox import Means, means_here
from tests.services.lambda_.runtime.support import error, function_of, invoke, reply, write_files

EVALUATE = """
import os, socket, time
def read(path):
    try:
        return open(path).read()
    except OSError:
        return None
def handler(event, context):
    return eval(event)
"""


@pytest.fixture
def means(tmp_path_factory):
    return means_here(tmp_path_factory.mktemp("probe"))


@pytest.fixture
def in_tmp():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


async def test_tmp_is_private_but_for_sockets_and_what_variables_name(
    runner, written, means, in_tmp
):
    if not means.namespaces:
        pytest.skip("This system refuses namespaces.")
    write_files(in_tmp, {"named/in": "named", "url/in": "in a URL", "other/in": "other"})
    variables = {"OUT": f"{in_tmp}/named/out", "DB": f"sqlite:///{in_tmp}/url/db", "HOME": "/tmp"}
    first, second = (written(EVALUATE, name=name, environment=variables) for name in "ab")
    own = f"{in_tmp}-own"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{in_tmp}/other/socket")
        listener.listen()
        connect = f"socket.socket(socket.AF_UNIX).connect_ex('{in_tmp}/other/socket')"
        assert await reply(runner, first, connect) == 0
    reads = f"[read('{in_tmp}/' + each + '/in') for each in ('named', 'url', 'other')]"
    assert await reply(runner, first, reads) == ["named", "in a URL", None]
    await reply(runner, first, f"[open(p, 'w').write('x') for p in ('{own}', os.getenv('OUT'))]")
    assert (in_tmp / "named/out").read_text() == "x"
    assert [await reply(runner, each, f"read('{own}')") for each in (first, second)] == ["x", None]
    assert not await asyncio.to_thread(os.path.exists, own)
    shared = written(EVALUATE, name="shared", shared_tmp=True)
    assert await reply(runner, shared, reads) == ["named", "in a URL", "other"]


async def test_emptying_tmp_spares_the_code_and_what_variables_name(runner, means, in_tmp):
    if not means.namespaces:
        pytest.skip("This system refuses namespaces.")
    source = """
import os, shutil
def handler(event, context):
    open("/tmp/own", "w").close()
    assert not os.path.exists(f"/tmp/{event}/unnamed"), "This is the machine's /tmp"
    shutil.rmtree("/tmp", ignore_errors=True)
    import late
    return [os.listdir("/tmp"), open(os.environ["DATA"]).read(), os.getcwd()]
"""
    write_files(in_tmp, {"code/app.py": source, "code/late.py": "", "named/data": "kept"})
    (in_tmp / "unnamed").touch()
    code = Handler("python", "app.handler", f"{in_tmp}/code")
    function = function_of(code, environment={"DATA": f"{in_tmp}/named/data"})
    assert await reply(runner, function, in_tmp.name) == [[in_tmp.name], "kept", code.directory]


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
async def test_node_traces_have_the_paths_that_the_developer_knows(runner, in_tmp):
    write_files(in_tmp, {"app.js": "exports.handler = async () => null.x"})
    result = await invoke(runner, function_of(Handler("node", "app.handler", str(in_tmp))))
    for text in (result.payload, result.output_tail):
        assert f"({in_tmp.resolve()}/app.js:1:" in text.decode()


@pytest.mark.parametrize("way", ["namespaces", "landlock"])
@pytest.mark.parametrize("data", ["data", "."])
async def test_secrets_are_hidden_even_among_the_code(
    runner, written, means, tmp_path, monkeypatch, way, data
):
    if not getattr(means, way):
        pytest.skip(f"This system refuses {way}.")
    monkeypatch.setattr(sandbox, "_means", [Means(**{way: True})])
    secrets = [f"{data}/master.key", f"{data}/keepq.db", "tls.key"]
    write_files(tmp_path, dict.fromkeys([*secrets, "public"], "text"))
    (tmp_path / "link").symlink_to(secrets[0])
    runner.sandbox.secrets = [tmp_path / data, tmp_path / "tls.key"]
    function = written(EVALUATE, environment={"KEY": str(tmp_path / secrets[0])})
    server = f"/proc/{os.getpid()}"
    with (tmp_path / secrets[1]).open() as held:
        paths = [*secrets, "link", f"{server}/environ", f"{server}/fd/{held.fileno()}"]
        paths += [f"{server}/root{tmp_path}/tls.key", str(tmp_path / secrets[0])]
        *hidden, public = await reply(runner, function, f"[*map(read, {[*paths, 'public']})]")
    assert (hidden, public) == ([None] * len(paths), "text")
    own = "os.environ['TMPDIR'] + '/x'"
    assert await reply(runner, function, f"[open({own}, 'w').write('x'), read({own})]") == [1, "x"]


async def test_old_code_never_runs_after_new_code(runner, written, tmp_path):
    source = "import time\ndef handler(event, context): time.sleep(0.05); return {}"
    function = written(source.format(1))
    assert await reply(runner, function) == 1
    (tmp_path / "written_by_a_handler.py").touch()
    assert (await runner.loaded_code(function.address)).changed_files == []
    written(source.format(2))
    loaded = await runner.loaded_code(function.address)
    assert loaded.changed_files == [str(tmp_path / "app.py")]
    assert await asyncio.gather(reply(runner, function), reply(runner, function)) == [1, 2]
    assert await asyncio.gather(*(reply(runner, function) for _ in range(4))) == [2] * 4


async def test_code_that_a_cleaner_removed_is_unpacked_again(runner, uploaded):
    source = "import os\ndef handler(event, context): return open('note').read() and os.getcwd()"
    function = uploaded("python3.99", {"app.py": source, "note": "text"})
    shutil.rmtree(Path(await reply(runner, function)).parent)
    await asyncio.to_thread(os.remove, await reply(runner, function) + "/note")
    assert (await error(runner, function))["errorType"] == "FileNotFoundError"
    assert await reply(runner, function)


def test_memory_is_held_to_a_share_or_like_aws_to_the_size(start_server, tmp_path, monkeypatch):
    if not Path("/proc/self/statm").exists():
        pytest.skip("Only Linux says what a process uses.")
    monkeypatch.setattr("keepq.services.lambda_.runtime.memory.machine_bytes", lambda: 300 * 2**20)
    source = """
import time
kept = []
def handler(event, context):
    kept.append(b"x" * event["mb"] * 2**20)
    time.sleep(event["s"])
"""
    declared = "".join(
        f'[functions.{name}]\nhandler = "app.handler"\ntimeout = 20\n' for name in "ab"
    )
    write_files(tmp_path, {"app.py": source, "keepq.toml": declared})

    def error_type(server, name, mb, s=0):
        event = json.dumps({"mb": mb, "s": s})
        answer = server.client("lambda").invoke(FunctionName=name, Payload=event)
        return (json.load(answer["Payload"]) or {}).get("errorType")

    server = start_server(config=tmp_path / "keepq.toml")
    assert (error_type(server, "a", 30), error_type(server, "b", 140)) == (None, None)
    assert error_type(server, "b", 50, s=20) == "Runtime.OutOfMemory"
    assert error_type(server, "b", 1) is None
    strict = start_server(config=tmp_path / "keepq.toml", like_aws=True)
    assert error_type(strict, "a", 140) == "Runtime.OutOfMemory"
