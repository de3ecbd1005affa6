"""Holds every route of the console to the same rules."""

import pytest

from keepq.console.app import PAGES
from tests.console.handlers import HOSTILE, failing_config
from tests.support.accounts import ADMIN_KEY, OTHER, Key, allow, arn
from tests.support.console import CONSOLE, Visitor

QUEUE = "queues/{account}/{region}/{name}"
FUNCTION = "functions/{account}/{region}/{name}"
MAPPING = "mappings/{account}/{region}/{name}"
DISCARDED = "discarded/{kind}/{account}/{region}/{name:path}"

# What a key with no rights gets.
ROUTES = {
    ("GET", "login"): 303,
    ("POST", "login"): 403,
    ("GET", "form-token"): 200,
    ("GET", ""): 200,
    ("GET", "queues/new"): 200,
    ("POST", "queues/new"): 403,
    ("GET", "functions"): 200,
    ("GET", FUNCTION): 403,
    ("POST", FUNCTION): 403,
    ("POST", "reload"): 403,
    ("GET", MAPPING): 403,
    ("POST", MAPPING): 403,
    ("GET", "buckets"): 200,
    ("GET", "buckets/{name}"): 403,
    ("GET", "stacks"): 200,
    ("GET", "stacks/{account}/{region}/{name}"): 403,
    ("GET", "alarms"): 200,
    ("GET", "schedules"): 200,
    ("GET", "map"): 200,
    ("GET", QUEUE): 403,
    ("GET", QUEUE + "/presence"): 403,
    ("GET", QUEUE + "/groups"): 403,
    ("GET", QUEUE + "/messages"): 403,
    ("GET", QUEUE + "/matches"): 403,
    ("GET", QUEUE + "/messages/{message_id}"): 403,
    ("GET", QUEUE + "/messages/{message_id}/body"): 403,
    ("POST", QUEUE + "/messages/{message_id}"): 403,
    ("GET", QUEUE + "/dead-letters"): 403,
    ("POST", QUEUE + "/redrive"): 403,
    ("POST", QUEUE + "/delete-messages"): 403,
    ("POST", QUEUE + "/release"): 403,
    ("GET", QUEUE + "/send"): 403,
    ("POST", QUEUE + "/send"): 403,
    ("GET", QUEUE + "/settings"): 403,
    ("POST", QUEUE + "/settings"): 403,
    ("POST", QUEUE + "/purge"): 403,
    ("POST", QUEUE + "/delete"): 403,
    ("GET", "discarded"): 200,
    ("GET", DISCARDED + "/messages"): 403,
    ("GET", DISCARDED + "/matches"): 403,
    ("GET", DISCARDED + "/messages/{message_id}"): 403,
    ("GET", DISCARDED + "/messages/{message_id}/body"): 403,
    ("POST", DISCARDED + "/redrive"): 403,
    ("POST", DISCARDED + "/delete-messages"): 403,
    ("POST", "logout"): 303,
}
FIELDS = {"name": "made", "enabled": "false", "body": "text", "scope": "all"}


@pytest.fixture
def key():
    return ADMIN_KEY


@pytest.fixture
def server(start_server, tmp_path, key):
    return start_server(config=failing_config(tmp_path), admin_key=key)


@pytest.fixture
def routes(server, sqs):
    """The table, with paths to things that exist."""
    url = f"{server.url}/000000000000/orders-dead"
    message_id = sqs.send_message(QueueUrl=url, MessageBody=HOSTILE)["MessageId"]
    [mapping] = server.client("lambda").list_event_source_mappings()["EventSourceMappings"]
    names = {"queues": "orders-dead", "functions": "ship", "mappings": mapping["UUID"]}
    where = {"account": "000000000000", "region": "us-east-1", "message_id": message_id}
    sns = server.client("sns")
    topic = sns.create_topic(Name="news")["TopicArn"]
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=arn("gone"))
    sns.publish(TopicArn=topic, Message=HOSTILE)
    s3, names["buckets"] = server.client("s3"), "photos"
    s3.create_bucket(Bucket="photos")
    s3.put_object(Bucket="photos", Key=HOSTILE)
    names["stacks"] = "shop"
    names["discarded"], where["kind"] = "news", "topic"

    def filled(path):
        return path.replace(":path", "").format(name=names.get(path.partition("/")[0]), **where)

    yield [(method, filled(path), status) for (method, path), status in ROUTES.items()]
    assert [each["Body"] for each in sqs.receive_message(QueueUrl=url)["Messages"]] == [HOSTILE]


def test_the_table_has_every_route():
    assert set(ROUTES) == {(page.method, page.path) for page in PAGES}


def test_every_route_but_the_login_needs_one(server, routes):
    visitor = Visitor(server)
    for method, path, _ in routes:
        if path != "login":
            reply = visitor.get(path) if method == "GET" else visitor.post(path, **FIELDS)
            assert reply.headers["location"].startswith(f"{CONSOLE}login?"), (method, path)


def test_a_key_without_rights_sees_and_does_nothing(server, routes):
    visitor = Visitor(server, Key(server, allow("sns:Publish")).pair)
    statuses = []
    for method, path, _ in routes:
        reply = visitor.get(path) if method == "GET" else visitor.post(path, **FIELDS)
        statuses.append((method, path, reply.status))
        assert "onerror" not in reply.text, (method, path)
        assert reply.status != 200 or "us-east-1/" not in reply.text, (method, path)
    assert statuses == routes


def test_another_account_sees_nothing(server, routes):
    visitor = Visitor(server, Key(server, account=OTHER).pair)
    for method, path, _ in routes:
        if method == "GET":
            reply = visitor.get(path)
            assert "onerror" not in reply.text, path
            assert reply.status != 200 or "000000000000" not in reply.text, path


@pytest.mark.parametrize("key", [None, ADMIN_KEY], ids=["local", "keys"])
def test_every_post_needs_this_browsers_token_and_site(server, routes, key):
    visitor = Visitor(server, key)
    attempts = [
        ("", {}),
        (Visitor(server, key).token(), {}),
        (visitor.token(), {"Sec-Fetch-Site": "same-site"}),
    ]
    for method, path, _ in routes:
        for token, headers in attempts if method == "POST" else []:
            reply = visitor.request("POST", path, FIELDS | {"csrf": token}, headers)
            assert reply.status == 403 and "another site" in reply.text, path


def test_every_page_is_uncached_unframed_and_escapes_messages(server, routes):
    visitor = Visitor(server, ADMIN_KEY)
    for method, path, _ in routes:
        if method == "GET":
            reply = visitor.get(path)
            policy = reply.headers["content-security-policy"]
            assert reply.status < 500, path
            assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy, path
            assert "unsafe" not in policy and reply.headers["cache-control"] == "no-store", path
            if "html" in reply.headers.get("content-type", ""):
                assert HOSTILE not in reply.text and " style=" not in reply.text, path
