"""What functions print, as CloudWatch Logs serves it."""

import json
import logging
import re

import pytest

from keepq.store.items import DiskLow
from tests.support.functions import create, invoke, zipped

GROUP = {"logGroupName": "/aws/lambda/f"}
OBEYS = zipped("import os\n\ndef handler(event, context):\n    exec(event)")


def messages(logs, **options):
    pages = logs.get_paginator("filter_log_events").paginate(**GROUP | options)
    return [event["message"] for page in pages for event in page["events"]]


@pytest.fixture
def start(start_server):
    def start(config=None, **options):
        server = start_server(allow_code_upload=True, **options)
        create(server.client("lambda"), Code={"ZipFile": OBEYS}, **config or {})
        return server, server.client("lambda"), server.client("logs")

    return start


def test_output_is_framed_as_on_lambda_encrypted_and_there_after_a_restart(
    start, start_server, tmp_path, caplog
):
    caplog.set_level(logging.INFO)
    server, functions, _ = start(data=tmp_path)
    code = "print('hunter2', context.log_stream_name); print('one\\rtwo', end='')"
    first = invoke(functions, code)["ResponseMetadata"]["RequestId"]
    invoke(functions, "os._exit(3)")
    server.stop()
    assert "hunter2" not in caplog.text
    assert not any(
        b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()
    )

    logs = start_server(data=tmp_path).client("logs")
    [stream] = [each["logStreamName"] for each in logs.describe_log_streams(**GROUP)["logStreams"]]
    *lines, report, _, crash, _, crash_report = messages(logs)
    assert lines == [
        f"START RequestId: {first} Version: $LATEST\n",
        f"hunter2 {stream}\n",
        "one\ntwo\n",
        f"END RequestId: {first}\n",
    ]
    assert re.fullmatch(
        rf"REPORT RequestId: {first}\tDuration: [\d.]+ ms\tBilled Duration: \d+ ms\t"
        r"Memory Size: 128 MB\tMax Memory Used: \d+ MB\tInit Duration: [\d.]+ ms\t\n",
        report,
    )
    assert crash.endswith("exit status 3\n") and "Init" not in crash_report
    assert crash_report.endswith("Status: error\tError Type: Runtime.ExitError\n")


def test_a_logging_config_chooses_group_and_format(start):
    config = {"LoggingConfig": {"LogGroup": "shared", "LogFormat": "JSON"}}
    _, functions, logs = start(config)
    invoke(functions, "print(context.log_group_name, os.environ['AWS_LAMBDA_LOG_FORMAT'])")
    started, printed, report = messages(logs, logGroupName="shared")
    assert printed == "shared JSON\n"
    assert [json.loads(each)["type"] for each in (started, report)] == [
        "platform.start",
        "platform.report",
    ]


def test_an_option_copies_output_to_the_servers_log_as_harmless_text(serve):
    server = serve("--ephemeral", "--allow-code-upload", "--log-function-output")
    create(server.client("lambda"), Code={"ZipFile": OBEYS})
    reply = invoke(server.client("lambda"), r"print('said\xa0\x1b[2J')")
    assert rf"INFO f {reply['ResponseMetadata']['RequestId']} said \x1b[2J" in server.log()


def test_a_flood_is_dropped_and_counted_to_the_line(start):
    _, functions, logs = start(limits={"max_log_bytes_per_second": 10_000})
    assert "FunctionError" not in invoke(functions, "print('y\\n' * 1_000_000, end='')")
    found = messages(logs)
    dropped = sum(map(int, re.findall(r"keepq dropped (\d+) lines", "".join(found))))
    assert 0 < found.count("y\n") == 1_000_000 - dropped < 10_000
    assert any(each.startswith("REPORT") for each in found)


def test_output_gives_way_when_the_disk_is_low(start, monkeypatch, caplog):
    server, functions, logs = start()
    logs.create_log_group(**GROUP)

    async def refuse(changes):
        raise DiskLow

    with monkeypatch.context() as patch:
        patch.setattr(server._run.server.core.store, "write", refuse)
        assert "FunctionError" not in invoke(functions, "print('lost')")
        assert messages(logs) == []
    assert "dropped: the disk was low" in caplog.text
    invoke(functions, "print('kept')")
    assert messages(logs, filterPattern="?lost ?kept") == ["kept\n"]
