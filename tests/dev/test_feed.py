import json

import pytest

from keepq.base.address import Address
from keepq.dev.feed import Feed
from keepq.dev.terminal import Terminal
from keepq.telemetry.invocation_records import EventSource, InvocationRecord


def run(feed, printed=b"", reply=None, status="succeeded"):
    record = InvocationRecord(
        function=Address("0", "r", "work"),
        version="$LATEST",
        request_id="12345678-90",
        source=EventSource(Address("0", "r", "jobs"), 1),
        event=b'{"Records": [{}, {}, {}]}',
        started_at_ms=0,
    )
    feed.printed(record, printed)
    record.status, record.reply, record.duration_ms = status, json.dumps(reply).encode(), 5
    feed.ended(record)


@pytest.mark.parametrize(
    ("invocation", "expected"),
    [
        ({"printed": b"\x1b[31mred\x1b[0m \x1b[2J\xff"}, "  | red \\x1b[2J\ufffd\n"),
        ({"printed": b"[INFO]\t2026-01-01T00:00:00.000Z\t1-2\tsaved\n"}, "  | [INFO] saved\n"),
        ({"printed": b"2026-01-01T00:00:00.000Z\t1-2\tINFO\ta\rb\n"}, "  | a\n  | b\n"),
        ({"printed": b'{"errorType":"E","stack":["E","  at f"]}\n'}, "  | E\n  |   at f\n"),
        ({"printed": b"line\n" * 50_000}, "(49,800 earlier lines are in `keepq logs work`)"),
        ({"reply": {"batchItemFailures": [{}]}}, "work FAILED 1 of its batch  3 messages"),
        (
            {"status": "failed", "reply": {"errorType": "E", "errorMessage": "m", "trace": ["at"]}},
            "work FAILED: E  3 messages from jobs  5 ms  12345678\n  | m\n  | at\n",
        ),
    ],
)
async def test_what_is_shown(invocation, expected, capsys):
    run(Feed(Terminal()), **invocation)
    assert expected in capsys.readouterr().err


async def test_a_flood_is_summed_up_and_hides_no_new_error(capsys):
    feed = Feed(Terminal())
    for _ in range(2000):
        run(feed, b"hello\n")
    for _ in range(3):
        run(feed, reply={"errorType": "Rare"}, status="failed")
    feed.sum_up()
    shown = capsys.readouterr().err
    count = shown.count("work ok") + shown.count("FAILED: Rare")
    assert count < 500
    assert "FAILED: Rare" in shown
    assert f"work {2003 - count:,} more invocations, 5 ms each" in shown
