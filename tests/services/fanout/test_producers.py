"""The requests in docs/producers.md, which is read for its documents, on a server with keys."""

import hashlib
import json
import re
from pathlib import Path
from urllib.parse import quote_plus, unquote_plus

import pytest

from tests.support.accounts import ADMIN_KEY, HOME, Key, allow, refused, request, set_policy

PAGE = (Path(__file__).parents[3] / "docs" / "producers.md").read_text(encoding="utf-8")
[SENDER_POLICY] = re.findall(r"```json\n(.*?)```", PAGE, re.DOTALL)
NOTIFICATION = json.dumps({"Records": [{"s3": {"object": {"key": "2026/summer+caf%C3%A9.jpg"}}}]})
[GATEWAY_POLICY] = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
[TASK_CALL] = re.findall(r"```http\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def store_kind():
    return "sqlite"


@pytest.fixture
def server(start_server):
    return start_server(admin_key=ADMIN_KEY)


@pytest.fixture
def inbox(sqs):
    return sqs.create_queue(QueueName="inbox")["QueueUrl"]


@pytest.fixture
def sender(server):
    return Key(server, *json.loads(SENDER_POLICY)["Statement"])


def bodies(sqs, url):
    reply = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10)
    return [message["Body"] for message in reply.get("Messages", [])]


def post_webhook(server, key, text):
    """What a gateway's template makes of a webhook. `text` is pasted in as it is."""
    form = f"Action=SendMessage&MessageBody={text}".encode()
    headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
    status, reply = request(server, key, "sqs", "POST", f"/{HOME}/inbox", form, headers)
    return status, json.loads(reply)


def test_an_object_store_sends_its_notifications_with_a_key_of_its_own(sqs, inbox, sender):
    greeting = json.dumps({"Service": "Amazon S3", "Event": "s3:TestEvent", "Bucket": "photos"})
    store = sender.client()
    for body in (greeting, NOTIFICATION):
        store.send_message(QueueUrl=inbox, MessageBody=body)
    with refused():
        store.receive_message(QueueUrl=inbox)

    received = bodies(sqs, inbox)
    assert received == [greeting, NOTIFICATION]
    records = [record for body in received for record in json.loads(body).get("Records", [])]
    keys = [unquote_plus(record["s3"]["object"]["key"]) for record in records]
    assert keys == ["2026/summer café.jpg"]


def test_a_policy_for_the_s3_service_admits_no_outside_store(server, sqs, inbox):
    from_bucket = {"ArnLike": {"aws:SourceArn": "arn:aws:s3:::photos"}}
    service = {"Service": "s3.amazonaws.com"}
    set_policy(sqs, inbox, allow("sqs:SendMessage", Principal=service, Condition=from_bucket))

    assert post_webhook(server, None, quote_plus(NOTIFICATION))[0] == 403
    assert bodies(sqs, inbox) == []


def test_an_escaped_webhook_arrives_as_it_was_posted(server, sqs, inbox, sender):
    webhook = '{"note": "fish & chips + 10% tip", "to": "café&Action=PurgeQueue"}\r\n'

    status, reply = post_webhook(server, sender.pair, quote_plus(webhook))

    assert status == 200
    result = reply["SendMessageResponse"]["SendMessageResult"]
    assert result["MD5OfMessageBody"] == hashlib.md5(webhook.encode()).hexdigest()
    assert bodies(sqs, inbox) == [webhook]


def test_an_unescaped_webhook_is_changed_or_refused(server, sqs, inbox, sender):
    for text in ("fish & chips", "+44 20", "a%20b"):
        assert post_webhook(server, sender.pair, text)[0] == 200
    for text, refusal in [
        ("10% tip", (400, "MalformedQueryString")),
        ("x&Action=PurgeQueue", (403, "AccessDenied")),
    ]:
        status, reply = post_webhook(server, sender.pair, text)
        assert (status, reply["Error"]["Code"]) == refusal

    assert bodies(sqs, inbox) == ["fish ", " 44 20", "a b"]


@pytest.mark.parametrize(
    ("network", "status", "stored"), [("127.0.0.0/8", 200, ["ping"]), ("10.0.4.0/24", 403, [])]
)
def test_an_unsigned_gateway_is_admitted_by_its_address(
    start_server, tmp_path, network, status, stored
):
    config = tmp_path / "keepq.toml"
    config.write_text(GATEWAY_POLICY.replace("10.0.4.0/24", network))
    server = start_server(admin_key=ADMIN_KEY, config=config)

    assert post_webhook(server, None, "ping")[0] == status
    assert bodies(server.client("sqs"), "inbox") == stored


def test_a_task_token_reaches_the_next_worker_when_the_first_dies(server, sqs, inbox, sender):
    head, call = TASK_CALL.split("\n\n")
    headers = dict(line.split(": ") for line in head.splitlines()[1:])

    status, reply = request(server, sender.pair, "sqs", "POST", "/", call.encode(), headers)

    assert status == 200
    [task] = bodies(sqs, inbox)
    assert json.loads(task) == {"Input": {"order": 1042}, "TaskToken": "AQCEAAAAKgAAAAMA+/8="}
    assert json.loads(reply)["MD5OfMessageBody"] == hashlib.md5(task.encode()).hexdigest()
    server.advance(30)
    assert bodies(sqs, inbox) == [task]
