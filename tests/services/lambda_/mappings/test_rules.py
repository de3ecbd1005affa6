from types import SimpleNamespace

import pytest

from keepq.services.lambda_.documents import Backoff, Result
from keepq.services.lambda_.mappings.batches import (
    backoff_ms,
    failure_in,
    lists_failures,
    outcome_of,
)
from keepq.services.lambda_.mappings.scaling import Ramp, Scaler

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
    messages = [SimpleNamespace(message_id=each, group_id=None) for each in "ab"]
    result = Result(status="succeeded", payload=reply)
    outcome = outcome_of(messages, result, reports_items=True, keeps_order=False)
    assert outcome.failed.keys() == set(kept)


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
