"""Buses with keys on, and what keepq.toml declares and grants."""

import json

import pytest

from tests.services.events.support import SHOP, Rig, entry
from tests.support.accounts import ADMIN_KEY, HOME, OTHER, Key, allow, arn, policy, refused

DEFAULT = f"arn:aws:events:us-east-1:{HOME}:event-bus/default"
QUEUES = "[queues.a]\n[queues.b]\n[queues.private]\n"


@pytest.fixture(params=["sqlite", "postgres"])
def store_kind(request):
    return request.param


@pytest.fixture
def rig(start_server):
    return Rig(start_server(admin_key=ADMIN_KEY))


@pytest.fixture
def start_with(start_server, tmp_path):
    def start(text):
        (tmp_path / "keepq.toml").write_text(QUEUES + text)
        config, data = tmp_path / "keepq.toml", tmp_path / "data"
        return Rig(start_server(data, config=config, admin_key=ADMIN_KEY))

    return start


def declared(bus, *targets):
    return (
        f'[buses.{bus}.rules.r]\npattern = {{ source = ["shop"] }}\ntargets = {list(targets)!r}\n'
    )


def admit(rig, queue, rule_arn):
    statement = allow(
        "sqs:SendMessage",
        Principal={"Service": "events.amazonaws.com"},
        Condition={"ArnEquals": {"aws:SourceArn": rule_arn}},
    )
    rig.sqs.set_queue_attributes(QueueUrl=queue, Attributes={"Policy": policy(statement)})


def test_a_target_and_its_dead_letter_queue_must_each_admit_the_rule(rig):
    rule = rig.route("q", DeadLetterConfig={"Arn": rig.queue("dead")})
    admit(rig, "q", rule + "-another")
    rig.put()
    assert rig.take("q") == rig.take("dead") == []

    admit(rig, "dead", rule)
    rig.put()
    [letter] = rig.take("dead")
    assert letter["MessageAttributes"]["ERROR_CODE"]["StringValue"] == "NO_PERMISSIONS"

    admit(rig, "q", rule)
    rig.put()
    assert len(rig.take("q")) == 1


@pytest.mark.sqlite_only
def test_another_account_publishes_only_while_the_policy_lets_it(rig):
    admit(rig, "q", rig.route("q", InputPath="$.account"))
    stranger = Key(rig.server, account=OTHER).client("events")
    for bus in (DEFAULT, DEFAULT + "-missing"):
        with refused():
            stranger.put_events(Entries=[entry(EventBusName=bus)])
    stranger.put_events(Entries=[entry()])
    assert stranger.list_rules()["Rules"] == []

    rig.events.put_permission(StatementId="s", Action="events:PutEvents", Principal=OTHER)
    assert json.loads(rig.events.describe_event_bus()["Policy"])["Statement"][0]["Sid"] == "s"
    stranger.put_events(Entries=[entry(EventBusName=DEFAULT)])
    assert rig.bodies("q") == [f'"{OTHER}"']
    with refused():
        stranger.list_rules(EventBusName=DEFAULT)

    rig.events.remove_permission(StatementId="s")
    with refused():
        stranger.put_events(Entries=[entry(EventBusName=DEFAULT)])


@pytest.mark.sqlite_only
def test_a_key_can_be_held_to_one_source(rig):
    only_shop = allow("events:PutEvents", Condition={"StringEquals": {"events:source": "shop"}})
    events = Key(rig.server, only_shop).client("events")
    assert events.put_events(Entries=[entry()])["FailedEntryCount"] == 0
    with refused():
        events.put_events(Entries=[entry(), entry(Source="bank")])


def test_declared_rules_serve_every_region_and_others_stay_in_theirs(start_with):
    rig = start_with(declared("default", "a") + declared("shop", "b"))
    admit(rig, "own", rig.route("own"))
    far = rig.server.client("events", region_name="eu-west-1")
    far.put_events(Entries=[entry(), entry(EventBusName="shop")])
    far.put_rule(Name="far", EventPattern=json.dumps(SHOP))
    far.put_events(Entries=[entry()])

    assert [len(rig.take(queue)) for queue in ("a", "b", "own")] == [2, 1, 0]
    assert [rule["Name"] for rule in far.list_rules()["Rules"]] == ["far", "r"]
    assert [rule["Name"] for rule in rig.events.list_rules()["Rules"]] == ["own", "r"]


def test_the_grant_of_a_declared_target_does_not_follow_it_to_another_queue(start_with):
    rig = start_with(declared("default", "a"))
    [target] = rig.events.list_targets_by_rule(Rule="r")["Targets"]
    rig.sqs.delete_queue(QueueUrl="a")
    for change in ({"Arn": arn("private")}, {"DeadLetterConfig": {"Arn": arn("private")}}):
        rig.events.put_targets(Rule="r", Targets=[target | change])
        rig.put()
    assert rig.take("private") == []


def test_what_leaves_the_file_is_removed_and_what_the_api_added_stays(start_with):
    rig = start_with(declared("default", "a", "b") + declared("shop", "a"))
    rig.events.put_targets(Rule="r", Targets=[{"Id": "added", "Arn": arn("private")}])
    rig.server.stop()

    rig = start_with(declared("default", "b"))
    targets = rig.events.list_targets_by_rule(Rule="r")["Targets"]
    assert {target["Arn"] for target in targets} == {arn("b"), arn("private")}
    assert rig.events.list_rules(EventBusName="shop")["Rules"] == []
    rig.put()
    assert [len(rig.take(queue)) for queue in ("a", "b", "private")] == [0, 1, 0]
