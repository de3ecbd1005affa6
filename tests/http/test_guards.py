from http.client import HTTPConnection

import pytest

from keepq.http.parser import HEADS_BEFORE_LAYOUT
from tests.support.http import call_json, call_query, request, signed

BROWSER = {"User-Agent": "Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0"}
PRESIGNED = {"X-Amz-Credential": "key/20260101/us-east-1/sqs/aws4_request"}


def admitted(server, headers, form=None):
    reply = call_query(server, "ListQueues", form, method="GET", headers=headers)
    assert reply.status == 200 or reply.error == (403, "AccessDenied")
    return reply.status == 200


def test_local_server_answers_to_loopback_names_only(server):
    good = ["localhost", "LOCALHOST.:80", "a.b.localhost:1", "127.0.0.2", "[::1]:9324"]
    bad = ["example.com", "localhost.example", "notlocalhost", "10.0.0.1", "localhost/x", "a@::1"]
    assert [host for host in good + bad if admitted(server, {"Host": host})] == good


def test_open_server_answers_to_addresses_short_names_and_allowed_ones(start_server):
    server = start_server(no_auth=True, allow_host=["Queue.Example"])
    good = ["10.0.0.1:9324", "[fd00::1]", "keepq:9324", "queue.example:443"]
    bad = ["other.example", "a.queue.example", "10.0.0.1.example"]
    assert [host for host in good + bad if admitted(server, {"Host": host})] == good


@pytest.mark.parametrize("no_auth", [False, True])
def test_proxied_requests_need_an_open_server(start_server, no_auth):
    server = start_server(no_auth=no_auth)
    for name in ["Forwarded", "X-Forwarded-For", "X-Forwarded-Anything"]:
        assert admitted(server, {name: "x"}) == no_auth


@pytest.mark.parametrize("no_auth", [False, True])
def test_another_sites_page_is_refused_even_if_it_signs(start_server, no_auth):
    server = start_server(no_auth=no_auth)
    for headers in [
        {"Origin": "https://example.com"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ]:
        reply = call_json(server, "CreateQueue", {"QueueName": "q"}, headers=headers | signed())
        assert reply.error == (403, "AccessDenied")
        assert request(server, "GET", "/_keepq/health", headers=headers).status == 403
    assert call_json(server, "ListQueues", {}).json == {}


def test_browser_must_sign_aws_calls_but_may_see_health(server):
    for headers in [{"Origin": server.url}, {"Sec-Fetch-Site": "none"}, BROWSER]:
        assert not admitted(server, headers)
        assert admitted(server, headers | signed())
        assert request(server, "GET", "/_keepq/health", headers=headers).status == 200


def test_presigned_url_counts_only_if_the_browser_says_where_it_came_from(server):
    assert admitted(server, BROWSER | {"Sec-Fetch-Site": "none"}, PRESIGNED)
    assert not admitted(server, BROWSER, PRESIGNED)


def test_verdict_on_one_request_does_not_admit_a_different_one(server, cleanup):
    connection = HTTPConnection("127.0.0.1", server.port)
    cleanup.callback(connection.close)
    call_json(server, "CreateQueue", {"QueueName": "jobs"})

    def list_queues(headers):
        connection.request("POST", "/", b"{}", {"X-Amz-Target": "AmazonSQS.ListQueues"} | headers)
        reply = connection.getresponse()
        return reply.status, b"jobs" in reply.read()

    usual = BROWSER | signed()
    elsewhere = {name: value.replace("us-east-1", "eu-west-1") for name, value in usual.items()}
    for _ in range(HEADS_BEFORE_LAYOUT):
        list_queues(usual)
    for headers, expected in [
        (usual | {"Host": "example.com"}, (403, False)),
        (usual | {"Origin": "https://example.com"}, (403, False)),
        (usual | {"X-Forwarded-For": "192.0.2.1"}, (403, False)),
        (BROWSER, (403, False)),
        (elsewhere, (200, False)),
    ]:
        assert [list_queues(usual), list_queues(usual)] == [(200, True)] * 2
        assert [list_queues(headers), list_queues(headers)] == [expected] * 2
