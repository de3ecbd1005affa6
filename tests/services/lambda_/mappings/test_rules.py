import asyncio
from types import SimpleNamespace

import pytest

from keepq.base.clock import Clock
from keepq.services.lambda_.documents import Backoff, Handler, Program, Result
from keepq.services.lambda_.mappings.batches import backoff_ms, failure_in, judge, lists_failures
from keepq.services.lambda_.mappings.scaling import Ramp, Scaler
from keepq.services.lambda_.slots import Quota, Slots

AWS = Ramp(start=5, per_minute=300, ceiling=1250)


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        (b"", ""),
        (b" \n", ""),
        (b"null", ""),
        (b"{}", ""),
        (b'{"statusCode": 200}', ""),
        (b'{"batchItemFailures": []}', ""),
        (b'{"batchItemFailures": null}', ""),
        (b'{"batchItemFailures": [{"itemIdentifier": "b"}]}', "b"),
        (b'{"batchItemFailures": [{"itemIdentifier": "b"}, {"itemIdentifier": "b"}]}', "b"),
        (b"not json", "ab"),
        (b"\xff", "ab"),
        (b'"ok"', "ab"),
        (b"7", "ab"),
        (b"[]", "ab"),
        (b'{"x": ' + b"[" * 100_000, "ab"),
        (b'{"batchItemFailures": "b"}', "ab"),
        (b'{"batchItemFailures": {}}', "ab"),
        (b'{"batchItemFailures": ["b"]}', "ab"),
        (b'{"batchItemFailures": [{"foo": "b"}]}', "ab"),
        (b'{"batchItemFailures": [{"itemIdentifier": ""}]}', "ab"),
        (b'{"batchItemFailures": [{"itemIdentifier": null}]}', "ab"),
        (b'{"batchItemFailures": [{"itemIdentifier": "b"}, {"itemIdentifier": "z"}]}', "ab"),
    ],
    ids=lambda value: repr(value[:70]),
)
def test_every_form_of_reply(reply, kept):
    deliveries = [SimpleNamespace(message_id=each, group_id=None) for each in "ab"]
    result = Result(status="succeeded", payload=reply)
    verdict = judge(deliveries, result, reports_items=True, keeps_order=False)
    assert verdict.failed.keys() == set(kept)


def test_only_a_list_with_entries_is_an_unasked_report():
    for reply in (b'"ok"', b"\xff", b'"batchItemFailures"', b'[{"batchItemFailures": [1]}]'):
        assert not lists_failures(reply)
    for value in (b"[]", b"null", b'"a"', b'{"a": 1}', b"["):
        assert not lists_failures(b'{"batchItemFailures": %s}' % value)
    assert lists_failures(b'{"batchItemFailures": ["a"], "mean": NaN}')


def test_a_failure_note_is_bounded_whatever_the_runtime_sent():
    assert len(failure_in(b"x" * 1_000_000).message) == 2000
    assert failure_in(b'{"errorType": 5, "stackTrace": "text"}').error_type == "5"


def test_backoff_stops_at_its_maximum():
    waits = [backoff_ms(Backoff(max_s=60), count) for count in (1, 2, 7, 100_000)]
    assert waits == [1000, 2000, 60_000, 60_000]


def test_a_backlog_raises_the_limit_to_the_ceiling_and_idleness_brings_it_back():
    scaler = Scaler(AWS, 0)
    limits = []
    for minute, demand in [
        (0, "starved"),
        (1, "served"),
        (2, "starved"),
        (9, "idle"),
        (10, "idle"),
    ]:
        scaler.observe(demand, running=0, now_ms=minute * 60_000)
        limits.append(scaler.limit)
    scaler.observe("idle", running=0, now_ms=20 * 60_000)
    assert [*limits, scaler.limit] == [5, 305, 305, 1250, 950, 5]


def test_failures_halve_the_limit_once_a_second_down_to_two():
    scaler = Scaler(Ramp(16, 300, 1250), 0)
    limits = []
    for now_ms in (0, 999, 1000, 2000, 3000):
        scaler.back_off(now_ms)
        limits.append(scaler.limit)
    assert limits == [8, 8, 4, 2, 2]


async def test_a_freed_slot_goes_to_whoever_holds_least():
    slots = Slots(Clock(frozen=True))
    busy, quiet = ([Quota(name, None), Quota("workers", 2)] for name in ("busy", "quiet"))
    held = [await slots.acquire(busy), await slots.acquire(busy)]
    waiting = [asyncio.create_task(slots.acquire(quotas)) for quotas in (busy, quiet)]
    await asyncio.sleep(0)
    slots.release(held.pop())
    slots.release(await waiting[1])
    assert await waiting[0]
    assert await slots.acquire(quiet, timeout_ms=0) is None


@pytest.mark.parametrize(("functions", "taken"), [(1, 60), (11, 54), (100, 32)])
async def test_a_busy_function_leaves_workers_for_the_others(functions, taken):
    slots = Slots(Clock(frozen=True))
    version = SimpleNamespace(program=Program(code=Handler("python", "app.handler", ".")))
    value = SimpleNamespace(reserved_concurrency=None, versions={"$LATEST": version})
    for function_id in range(functions):
        slots.follow_function(None, SimpleNamespace(id=function_id, value=value))

    async def take(function_id):
        workers = Quota("workers", 64, per_node=True, function_id=function_id)
        return await slots.acquire([workers], timeout_ms=0) is not None

    assert sum([await take(0) for _ in range(64)]) == taken
    assert sum([await take(other) for other in range(1, 65)]) == 64 - taken
