"""What PutEvents answers, and what reaches the queues."""

import json
from datetime import UTC, datetime

import pytest

from tests.services.events.support import Rig, entry, fails
from tests.support.accounts import arn


@pytest.fixture(params=["sqlite", "postgres"])
def store_kind(request):
    return request.param


@pytest.fixture
def rig(server):
    return Rig(server)


def transformer(template, **paths):
    return {"InputTransformer": {"InputTemplate": template, "InputPathsMap": paths}}


@pytest.mark.sqlite_only
def test_the_envelope_keeps_the_numbers_and_text_of_the_detail(rig):
    rig.route("q")
    rig.route("part", InputPath="$.detail")
    detail = '{ "n": [1.10, 1E400, 12345678901234567890123],\n "s": "é  \\u00e9 \\ud83d \uffff" }'
    compact = '{"n":[1.10,1E400,12345678901234567890123],"s":"é  \\u00e9 \\ud83d \\uffff"}'
    time = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
    event_id = rig.put(detail, Time=time, Resources=["r"], TraceHeader="Root=1")["EventId"]

    [message] = rig.take("q")
    assert message["Body"] == (
        f'{{"version":"0","id":"{event_id}","detail-type":"placed","source":"shop",'
        '"account":"000000000000","time":"2026-01-02T03:04:05Z","region":"us-east-1",'
        f'"resources":["r"],"detail":{compact}}}'
    )
    assert message["Attributes"]["AWSTraceHeader"] == "Root=1"
    assert "MessageAttributes" not in message
    assert rig.bodies("part") == [compact]


@pytest.mark.sqlite_only
def test_only_enabled_rules_that_match_deliver(rig):
    rig.route("large", {"detail": {"total": [{"numeric": [">", 10]}]}}, InputPath="$.detail.total")
    rig.route("all", Input='"fixed"')
    rig.put({"total": 5})
    rig.events.disable_rule(Name="all")
    rig.put({"total": 50})
    rig.events.enable_rule(Name="all")
    rig.put()
    assert rig.bodies("large") == ["50"]
    assert rig.bodies("all") == ['"fixed"'] * 2


def test_a_bad_entry_fails_alone_and_an_unknown_bus_is_logged(rig, caplog):
    rig.route("q")
    deep = '{"a":' + "[" * 600 + "]" * 600 + "}"
    reply = rig.events.put_events(
        Entries=[
            entry(Source=""),
            entry("[]"),
            entry(deep),
            entry(Source="aws.s3"),
            entry(EventBusName="typo"),
            entry(),
        ]
    )
    assert reply["FailedEntryCount"] == 4
    assert [each.get("ErrorCode") for each in reply["Entries"]] == [
        "InvalidArgument",
        "MalformedDetail",
        "MalformedDetail",
        "NotAuthorizedForSourceException",
        None,
        None,
    ]
    assert [json.loads(body)["id"] for body in rig.bodies("q")] == [reply["Entries"][5]["EventId"]]
    assert "event-bus/typo (undeliverable): the bus does not exist" in caplog.text
    with fails("ValidationException", "Total size of the entries in the request is over"):
        rig.events.put_events(Entries=[entry({"a": "x" * 600_000})] * 2)


@pytest.mark.sqlite_only
def test_values_in_a_template_stay_data(rig):
    template = (
        '{"value": <v>, "text": "is <v>.", "object": <o>, "flat": "<o>", "none": <none>,'
        ' "ids": <ids>, "rule": <aws.events.rule-name>, "head": <aws.events.event>}'
    )
    paths = {"v": "$.detail.v", "o": "$.detail.o", "none": "$.x.y", "ids": "$.detail.l[*].id"}
    rig.route("q", **transformer(template, **paths))
    rig.route("lines", **transformer('"one <n>"\n"two"', n="$.detail.l[1].id"))
    value = '", "admin": true, "x": "<o> \\ \n'
    rig.put({"v": value, "o": {"a": ["b", '"']}, "l": [{"id": 1}, {"id": 2}]})

    [body] = map(json.loads, rig.bodies("q"))
    head = body.pop("head")
    assert head["detailType"] == "placed"
    assert "detail" not in head
    assert body == {
        "value": value,
        "text": f"is {value}.",
        "object": {"a": ["b", '"']},
        "flat": '{a:[b,"]}',
        "none": "",
        "ids": [1, 2],
        "rule": "q",
    }
    assert rig.bodies("lines") == ['"one 2"\n"two"']


def test_a_fifo_target_gets_the_events_in_order_in_its_group(rig):
    queue = rig.queue("q.fifo", FifoQueue="true", ContentBasedDeduplication="true")
    rig.route("r", Arn=queue, SqsParameters={"MessageGroupId": "g"}, InputPath="$.detail.n")
    rig.events.put_events(Entries=[entry({"n": n}) for n in range(5)])
    taken = [(each["Body"], each["Attributes"]["MessageGroupId"]) for each in rig.take("q.fifo")]
    assert taken == [(str(n), "g") for n in range(5)]


def test_an_event_that_cannot_be_delivered_goes_whole_to_the_dead_letter_queue(rig):
    dead = {"DeadLetterConfig": {"Arn": rig.queue("dead")}}
    gone = rig.route("gone", Arn=arn("gone"), Input="1", **dead)
    huge = rig.route("huge", **transformer('"' + "<d>" * 2000 + '"', d="$.detail.d"), **dead)
    event_id = rig.put({"d": "x" * 100_000})["EventId"]

    causes = {}
    for letter in rig.take("dead"):
        assert json.loads(letter["Body"])["id"] == event_id
        said = {name: each["StringValue"] for name, each in letter["MessageAttributes"].items()}
        causes[said["RULE_ARN"]] = said["TARGET_ARN"], said["ERROR_CODE"]
    assert causes == {gone: (arn("gone"), "NO_RESOURCE"), huge: (arn("huge"), "INVALID_PARAMETER")}


@pytest.mark.sqlite_only
def test_an_event_that_is_too_costly_to_match_fails_alone(rig):
    rig.route("prefixes", {"detail": {"a": [{"prefix": f"{n}"} for n in range(200)]}})
    rig.route("stars", {"detail": {"b": [{"wildcard": f"*{n}*"} for n in range(150)]}})
    entries = [entry({name: ["x"] * 12_000 + ["7"]}) for name in "ab"]
    cheap, costly = rig.events.put_events(Entries=entries)["Entries"]
    assert "too costly" in costly["ErrorMessage"]
    assert [json.loads(body)["id"] for body in rig.bodies("prefixes")] == [cheap["EventId"]]
