"""Local, Keys and Open servers, and what a server believes about where a request came from."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from keepq.base.errors import StartupError
from keepq.testing.server import throwaway_master_key_file
from tests.auth.test_signatures import sign
from tests.support.http import call_json, call_query, request
from tests.support.processes import run_keepq

KEYS = "/_keepq/api/access-keys"


def open_queue(sqs, condition=None):
    statement = {"Effect": "Allow", "Principal": "*", "Action": "sqs:*", "Resource": "*"}
    statement |= {"Condition": condition} if condition else {}
    policy = json.dumps({"Statement": [statement]})
    sqs.create_queue(QueueName="open", Attributes={"Policy": policy})


def send(server, headers=None):
    form = {"MessageBody": "hello"}
    return call_query(server, "SendMessage", form, path="/000000000000/open", headers=headers)


def credentials(key):
    return {
        "aws_access_key_id": key["AccessKeyId"],
        "aws_secret_access_key": key["SecretAccessKey"],
    }


def test_the_first_key_closes_a_local_server_for_good(start_server, tmp_path):
    server = start_server(tmp_path)
    assert call_json(server, "ListQueues", {}).status == 200
    key = request(server, "POST", KEYS, '{"Admin": true}').json
    assert call_json(server, "ListQueues", {}).error == (403, "AccessDenied")
    server.client("sqs", **credentials(key)).list_queues()
    server.stop()
    with pytest.raises(StartupError, match="--no-auth"):
        start_server(tmp_path, no_auth=True)


@pytest.mark.sqlite_only
def test_an_unsigned_request_gets_only_what_a_queues_policy_grants(server, sqs):
    open_queue(sqs)
    browser = {"Host": "queue.example.com", "Origin": "https://a.test", "Forwarded": "for=x"}
    assert send(server, browser).status == 200
    assert send(server, {"Host": "not/a/host"}).status == 403
    for action in ("CreateQueue", "ListQueues", "DeleteQueue", "ListMessageMoveTasks"):
        body = {"QueueName": "new", "QueueUrl": "/000000000000/open"}
        assert call_json(server, action, body).error == (403, "AccessDenied")
    assert call_query(server, "GetCallerIdentity").error == (403, "MissingAuthenticationToken")
    for path in ("/2015-03-31/functions", "/_keepq/api/queues/open/messages"):
        assert request(server, "GET", path).status == 403
    assert request(server, "GET", "/_keepq/health").json == {"status": "up"}


@pytest.mark.sqlite_only
@pytest.mark.parametrize("trusted", [[], ["127.0.0.1", "10.0.0.0/8"]])
def test_forwarded_headers_count_only_from_trusted_proxies(start_keyed_server, trusted):
    server = start_keyed_server(trusted_proxy=trusted)
    condition = {
        "IpAddress": {"aws:SourceIp": "192.0.2.0/24"},
        "Bool": {"aws:SecureTransport": "true"},
    }
    open_queue(server.client("sqs"), condition)
    admitted = {
        ("192.0.2.1", "https"): True,
        ("198.51.100.1, 192.0.2.1:4711, 10.1.1.1", "https"): True,
        ("::ffff:192.0.2.1", "https"): True,
        ("192.0.2.1, 198.51.100.1", "https"): False,
        ("192.0.2.1, unknown", "https"): False,
        ("192.0.2.1", "https, http"): False,
    }
    for (hops, scheme), expected in admitted.items():
        reply = send(server, {"X-Forwarded-For": hops, "X-Forwarded-Proto": scheme})
        assert reply.status == (200 if expected and trusted else 403), hops


def test_a_waiting_poll_takes_nothing_once_its_key_is_revoked(server, sqs):
    sqs.create_queue(QueueName="jobs")
    key = request(server, **sign(server, KEYS, "{}", service="keepq")).json
    user = server.client("sqs", **credentials(key))
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(user.receive_message, QueueUrl="jobs", WaitTimeSeconds=20)
        with pytest.raises(TimeoutError):
            poll.result(0.3)
        path = f"{KEYS}/{key['AccessKeyId']}"
        request(server, **sign(server, path, "", method="DELETE", service="keepq"))
        sqs.send_message(QueueUrl="jobs", MessageBody="secret")
        assert poll.exception(5) or "Messages" not in poll.result()
    assert sqs.receive_message(QueueUrl="jobs")["Messages"]


def test_a_store_must_have_keys_to_listen_beyond_loopback(serve, store_flags, tmp_path, admin_env):
    flags = [*store_flags(tmp_path / "data"), f"--master-key-file={throwaway_master_key_file()}"]
    serve(*flags).terminate()
    refused = run_keepq("serve", *flags, "--host=0.0.0.0", "--port=0", cwd=tmp_path)
    assert "KEEPQ_ADMIN_ACCESS_KEY_ID" in refused.stderr
    serve(*flags, env=admin_env).terminate()
    assert call_json(serve(*flags, "--host=0.0.0.0"), "ListQueues", {}).status == 403
