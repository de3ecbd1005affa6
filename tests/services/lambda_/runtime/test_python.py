import json
import sys

import pytest

from keepq.services.lambda_.documents import Command
from tests.services.lambda_.runtime.support import SERVER_URL, error, function_of, invoke, reply

DESCRIBE = """
import os, sys
def handler(event, context):
    return {
        "event": event, "env": dict(os.environ), "path": sys.path,
        "context": [context.aws_request_id, context.function_name, context.function_version,
                    context.invoked_function_arn, context.memory_limit_in_mb,
                    context.client_context.custom],
        "remaining_ms": context.get_remaining_time_in_millis(),
    }
"""


@pytest.mark.parametrize("runtime", ["ours", "awslambdaric"])
async def test_a_handler_gets_lambdas_context_and_none_of_the_servers_variables(
    runner, written, tmp_path, monkeypatch, runtime
):
    monkeypatch.setenv("KEEPQ_ADMIN_SECRET_ACCESS_KEY", "servers-own")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "servers-own")
    function = written(DESCRIBE, environment={"BUCKET": "photos"})
    if runtime == "awslambdaric":
        pytest.importorskip("awslambdaric")
        command = Command((sys.executable, "-m", "awslambdaric", "app.handler"), str(tmp_path))
        function = function_of(command, environment={"BUCKET": "photos"})
    for request_id in ("cold", "warm"):
        options = {"request_id": request_id, "client_context": '{"custom":\n{"k": "é"}}'}
        seen = await reply(runner, function, {"snow": "☃"}, **options)
        assert seen["event"] == {"snow": "☃"}
        assert seen["context"] == [request_id, "work", "$LATEST", function.arn, "128", {"k": "é"}]
    assert 0 < seen["remaining_ms"] <= 20_000
    assert seen["path"][0] == str(tmp_path)
    assert "servers-own" not in json.dumps(seen)
    expected = {
        "BUCKET": "photos",
        "AWS_REGION": "eu-west-1",
        "AWS_ENDPOINT_URL": SERVER_URL,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    assert expected.items() <= seen["env"].items()


async def test_an_exception_is_reported_with_its_trace_and_the_worker_lives_on(runner, written):
    function = written("seen = []\ndef handler(n, _):\n    seen.append(n)\n    return 1 / n, seen")
    failure = await error(runner, function, 0, request_id="r")
    assert (failure["errorType"], failure["requestId"]) == ("ZeroDivisionError", "r")
    [frame] = failure["stackTrace"]
    assert 'app.py", line 4, in handler' in frame
    assert await reply(runner, function, 1) == [1, [0, 1]]


@pytest.mark.parametrize(
    ("source", "handler", "error_type"),
    [
        ("import missing_module", "app.handler", "Runtime.ImportModuleError"),
        ("def handler(:", "app.handler", "Runtime.UserCodeSyntaxError"),
        ("", "app.handler", "Runtime.HandlerNotFound"),
        ("", "app", "Runtime.MalformedHandlerName"),
        ("raise KeyError(1)", "app.handler", "KeyError"),
        ("raise SystemExit(3)", "app.handler", "Runtime.ExitError"),
        ("handler = lambda *_: object()", "app.handler", "Runtime.MarshalError"),
    ],
)
async def test_broken_code_fails_with_lambdas_type(runner, written, source, handler, error_type):
    assert (await error(runner, written(source, handler=handler)))["errorType"] == error_type


async def test_prints_and_log_records_are_kept_with_their_request_id(runner, written):
    function = written(
        "import logging\ndef handler(event, _):\n"
        "    logging.warning('logged')\n    print(event, end='')"
    )
    await invoke(runner, function, "one", request_id="a")
    tail = (await invoke(runner, function, "two", request_id="b")).output_tail
    assert tail.startswith(b"[WARNING]\t") and tail.endswith(b"\tb\tlogged\ntwo")
    printed = runner.output.lines(function.address)
    lines = [(each.request_id, each.text.split("\t")[-1]) for each in printed]
    assert lines == [("a", "logged"), ("a", "one"), ("b", "logged"), ("b", "two")]
