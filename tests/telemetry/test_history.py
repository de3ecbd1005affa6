from concurrent.futures import ThreadPoolExecutor

import pytest

from keepq.telemetry import queue_history, time_series
from keepq.telemetry.time_series import COARSE, FINE, Flows, Period
from tests.support.functions import calls, create, invoke
from tests.support.metrics import MINUTE_MS
from tests.support.postgres import sql
from tests.support.waiting import eventually


@pytest.fixture(params=["sqlite", "postgres"])
def store_kind(request):
    return request.param


@pytest.fixture
def node(start_watched):
    return start_watched()


def counted_storages(node, monkeypatch):
    counted, counts = [], node.store.counts

    async def noting(storages):
        counted.extend(storages)
        return await counts(storages)

    monkeypatch.setattr(node.store, "counts", noting)
    return counted


def test_a_chart_follows_a_queue_from_the_first_step(node):
    node.sqs.create_queue(QueueName="q")
    node.send("q", *"abcd")
    node.step()
    node.sqs.receive_message(QueueUrl="q", VisibilityTimeout=3)
    node.step()
    node.step()
    node.sqs.purge_queue(QueueUrl="q")
    node.step()

    points = node.queue_history("q")
    assert [(p.ready, p.in_flight, p.sent_per_s, p.received_per_s) for p in points] == [
        (4, 0, 2, 0),
        (3, 1, 0, 0.5),
        (4, 0, 0, 0),
        (0, 0, 0, 0),
    ]
    assert points[2].oldest_age_ms - points[1].oldest_age_ms == 2_000
    assert points[3].oldest_age_ms == 0
    assert node.history.queues.sparkline(node.queue_id("q")) == [4, 4, 4, 0]
    assert node.history.queues.rates(node.queue_id("q")).sent_per_s == 0.5


def test_a_queue_at_rest_ages_for_hours_without_being_counted_each_step(node, monkeypatch):
    for name in ("q", "empty"):
        node.sqs.create_queue(QueueName=name)
    node.send("q", "x")
    node.step()
    counted = counted_storages(node, monkeypatch)
    node.sqs.receive_message(QueueUrl="empty")
    node.step()
    assert counted == []

    node.step(8 * 3600)
    points = node.queue_history("q", 24 * 60 * MINUTE_MS)
    assert {point.ready for point in points} == {1}
    assert points[-1].at_ms - points[0].at_ms == pytest.approx(360 * MINUTE_MS, rel=0.02)
    assert points[-1].oldest_age_ms == pytest.approx(480 * MINUTE_MS, rel=0.001)


def test_idle_queues_are_all_charted_after_a_start_and_then_counted_a_few_at_a_time(
    start_watched, tmp_path, monkeypatch
):
    monkeypatch.setattr(queue_history, "_RECOUNTS_PER_STEP_MAX", 2)
    node = start_watched(data=tmp_path)
    for name in "abcde":
        node.sqs.create_queue(QueueName=name)
        node.send(name, "x")
    node.server.stop()
    node = start_watched(data=tmp_path)
    node.step()
    assert [node.queue_history(name)[-1].ready for name in "abcde"] == [1] * 5

    counted, totals = counted_storages(node, monkeypatch), []
    for seconds in (300, 2, 2, 2):
        node.step(seconds)
        totals.append(len(counted))
    assert totals == [2, 4, 5, 5]
    assert len({storage.id for storage in counted}) == 5


def test_a_costly_count_is_reused_for_a_while(node, monkeypatch):
    monkeypatch.setattr(queue_history, "_CHEAP_HIDDEN_MAX", 2)
    monkeypatch.setattr(queue_history, "_REUSE_MS_PER_HIDDEN", 10_000)
    node.sqs.create_queue(QueueName="q", Attributes={"DelaySeconds": "20"})
    node.send("q", *"abc")
    node.step()
    counted = counted_storages(node, monkeypatch)
    node.step()
    figures = node.scrape().of("queue", "q")
    assert (figures["messages_delayed"], figures["oldest_message_age_seconds"]) == (3, 4)
    assert counted == []

    node.step(30)
    assert node.queue_history("q")[-1].ready == 3


@pytest.mark.sqlite_only
def test_concurrency_is_the_peak_of_each_step_while_invocations_last(node, tmp_path):
    create(node.lambda_)
    event = {"log": str(tmp_path / "log"), "until": str(tmp_path / "go")}
    with ThreadPoolExecutor() as pool:
        for _ in range(2):
            pool.submit(invoke, node.lambda_, event)
        eventually(lambda: len(calls(tmp_path / "log")) == 2)
        node.step()
        node.step()
        (tmp_path / "go").touch()
    node.step()
    node.step()

    points = node.history.runs.points(node.function().id, MINUTE_MS)
    assert [(p.concurrency, p.invocations) for p in points] == [(2, 0), (2, 0), (2, 2), (0, 0)]


@pytest.mark.parametrize("store_kind", ["sqlite"])
def test_every_node_shows_the_work_and_output_of_all(start_watched, database_url):
    nodes = one, other = [start_watched(database=database_url) for _ in range(2)]
    # Each clock froze as its node started, and the history relies on their agreeing.
    latest_ms = max(node.clock.now_ms() for node in nodes)
    for node in nodes:
        node.server.advance((latest_ms - node.clock.now_ms()) / 1000)
    one.sqs.create_queue(QueueName="q")
    create(one.lambda_)
    for node in nodes:
        node.send("q", *"abc")
        invoke(node.lambda_)

    def printed(node, cursor=""):
        lines, cursor = node.output.read(node.function().address, cursor)
        return [line.text for line in lines].count("handling"), cursor

    eventually(lambda: all(printed(node)[0] == 1 for node in nodes))
    for node in (one, other, one, other):
        node.step()

    for node in nodes:
        assert sum(point.sent_per_s * 2 for point in node.queue_history("q")) == 6
        assert node.history.runs.totals(node.function().id).invocations == 2
        assert node.scrape().of("queue", "q")["messages_sent_total"] == 3
    count, cursor = printed(one)
    assert (count, printed(other)[0], printed(other, cursor)[0]) == (2, 2, 0)
    stored = [bytes(row[0]) for row in sql(database_url, "SELECT sealed_body FROM keepq.bulletin")]
    assert stored
    assert not any(b"handling" in each for each in stored)


def test_past_its_bound_a_history_gets_shorter_and_stays_true(monkeypatch):
    monkeypatch.setattr(time_series, "_ROWS_MAX", 100)
    flows = Flows(2, has_peak=True)
    until_ms = 60 * MINUTE_MS
    for at_ms in range(0, until_ms, FINE.step_ms):
        for resource_id in range(5):
            flows.add(resource_id, at_ms, [3, 1])

    found = Period(0, until_ms).intervals([flows], 0, until_ms, 1_000)
    assert 20 <= len(found) <= 22
    assert {interval.resolution for interval in found} == {COARSE}
    assert [flows.within(0, interval) for interval in found] == [[3, 30]] * len(found)
