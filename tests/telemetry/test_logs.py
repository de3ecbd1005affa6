import json
import logging
import subprocess
import sys
from contextvars import copy_context

import pytest
from botocore.exceptions import ClientError

from keepq.telemetry import logs
from tests.support.processes import run_keepq


def test_logged_text_can_neither_forge_a_line_nor_drive_the_terminal():
    code = r"""
import logging
from keepq.telemetry.logs import log_to_stderr
log_to_stderr()
text = "a\nFORGED \x1b[2J\u202e"
logging.getLogger("keepq.http").info("name %s", text, exc_info=ValueError(text))
"""
    log = subprocess.check_output([sys.executable, "-c", code], stderr=subprocess.STDOUT, text=True)
    record, *exception = log.splitlines()
    assert record.endswith(r"Z INFO name a\nFORGED \x1b[2J\u202e")
    assert exception == ["  ValueError: a", r"  FORGED \x1b[2J\u202e"]


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_a_log_line_carries_the_request_id_that_the_client_got(serve, log_format):
    server = serve("--ephemeral", "--log-format", log_format)
    server.client().create_queue(QueueName="q")
    with pytest.raises(ClientError) as caught:
        server.client(region_name="eu-west-1").get_queue_url(QueueName="q")
    request_id = caught.value.response["ResponseMetadata"]["RequestId"]

    first, *_, last = server.log().splitlines()
    assert "request_id" not in first
    if log_format == "text":
        assert last.endswith(f"exists only in us-east-1 request_id={request_id}")
    else:
        assert json.loads(first).keys() == {"time", "level", "logger", "message"}
        assert json.loads(last)["request_id"] == request_id


def test_a_job_that_outlasts_its_request_no_longer_has_its_id():
    with logs.RequestScope() as scope:
        job = copy_context()
        assert job.run(logs.request_id) == scope.request_id
    assert job.run(logs.request_id) != scope.request_id


def test_json_keeps_control_characters_off_the_terminal():
    text = "a\nb\x1b[2J\x7f\x9b"
    line = logs._JsonFormatter().format(logging.makeLogRecord({"msg": text}))
    assert line.isprintable()
    assert json.loads(line)["message"] == text


def test_an_unknown_log_format_names_the_known_ones(tmp_path):
    result = run_keepq("serve", "--log-format", "xml", cwd=tmp_path)
    assert result.returncode == 1
    assert "text or json" in result.stderr
