import json
import logging
from contextvars import copy_context

import pytest
from botocore.exceptions import ClientError

from keepq.telemetry import logs
from tests.support.accounts import request
from tests.support.metrics import Scrape
from tests.support.processes import run_keepq

TOKEN = "the-scrapers-token"
KEYS = {"KEEPQ_ADMIN_ACCESS_KEY_ID": "admin", "KEEPQ_ADMIN_SECRET_ACCESS_KEY": "a-long-secret" * 3}


@pytest.fixture
def store_kind():
    return "sqlite"


def status(server, path, authorization):
    return request(server, None, "keepq", "GET", path, headers={"Authorization": authorization})[0]


def test_the_token_opens_metrics_and_nothing_else(serve):
    server = serve("--ephemeral", env=KEYS | {"KEEPQ_METRICS_TOKEN": TOKEN + "\n"})

    assert Scrape(server.url, {"Authorization": f"Bearer {TOKEN}"}).value("keepq_store_up") == 1
    for wrong in ("Bearer", f"Bearer {TOKEN}x", "Bearer é"):
        assert status(server, "/_keepq/metrics", wrong) == 403
    for path in ("/_keepq/api/access-keys", "/?Action=ListQueues", "/2015-03-31/functions"):
        assert status(server, path, f"Bearer {TOKEN}") in (400, 403)
    assert "KEEPQ_METRICS_TOKEN" not in server.log()
    assert TOKEN not in server.log()


def test_workers_on_one_port_keep_their_counters_apart(serve, database_url):
    server = serve("--database", database_url, "--workers", "2")
    server.client().create_queue(QueueName="q")
    samples = [sample for _ in range(30) for sample in Scrape(server.url).samples]

    def workers(name):
        return {sample.labels.get("worker") for sample in samples if sample.name == name}

    assert len(workers("keepq_store_up")) == 2
    assert workers("keepq_queue_messages_ready") == {None}


def test_no_bearer_gets_in_where_no_token_is_set(start_server):
    server = start_server(admin_key=tuple(KEYS.values()))
    assert {status(server, "/_keepq/metrics", each) for each in ("Bearer", "Bearer None")} == {403}


def test_without_keys_a_browser_may_open_metrics_but_another_site_may_not(server):
    def opened_from(site):
        headers = {"Sec-Fetch-Site": site}
        return request(server, None, "keepq", "GET", "/_keepq/metrics", headers=headers)[0]

    assert (opened_from("none"), opened_from("cross-site")) == (200, 403)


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
