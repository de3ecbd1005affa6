"""Topics and buses in keepq.toml: what they deliver and grant, and what is said of mistakes."""

import json

import pytest
from botocore.exceptions import ClientError

from keepq.base.errors import StartupError
from keepq.declarations.toml import load_config
from tests.support.accounts import ADMIN_KEY, Key, allow, arn, deny, set_policy

TOPIC = "arn:aws:sns:us-east-1:000000000000:uploads"
QUEUES = """\
[queues.audit]
[queues.photos]
[queues.dead]
[queues."ledger.fifo"]
content_based_deduplication = true
[queues."plain.fifo"]
"""
ROUTES = """
[topics.uploads]
tags = { team = "café" }
subscriptions = [
  "audit",
  { queue = "photos", raw_message_delivery = true, dead_letter = "dead", \
filter_policy = { file = { kind = ["photo"] } }, filter_policy_scope = "MessageBody" },
]

[buses.shop.rules.placed]
pattern = '''
{"source": ["shop"], "detail": {"coupon": [null]}}
'''
targets = [
  "audit",
  { queue = "ledger.fifo", message_group_id = "all", input_path = "$.detail" },
  { queue = "photos", dead_letter = "dead", input_template = '{"n": <n>}', \
input_paths = { n = "$.detail.order" } },
]

[buses.default.rules.paused]
pattern = { source = ["shop"] }
enabled = false
targets = [{ queue = "audit", input = { seen = true } }]
"""
PHOTO = {"file": {"kind": "photo"}}
ORDER = {"order": 7, "coupon": None}


@pytest.fixture(params=["sqlite", "postgres"])
def store_kind(request):
    return request.param


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "keepq.toml"
    path.write_text(QUEUES + ROUTES, encoding="utf-8")
    return path


@pytest.fixture
def server(start_server, config):
    return start_server(config=config, admin_key=ADMIN_KEY)


def take(sqs, queue):
    reply = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10)
    return [json.loads(message["Body"]) for message in reply.get("Messages", [])]


def publish(publisher, message=PHOTO, **options):
    publisher.client("sns", **options).publish(TopicArn=TOPIC, Message=json.dumps(message))


def put_order(publisher, bus="shop", **options):
    entry = {"Source": "shop", "DetailType": "Placed", "Detail": json.dumps(ORDER)}
    events = publisher.client("events", **options)
    assert events.put_events(Entries=[entry | {"EventBusName": bus}])["FailedEntryCount"] == 0


def test_declared_subscriptions_deliver_with_keys_on_and_no_policy(server, sqs):
    video = {"file": {"kind": "video"}}
    publish(Key(server, allow("sns:Publish")))
    publish(server, video, region_name="eu-west-1")

    assert [json.loads(each["Message"]) for each in take(sqs, "audit")] == [PHOTO, video]
    assert take(sqs, "photos") == [PHOTO]
    tags = server.client("sns").list_tags_for_resource(ResourceArn=TOPIC)["Tags"]
    assert tags == [{"Key": "team", "Value": "café"}]


def test_declared_rules_deliver_with_keys_on_and_no_policy(server, sqs):
    put_order(Key(server, allow("events:PutEvents")), region_name="eu-west-1")
    put_order(server, bus="default")

    assert [event["detail"] for event in take(sqs, "audit")] == [ORDER]
    assert take(sqs, "ledger.fifo") == [ORDER]
    assert take(sqs, "photos") == [{"n": 7}]

    server.client("events").enable_rule(Name="paused")
    put_order(server, bus="default")
    assert take(sqs, "audit") == [{"seen": True}]


def test_the_file_grants_its_own_routes_and_nothing_else(server, sqs):
    server.client("sns").subscribe(TopicArn=TOPIC, Protocol="sqs", Endpoint=arn("dead"))
    added = [{"Id": "added", "Arn": arn("dead")}]
    server.client("events").put_targets(EventBusName="shop", Rule="placed", Targets=added)
    publish(server)
    put_order(server)
    with pytest.raises(ClientError, match="AuthorizationError"):
        publish(Key(server, allow("sqs:*")))

    assert len(take(sqs, "audit")) == 2
    assert take(sqs, "dead") == []


def test_a_denied_copy_goes_to_the_declared_dead_letter_queue(server, sqs):
    set_policy(sqs, "photos", deny("sqs:SendMessage", Principal="*"))
    publish(server)
    put_order(server)

    assert take(sqs, "photos") == []
    first, _ = take(sqs, "dead")
    assert first == PHOTO


def test_a_restart_keeps_routes_once_and_removes_dropped_ones(start_server, config, tmp_path):
    def copies_after_a_start():
        server = start_server(data=tmp_path / "data", config=config)
        publish(server)
        put_order(server)
        copies = take(server.client("sqs"), "audit")
        server.client("sqs").purge_queue(QueueUrl="audit")
        server.stop()
        return len(copies)

    assert [copies_after_a_start(), copies_after_a_start()] == [2, 2]
    config.write_text(QUEUES)
    assert copies_after_a_start() == 0


def test_a_file_saved_on_windows_declares_the_same_routes(config):
    clean = load_config({"config": config}, {})
    config.write_text(QUEUES + ROUTES, encoding="utf-8-sig", newline="\r\n")
    assert load_config({"config": config}, {}) == clean


def subscribed(keys):
    return f"topics.t.subscriptions = [{{ {keys} }}]"


def targeted(*targets):
    return f"buses.b.rules.r = {{ pattern.a = [1], targets = [{', '.join(targets)}] }}"


SUBSCRIPTION, TARGET = "topics.t.subscriptions[1]", "buses.b.rules.r.targets[1]"
MISTAKES = [
    ("topics.t.fifo = {}", "topics.t.fifo", 'Write [topics."t.fifo"]'),
    ('topics."a b" = {}', 'topics."a b"', "letters, digits"),
    ("topics.t.subscription = []", "topics.t.subscription", "Did you mean subscriptions?"),
    ("topics.t.maximum_message_size = 5", "topics.t.maximum_message_size", "1024"),
    ("topics.t.content_based_deduplication = true", "topics.t.content_based_deduplication", "fifo"),
    ("topics.t.policy = 'nonsense'", "topics.t.policy", "policy document"),
    ("topics.t.subscriptions = 'audit'", "topics.t.subscriptions", "a list"),
    ("topics.t.subscriptions = ['audit', 'audit']", "topics.t.subscriptions[2]", "already"),
    (subscribed("queue = 'audti'"), f"{SUBSCRIPTION}.queue", "did you mean audit?"),
    (subscribed("queue = 'plain.fifo'"), f"{SUBSCRIPTION}.queue", "a standard queue"),
    (subscribed("queue='audit', dead_letter='audit'"), f"{SUBSCRIPTION}.dead_letter", "another"),
    (subscribed("queue='audit', dead_letter='plain.fifo'"), f"{SUBSCRIPTION}.dead_letter", "kind"),
    (subscribed("queue='audit', filter_policy.a.b = [1]"), f"{SUBSCRIPTION}.filter_policy", "Body"),
    ('buses."a/b" = {}', 'buses."a/b"', "'/'"),
    ("buses.b.rules = [{}]", "buses.b.rules", "Write [buses.b.rules.NAME]"),
    ("buses.b.rules.r = {}", "buses.b.rules.r.pattern", "missing"),
    ("buses.b.rules.r.pattern.a = 'x'", "buses.b.rules.r.pattern", "an object or an array"),
    ("buses.b.rules.r.pattern.a = [2026-01-01]", "buses.b.rules.r.pattern", "quotes"),
    (targeted("'audit'", "'audit'"), "buses.b.rules.r.targets[2].id", "Set another"),
    (targeted(*[f"{{queue='audit', id='{n}'}}" for n in range(6)]), "buses.b.rules.r.targets", "5"),
    (targeted("'ledger.fifo'"), f"{TARGET}.message_group_id", "FIFO"),
    (targeted("{queue='plain.fifo', message_group_id='g'}"), f"{TARGET}.queue", "content_based"),
    (targeted("{queue='audit', dead_letter='plain.fifo'}"), f"{TARGET}.dead_letter", "not FIFO"),
    (targeted("{queue='audit', input='{'}"), f"{TARGET}.input", "JSON"),
    (targeted("{queue='audit', input_path='detail'}"), f"{TARGET}.input_path", "$.detail"),
    (targeted("{queue='audit', input={}, input_path='$'}"), f"{TARGET}.input_path", "Remove one"),
    (targeted("{queue='audit', input_template='[<x>]'}"), f"{TARGET}.input_template", "paths"),
    (targeted("{queue='audit', input_paths.x='$'}"), f"{TARGET}.input_paths", "input_template"),
]


@pytest.mark.parametrize(("text", "key", "fix"), MISTAKES)
def test_a_mistake_names_the_file_the_key_and_the_fix(config, text, key, fix):
    config.write_text(f"{text}\n{QUEUES}")
    with pytest.raises(StartupError) as caught:
        load_config({"config": config}, {})
    where, _, problem = str(caught.value).partition(f": {key}: ")
    assert where == str(config)
    assert fix in problem
