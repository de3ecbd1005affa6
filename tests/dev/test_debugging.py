"""These wait in real time, since a handler's timeout does not follow the server's clock."""

import json
import re
import socket
import time
from urllib.request import urlopen

import aiohttp
import pytest

from tests.support.postgres import find_program

PAST_THE_TIMEOUT_S = 1.3


def test_a_breakpoint_takes_the_terminal_and_its_batch_stays_hidden(start_dev, tmp_path):
    (tmp_path / "app.py").write_text(
        "def handler(event, context):\n"
        "    print('before')\n"
        "    breakpoint()\n"
        "    print('stepped')\n"
        "    return context.get_remaining_time_in_millis() > 0\n"
    )
    dev = start_dev("--ephemeral", "--test-controls", settings="timeout = 1")
    dev.send("seven")
    assert "| before" in dev.shows("(Pdb) ")
    for _ in range(2):  # Together they pass the 15 s for which the batch was hidden at first.
        urlopen(f"{dev.url}/_keepq/test/advance", b'{"seconds": 9}').close()
        assert "Messages" not in dev.sqs.receive_message(QueueUrl="jobs")
        time.sleep(PAST_THE_TIMEOUT_S)
    dev.type("p event['Records'][0]['body'].upper()")
    dev.shows("'SEVEN'")
    dev.type("until 5")
    dev.shows("stepped\n")
    dev.type("c")
    assert "work ok" in dev.shows("-> true")
    assert dev.log().count("is paused in pdb") == 1

    dev.send("left paused")
    dev.shows("(Pdb) ")
    assert dev.terminate() == 0
    assert "Traceback" not in dev.log()


def test_elsewhere_a_breakpoint_fails_with_its_cause(start_server, tmp_path):
    (tmp_path / "app.py").write_text("def handler(event, context): breakpoint()")
    (tmp_path / "keepq.toml").write_text('[functions.work]\nhandler = "app.handler"')
    reply = (
        start_server(config=tmp_path / "keepq.toml").client("lambda").invoke(FunctionName="work")
    )
    assert "only under `keepq dev`" in json.load(reply["Payload"])["errorMessage"]


def test_debugpy_may_wait_and_pause(start_dev, tmp_path):
    (tmp_path / "app.py").write_text(
        "import debugpy\n"
        "print('port', debugpy.listen(('127.0.0.1', 0))[1], 'listens')\n"
        "debugpy.wait_for_client()\n"
        "def handler(event, context):\n"
        "    debugpy.breakpoint()\n"
        "    return 'went on'\n"
    )
    dev = start_dev("--ephemeral", settings="timeout = 1")
    port = int(re.search(r"port (\d+)", dev.shows(" listens"))[1])
    with socket.create_connection(("127.0.0.1", port), 30) as editor, editor.makefile("rb") as file:

        def request(command, **arguments):
            body = json.dumps(
                {"seq": 1, "type": "request", "command": command, "arguments": arguments}
            )
            editor.sendall(f"Content-Length: {len(body)}\r\n\r\n{body}".encode())

        def await_event(name):
            while True:
                length, _ = int(file.readline().split()[1]), file.readline()
                if (message := json.loads(file.read(length))).get("event") == name:
                    return message.get("body")

        request("initialize", adapterID="test")
        request("attach", justMyCode=True)
        await_event("initialized")
        request("configurationDone")
        dev.send("1")
        thread = await_event("stopped")["threadId"]
        dev.shows("work is paused in a debugger")
        time.sleep(PAST_THE_TIMEOUT_S)
        request("continue", threadId=thread)
        assert "FAILED" not in dev.shows('-> "went on"')


@pytest.mark.skipif(find_program("node") is None, reason="Node is not installed")
async def test_nodes_inspector_stops_the_timeout_only_while_it_pauses(start_dev, tmp_path):
    (tmp_path / "app.js").write_text(
        "exports.handler = async ({ Records: [{ body }] }, context) => {\n"
        "  if (body === 'hang') await new Promise((done) => setTimeout(done, 60000));\n"
        "  if (body === 'exit') process.exit(3);\n"
        "  debugger;\n"
        "  return context.getRemainingTimeInMillis() > 0;\n"
        "};"
    )
    settings = 'runtime = "node"\ntimeout = 1\nenvironment.NODE_OPTIONS = "--inspect=127.0.0.1:0"'
    dev = start_dev("--ephemeral", settings=settings)
    dev.send("stop")
    dev.shows("work is paused for the debugger at ")
    url = dev.shows(". Its timeout").removesuffix(". Its timeout")
    time.sleep(PAST_THE_TIMEOUT_S)  # noqa: ASYNC251
    async with aiohttp.ClientSession() as session, session.ws_connect(url) as editor:
        await editor.send_json({"id": 1, "method": "Debugger.enable"})
        await editor.send_json({"id": 2, "method": "Debugger.resume"})
        assert "FAILED" not in dev.shows("-> true")
    dev.send("hang")
    dev.shows("FAILED: Sandbox.Timedout")
    dev.send("exit")
    assert "Timedout" not in dev.shows("exit status 3")
