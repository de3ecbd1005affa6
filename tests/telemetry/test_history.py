"""The stored history, as CloudWatch's API and the console read it."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from unittest.mock import AsyncMock

import pytest

from keepq.console import history
from keepq.telemetry import queue_history
from tests.support.accounts import arn
from tests.support.functions import calls, create, create_reaching, invoke
from tests.support.mappings import write_config
from tests.support.metrics import Watched
from tests.support.waiting import eventually

DAY_S = 86_400
VISIBLE = "ApproximateNumberOfMessagesVisible"
SENT = "NumberOfMessagesSent"
OF_F = {"namespace": "AWS/Lambda", "FunctionName": "f"}

on_both_stores = pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])


@pytest.fixture
def node(start_watched):
    return start_watched()


def spy(monkeypatch, store, method):
    """Everything in the first argument of each call."""
    seen, original = [], getattr(store, method)

    async def noting(first, *rest, **options):
        seen.extend(first)
        return await original(first, *rest, **options)

    monkeypatch.setattr(store, method, noting)
    return seen


@contextmanager
def running(folder, *nodes):
    """One invocation on each node, for the length of the block."""
    folder.mkdir()
    event = {"log": str(folder / "log"), "until": str(folder / "go")}
    with ThreadPoolExecutor() as pool:
        for node in nodes:
            pool.submit(invoke, node.lambda_, event)
        try:
            eventually(lambda: len(calls(folder / "log")) == len(nodes))
            yield
        finally:
            (folder / "go").touch()


@on_both_stores
def test_a_queue_has_a_point_for_each_minute_with_the_present_one(node):
    node.sqs.create_queue(QueueName="q")
    node.send("q", "a", "bb", "cccccc")
    node.step(60)
    node.sqs.receive_message(QueueUrl="q", VisibilityTimeout=90)
    node.step(60)
    node.step(60)
    node.send("q", "d")

    def points(name, stat="Sum", **options):
        return node.points(name, stat, QueueName="q", **options)

    assert points(SENT) == [3, 0, 1]
    assert points(SENT, period=3600) == [4]
    assert points(VISIBLE) == [3, 2, 3, 4]
    assert points("ApproximateNumberOfMessagesNotVisible") == [0, 1, 0, 0]
    assert points("ApproximateAgeOfOldestMessage", "Maximum") == [59, 119, 179, 180]
    sizes = [points("SentMessageSize", stat) for stat in ("Minimum", "Average", "Maximum")]
    assert sizes == [[1, 1], [3, 1], [6, 1]]


@on_both_stores
def test_a_stop_loses_nothing_and_a_fortnight_is_kept(start_watched, tmp_path):
    node = start_watched(data=tmp_path)
    node.sqs.create_queue(QueueName="q")
    node.send("q", *"abc")
    node.server.stop()
    node.server.start()
    node = type(node)(node.server)
    node.send("q", "d")
    assert sum(node.points(SENT, QueueName="q")) == 4

    everything = {"minutes": 20 * 1440, "period": 20 * DAY_S, "QueueName": "q"}
    node.step(13 * DAY_S)
    assert node.points(SENT, **everything) == [4]
    node.step(2 * DAY_S)
    assert sum(node.points(SENT, **everything)) == 0


def test_figures_outlast_their_queue_and_a_new_one_starts_empty(node):
    node.sqs.create_queue(QueueName="q")
    node.send("q", "a")
    node.step(60)
    node.send("q", "b")
    node.sqs.delete_queue(QueueUrl="q")
    node.step(180)
    node.sqs.create_queue(QueueName="q")
    assert node.points(SENT, QueueName="q") == [1, 1]
    assert node.points(VISIBLE, QueueName="q") == [1, 0]


def test_a_queue_at_rest_has_figures_for_days_and_costs_no_write(node, monkeypatch):
    for name in ("q", "empty"):
        node.sqs.create_queue(QueueName=name)
    node.send("q", "x")
    node.step()
    written, counted = spy(monkeypatch, node.store, "write"), spy(monkeypatch, node.store, "counts")
    node.step()
    assert counted == []
    for seconds in (300, 3 * DAY_S, 2):
        node.step(seconds)
    assert written == []
    assert node.points(VISIBLE, QueueName="q") == [1] * 60
    assert node.points(VISIBLE, QueueName="empty") == [0] * 60

    [queue, _] = node.server._run.server.services.sqs.directory
    depth, age, _ = node.run(history.queue_charts(node.core, queue, history.SPANS["14d"]))
    assert depth.lines[0].readings[-24:] == ["1"] * 24
    assert (depth.lines[0].readings[0], age.lines[0].readings[-1]) == ("0", "3 d")


def test_the_history_rests_until_there_is_something_to_save(node, monkeypatch):
    node.sqs.create_queue(QueueName="q")
    node.step()
    written = spy(monkeypatch, node.store, "write")
    catch_up = AsyncMock(wraps=node.history.catch_up)
    monkeypatch.setattr(node.history, "catch_up", catch_up)
    for _ in range(5):
        node.step()
    catch_up.assert_not_called()

    for change in (partial(node.send, "q", "x"), partial(node.sqs.purge_queue, QueueUrl="q")):
        change()
        node.server.wait_until_idle()
        assert written == []
        # Unlike `step`, this saves nothing itself.
        node.server._run.loop.call_soon_threadsafe(node.clock.advance, 2_000)
        node.server.wait_until_idle()
        assert written
        written.clear()
    assert catch_up.call_count == 2


def test_idle_queues_are_counted_a_few_at_a_time(node, monkeypatch):
    monkeypatch.setattr(queue_history, "_RECOUNTS_PER_STEP_MAX", 2)
    for name in "abcde":
        node.sqs.create_queue(QueueName=name)
    node.step()
    for _ in range(5):
        node.step(59)
    counted, totals = spy(monkeypatch, node.store, "counts"), []
    for seconds in (10, 2, 2, 2):
        node.step(seconds)
        totals.append(len(counted))
    assert totals == [2, 4, 5, 5]


def test_a_costly_count_is_reused_for_a_while(node, monkeypatch):
    monkeypatch.setattr(queue_history, "_CHEAP_HIDDEN_MAX", 2)
    monkeypatch.setattr(queue_history, "_REUSE_MS_PER_HIDDEN", 10_000)
    node.sqs.create_queue(QueueName="q", Attributes={"DelaySeconds": "20"})
    node.send("q", *"abc")
    node.step()
    counted = spy(monkeypatch, node.store, "counts")
    node.step()
    figures = node.scrape().of("queue", "q")
    assert (figures["messages_delayed"], figures["oldest_message_age_seconds"]) == (3, 4)
    assert counted == []

    node.step(30)
    assert node.points(VISIBLE, QueueName="q") == [3]


def test_an_invocation_counts_where_it_began_and_runs_in_each_of_its_minutes(node, tmp_path):
    create_reaching(node.lambda_, tmp_path)
    with running(tmp_path / "two", node, node):
        node.step(60)
    node.step(60)
    invoke(node.lambda_, {"fail": True})
    node.lambda_.invoke(FunctionName="f", InvocationType="Event")
    node.server.wait_until_idle()

    assert node.points("ConcurrentExecutions", "Maximum", **OF_F) == [2, 2, 1]
    assert node.points("Invocations", **OF_F) == [2, 2]
    assert node.points("Invocations", Resource="f", **OF_F) == [2, 2]
    assert node.points("Invocations", namespace="AWS/Lambda") == [2, 2]
    assert node.points("Errors", "Average", **OF_F) == [0, 0.5]
    assert node.points("AsyncEventAge", "SampleCount", **OF_F) == [1]
    assert node.points("Duration", "p100", **OF_F) == node.points("Duration", "Maximum", **OF_F)


def test_duration_is_that_of_the_report_line_without_the_cold_start(node):
    create(node.lambda_)
    invoke(node.lambda_)
    logs = node.server.client("logs")
    [line] = logs.filter_log_events(logGroupName="/aws/lambda/f", filterPattern="REPORT")["events"]
    reported_ms = float(re.search(r"\tDuration: ([\d.]+)", line["message"])[1])
    assert node.points("Duration", **OF_F) == [reported_ms]


def test_an_event_that_its_dead_letter_queue_cannot_take_is_counted(node):
    node.sqs.create_queue(QueueName="dead")
    create(node.lambda_, DeadLetterConfig={"TargetArn": arn("dead")})
    node.lambda_.put_function_event_invoke_config(FunctionName="f", MaximumRetryAttempts=0)
    node.sqs.delete_queue(QueueUrl="dead")
    node.lambda_.invoke(FunctionName="f", InvocationType="Event", Payload='{"fail": true}')
    node.server.wait_until_idle()
    names = "AsyncEventsReceived", "DeadLetterErrors", "DestinationDeliveryFailures"
    assert [node.points(name, **OF_F) for name in names] == [[1], [1], [0]]


def test_a_cluster_adds_its_counts_and_finds_its_true_peak(start_watched, database_url, tmp_path):
    nodes = one, other = [start_watched(database=database_url) for _ in range(2)]
    latest_ms = max(node.clock.now_ms() for node in nodes)
    for node in nodes:
        node.step((latest_ms - node.clock.now_ms()) / 1000)
    one.sqs.create_queue(QueueName="q")
    create_reaching(one.lambda_, tmp_path)

    # Each node has a peak of two. First they come apart, and then one of each together.
    for number, busy in enumerate([(one, one), (other, other)]):
        with running(tmp_path / f"apart-{number}", *busy):
            busy[0].send("q", *"abc")
    for node in nodes:
        node.step(60)
    with running(tmp_path / "together", one, one, other):
        pass
    for node in nodes:
        node.step(2)

    for node in nodes:
        assert node.points("ConcurrentExecutions", "Maximum", **OF_F) == [2, 3]
        assert node.points("Invocations", **OF_F) == [4, 3]
        assert node.points(SENT, QueueName="q") == [6]
        assert node.points(VISIBLE, QueueName="q") == [6, 6]

    # The clocks stand still, so no regular save comes between the answer and the read.
    one.cloudwatch.put_metric_data(Namespace="Shop", MetricData=[{"MetricName": "n", "Value": 7}])
    assert other.points("n", namespace="Shop") == [7]
    assert len(other.cloudwatch.list_metrics(Namespace="Shop")["Metrics"]) == 1


def test_three_fifo_groups_on_two_nodes_peak_at_three(
    start_server, borrow_database, endpoint, tmp_path
):
    config = write_config(tmp_path, endpoint, "batch_size = 1", name="jobs.fifo")
    database = borrow_database()
    nodes = [Watched(start_server(database=database, config=config)) for _ in range(2)]

    def work(name, stat):
        return [n.points(name, stat, namespace="AWS/Lambda", FunctionName="work") for n in nodes]

    def have_both_invoked():
        return all(node.scrape().of("function", "work").get("invocations_total") for node in nodes)

    sent = 0
    while sent < 6 or not have_both_invoked():
        busy = []
        for group in "abc":
            # The node that takes a message is mostly the first to see it.
            message = {"MessageBody": str(sent), "MessageGroupId": group}
            nodes[sent % 2].sqs.send_message(QueueUrl="jobs.fifo", **message)
            busy.append(endpoint.next())
            sent += 1
        for invocation in busy:
            invocation.reply()
        assert endpoint.is_quiet()
    for node in nodes:
        node.step(0)  # It saves.
    assert [*map(sum, work("Invocations", "Sum"))] == [sent, sent]
    assert [*map(max, work("ConcurrentExecutions", "Maximum"))] == [3, 3]
