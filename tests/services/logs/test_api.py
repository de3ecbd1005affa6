"""Groups, streams and events through boto3."""

import asyncio
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from keepq.resources.plans import Owner, SpecError, Specs
from keepq.services.logs.declarations import LogGroupSpec
from keepq.services.logs.groups import InvalidParameterException
from keepq.services.logs.patterns import compile_pattern
from keepq.services.reconciler import Reconciler
from tests.support.functions import create, invoke, refusal
from tests.support.waiting import eventually

GROUP = {"logGroupName": "app"}
STREAM = GROUP | {"logStreamName": "s"}
DAY_MS = 86_400_000


@pytest.fixture
def server(start_server):
    return start_server(allow_code_upload=True, limits={"max_log_bytes": 100_000})


@pytest.fixture
def logs(server):
    logs = server.client("logs")
    logs.create_log_group(**GROUP)
    logs.create_log_stream(**STREAM)
    return logs


@pytest.fixture
def now():
    return int(time.time()) * 1000


def put(logs, events, **where):
    batch = [{"timestamp": at_ms, "message": text} for at_ms, text in events]
    return logs.put_log_events(**STREAM | where, logEvents=batch)


def texts(reply):
    return [event["message"] for event in reply["events"]]


def test_events_come_in_the_order_of_their_times_whatever_the_pages(logs, now):
    logs.create_log_stream(**GROUP, logStreamName="t")
    put(logs, [(now - 5000, "a"), (now + 1, "c\nc"), (now + 3, "e")])
    put(logs, [(now + 2, "other")], logStreamName="t")
    put(logs, [(now, "b"), (now + 1, "d")])
    pages = list(logs.get_paginator("filter_log_events").paginate(**GROUP, limit=2))
    assert list(map(texts, pages)) == [["a", "b"], ["c\nc", "d"], ["other", "e"]]
    newest_first = logs.get_paginator("filter_log_events").paginate(
        **GROUP, limit=2, startFromHead=False, startTime=now
    )
    assert list(map(texts, newest_first)) == [["e", "other"], ["d", "c\nc"], ["b"]]
    assert texts(logs.filter_log_events(**GROUP, startTime=now, endTime=now)) == ["b"]
    assert texts(logs.filter_log_events(**GROUP, logStreamNames=["t"])) == ["other"]
    assert texts(logs.get_log_events(**STREAM, startTime=now, endTime=now + 1)) == ["b"]

    last = logs.get_log_events(**STREAM, limit=2)
    assert texts(last) == ["d", "e"]
    before = logs.get_log_events(**STREAM, nextToken=last["nextBackwardToken"])
    assert texts(before) == ["a", "b", "c\nc"]
    token = last["nextForwardToken"]
    assert logs.get_log_events(**STREAM, nextToken=token)["nextForwardToken"] == token
    put(logs, [(now + 9, "f")])
    assert texts(logs.get_log_events(**STREAM, nextToken=token)) == ["f"]

    order = {"orderBy": "LastEventTime", "descending": True, "limit": 1}
    pages = logs.get_paginator("describe_log_streams").paginate(**GROUP, **order)
    assert [page["logStreams"][0]["logStreamName"] for page in pages] == ["s", "t"]


@pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])
def test_puts_that_overlap_hide_none_of_each_others_events(logs, now):
    with ThreadPoolExecutor(8) as pool:
        for first in range(0, 32, 8):
            numbers = range(first + 7, first - 1, -1)
            list(pool.map(lambda number: put(logs, [(now + number, str(number))]), numbers))
            assert texts(logs.get_log_events(**STREAM)) == [*map(str, range(first + 8))]


def test_what_cannot_be_done_is_refused_by_name(logs, now):
    reply = put(logs, [(now - 15 * DAY_MS, "old"), (now, "ok"), (now + DAY_MS, "new")])
    assert reply["rejectedLogEventsInfo"] == {
        "tooOldLogEventEndIndex": 1,
        "tooNewLogEventStartIndex": 2,
    }
    assert "chronological" in refusal(put, logs, [(now, "b"), (now - 1, "a")])
    assert "400 ResourceNotFound" in refusal(put, logs, [(now, "a")], logStreamName="none")
    assert "AlreadyExists" in refusal(logs.create_log_group, **GROUP)
    assert "Valid values" in refusal(logs.put_retention_policy, **GROUP, retentionInDays=2)
    assert "nextToken" in refusal(logs.filter_log_events, **GROUP, nextToken="x")
    assert "keepq has groups" in refusal(logs.describe_metric_filters)
    assert texts(logs.filter_log_events(**GROUP)) == ["ok"]
    logs.delete_log_group(**GROUP)
    logs.create_log_group(**GROUP)
    assert texts(logs.filter_log_events(**GROUP)) == []


def test_retention_and_the_cap_erase_the_oldest_and_spare_a_quiet_group(server, logs, now):
    logs.create_log_group(logGroupName="noisy")
    logs.create_log_stream(logGroupName="noisy", logStreamName="s")
    logs.put_retention_policy(**GROUP, retentionInDays=1)
    put(logs, [(now - 60_000, "quiet")])
    put(logs, [(now + n * 1000, f"{n:10000}") for n in range(30)], logGroupName="noisy")
    server.wait_until_idle()
    assert list(map(int, texts(logs.filter_log_events(logGroupName="noisy")))) == [*range(21, 30)]
    assert texts(logs.filter_log_events(**GROUP)) == ["quiet"]

    for days, kept in ((1, [False, True]), (14, [False, False])):
        server.advance(days * 86_400)
        server.wait_until_idle()
        assert [each["storedBytes"] > 0 for each in logs.describe_log_groups()["logGroups"]] == kept


def test_a_stack_takes_over_only_a_group_that_output_made(server, logs):
    def declare(*specs):
        owner = Owner("000000000000", "us-east-1", "the stack")
        declared = Specs("template", {"log-group": {spec.name: spec for spec in specs}})
        running = server._run.server
        job = Reconciler(running.core, running.services.sqs.drops).reconcile(owner, declared)
        asyncio.run_coroutine_threadsafe(job, server._run.loop).result()

    create(server.client("lambda"))
    invoke(server.client("lambda"))
    assert len(logs.describe_log_groups()["logGroups"]) == 2
    with pytest.raises(SpecError, match="already exists"):
        declare(LogGroupSpec(name="app"))
    declare(LogGroupSpec(name="/aws/lambda/f", retention_days=3, tags={"a": "b"}))
    group, _ = logs.describe_log_groups()["logGroups"]
    assert group["retentionInDays"] == 3
    assert logs.list_tags_for_resource(resourceArn=group["logGroupArn"])["tags"] == {"a": "b"}
    assert "handling\n" in texts(logs.filter_log_events(logGroupIdentifier=group["logGroupArn"]))
    declare()
    assert len(logs.describe_log_groups()["logGroups"]) == 1


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("ERROR", "ab"),
        ("disk ERROR", "a"),
        ('"disk full"', "a"),
        ("?WARN ?net", "bc"),
        ("ERROR -disk", "b"),
        ("?WARN ERROR", "ab"),
        (r'"\"x\""', "c"),
        ("error", ""),
    ],
)
def test_terms(pattern, matched):
    lines = {"a": "ERROR disk full", "b": "ERROR net", "c": 'WARN full disk "x"'}
    assert "".join(key for key, text in lines.items() if compile_pattern(pattern)(text)) == matched


@pytest.mark.parametrize(
    ("condition", "matched"),
    [
        ('$.level = "ERROR"', "a"),
        ("$.level=*R*", "ab"),
        ("$.level != ERROR", "b"),
        ('$.level = "W?RN"', ""),
        ("$.ms >= 1e2", "a"),
        ("$.ms = 9007199254740992", ""),
        ("$.ok = 1", ""),
        ("$.ok IS TRUE", "b"),
        ("$.user.id IS NULL", "a"),
        ("$.user NOT EXISTS", "b"),
        ("$.tags[1] = y && $.tags[*] = x", "a"),
        ("$.['a.b'] = 1", "b"),
        ("$.* = WARN", "b"),
        ("$.ms < 6 || $.ms > 6 && $.level = ERROR", "ab"),
        ("($.ms < 6 || $.ms > 6) && ($.level = ERROR)", "a"),
    ],
)
def test_json_patterns(condition, matched):
    lines = {
        "a": '{"level": "ERROR", "ms": 9007199254740993, "user": {"id": null}, "tags": ["x", "y"]}',
        "b": 'time\tid\tINFO\t{"level": "WARN", "ms": 5, "ok": true, "a.b": 1}\n',
        "c": "ERROR {",
        "d": "",
    }
    matches = compile_pattern(f"{{ {condition} }}")
    assert "".join(key for key, text in lines.items() if matches(text)) == matched


def test_a_call_takes_ten_thousand_events(start_server, now):
    logs = start_server().client("logs")
    logs.create_log_group(**GROUP)
    logs.create_log_stream(**STREAM)
    put(logs, [(now, f'{{"n": {number}}}') for number in range(10_000)])
    found = logs.filter_log_events(**GROUP, filterPattern="{ $.n > 9998 }")
    assert texts(found) == ['{"n": 9999}']


@pytest.mark.parametrize(
    "pattern",
    ["[ip, user]", "%a+%", '"open', "{ $.a = %b% }", "{ $.a > b }", "{ $.a = 1", "{" + "(" * 999],
)
def test_other_patterns_are_refused_and_not_misread(pattern):
    with pytest.raises(InvalidParameterException):
        compile_pattern(pattern)


def test_a_cluster_shares_its_events_their_retention_and_the_cap(start_server, database_url, now):
    options = {"database": database_url, "limits": {"max_log_bytes": 100_000}}
    one, other = [start_server(**options).client("logs") for _ in range(2)]
    one.create_log_group(**GROUP)
    other.create_log_stream(**STREAM)
    put(one, [(now - 2 * DAY_MS, "old")])
    page = other.get_log_events(**STREAM)
    assert texts(page) == ["old"]
    put(one, [(now, "new")])
    assert texts(other.get_log_events(**STREAM, nextToken=page["nextForwardToken"])) == ["new"]

    one.put_retention_policy(**GROUP, retentionInDays=1)
    eventually(lambda: texts(other.filter_log_events(**GROUP)) == ["new"])

    for number, logs in enumerate([one, other, one, other]):
        put(logs, [(now + 1000 * (number + 1), str(number) * 40_000)])
    eventually(lambda: [text[0] for text in texts(one.filter_log_events(**GROUP))] == ["2", "3"])


@pytest.mark.parametrize("reads_before", range(3))
def test_two_nodes_that_sweep_at_once_erase_no_more_than_one(
    server, logs, now, monkeypatch, reads_before
):
    running = server._run.server
    store, sweep = running.core.store, running.services.logs.archive._sweep
    server.wait_until_idle()
    with monkeypatch.context() as patch:
        patch.setattr("keepq.services.logs.archive._SWEEPS_FOR_A_CAP", 0)
        put(logs, [(now + 1000 * number, str(number) * 40_000) for number in range(4)])
    read_sizes, reads = store.partition_sizes, itertools.count()

    async def overtaken(prefix):
        sizes = await read_sizes(prefix)
        if next(reads) == reads_before:
            await sweep()
        return sizes

    monkeypatch.setattr(store, "partition_sizes", overtaken)
    asyncio.run_coroutine_threadsafe(sweep(), server._run.loop).result()
    assert [text[0] for text in texts(logs.filter_log_events(**GROUP))] == ["2", "3"]
