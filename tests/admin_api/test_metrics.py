import json
import re
from pathlib import Path

import pytest
from botocore.exceptions import ClientError

from keepq.console import history
from keepq.console.history import SPANS
from keepq.telemetry.run_history import function_subject
from tests.support.accounts import request
from tests.support.functions import create, invoke, refusal, zipped
from tests.support.sqs import Queue
from tests.support.waiting import eventually

ARN = "arn:aws:sqs:us-east-1:000000000000:"
RETENTION = {"retention_seconds": 345_600}
FAILS_BAD_MESSAGES = """
def handler(event, context):
    bad = [each["messageId"] for each in event["Records"] if "bad" in each["body"]]
    return {"batchItemFailures": [{"itemIdentifier": each} for each in bad]}
"""


@pytest.fixture(params=["sqlite", "postgres"])
def store_kind(request):
    return request.param


@pytest.fixture
def node(start_watched):
    return start_watched()


def test_a_queue_reports_its_depth_age_and_traffic(node):
    sqs = node.sqs
    sqs.create_queue(QueueName="q")
    sqs.receive_message(QueueUrl="q")
    node.send("q", "é", "bb", "cc", "dd")
    sqs.send_message(QueueUrl="q", MessageBody="later", DelaySeconds=60)
    first, _ = sqs.receive_message(QueueUrl="q", MaxNumberOfMessages=2)["Messages"]
    sqs.delete_message(QueueUrl="q", ReceiptHandle=first["ReceiptHandle"])
    node.server.advance(7)

    assert node.scrape().of("queue", "q") == RETENTION | {
        "quiet_messages_ready": 2,
        "quiet_messages_in_flight": 1,
        "quiet_messages_delayed": 1,
        "quiet_oldest_message_age_seconds": 7,
        "messages_ready": 2,
        "messages_in_flight": 1,
        "messages_delayed": 1,
        "oldest_message_age_seconds": 7,
        "messages_sent_total": 5,
        "sent_bytes_total": 13,
        "messages_received_total": 2,
        "empty_receives_total": 1,
        "messages_deleted_total": 1,
    }


def test_a_standard_queue_reports_its_noisy_and_quiet_groups(node):
    queue = Queue.create(node.sqs, "fair")
    for _ in range(4):
        queue.fill(*"0123456789", group="noisy")
    for _ in range(3):
        queue.receive()
    queue.send("x", "quiet")
    figures = node.scrape().of("queue", "fair")
    assert (figures["noisy_groups"], figures["messages_ready"]) == (1, 11)
    assert (figures["quiet_messages_ready"], figures.get("quiet_messages_in_flight", 0)) == (1, 0)


def test_a_fifo_queue_reports_its_groups_in_flight(node):
    sqs, queue = node.sqs, {"QueueUrl": "q.fifo"}
    sqs.create_queue(QueueName="q.fifo", Attributes={"FifoQueue": "true"})
    for number, group in enumerate("aabc"):
        sqs.send_message(
            **queue, MessageBody="x", MessageGroupId=group, MessageDeduplicationId=str(number)
        )
    *_, of_b = sqs.receive_message(**queue, MaxNumberOfMessages=3)["Messages"]

    def in_flight():
        figures = node.scrape().of("queue", "q.fifo")
        return figures.get("messages_in_flight", 0), figures.get("groups_in_flight", 0)

    assert in_flight() == (3, 2)
    sqs.delete_message(**queue, ReceiptHandle=of_b["ReceiptHandle"])
    assert in_flight() == (2, 1)
    node.server.advance(31)
    assert in_flight() == (0, 0)


def test_duplicates_and_expired_messages_are_counted(node):
    attributes = {"FifoQueue": "true", "MessageRetentionPeriod": "60"}
    node.sqs.create_queue(QueueName="q.fifo", Attributes=attributes)
    for _ in range(3):
        node.sqs.send_message(
            QueueUrl="q.fifo", MessageBody="x", MessageGroupId="g", MessageDeduplicationId="d"
        )

    def figures():
        return node.scrape().of("queue", "q.fifo")

    eventually(lambda: "messages_expired_total" in figures(), lambda: node.server.advance(61))
    assert figures() == {
        "retention_seconds": 60,
        "messages_sent_total": 1,
        "sent_bytes_total": 1,
        "messages_deduplicated_total": 2,
        "messages_expired_total": 1,
    }


def test_messages_that_a_longer_retention_comes_too_late_for_are_counted(
    start_watched, monkeypatch
):
    async def no_cleaning(self):
        pass

    monkeypatch.setattr("keepq.services.sqs.janitor.Janitor.run", no_cleaning)
    node = start_watched()
    node.sqs.create_queue(QueueName="q", Attributes={"MessageRetentionPeriod": "60"})
    node.send("q", "a", "b")
    node.server.advance(60)
    node.sqs.set_queue_attributes(QueueUrl="q", Attributes={"MessageRetentionPeriod": "600"})
    assert node.scrape().of("queue", "q")["messages_expired_total"] == 2


def test_a_dead_letter_is_counted_on_its_way_out_and_back(node):
    node.sqs.create_queue(QueueName="dead")
    policy = json.dumps({"deadLetterTargetArn": ARN + "dead", "maxReceiveCount": 1})
    node.sqs.create_queue(QueueName="q", Attributes={"RedrivePolicy": policy})
    node.send("q", "x")
    for _ in range(2):
        node.sqs.receive_message(QueueUrl="q", VisibilityTimeout=0)
    node.sqs.start_message_move_task(SourceArn=ARN + "dead")
    eventually(lambda: "messages_moved_in_total" in node.scrape().of("queue", "q"))

    scrape = node.scrape()
    assert scrape.of("queue", "q")["messages_dead_lettered_total"] == 1
    assert "is_dead_letter_queue" not in scrape.of("queue", "q")
    assert scrape.of("queue", "dead") == RETENTION | {
        "is_dead_letter_queue": 1,
        "messages_moved_in_total": 1,
        "messages_moved_out_total": 1,
    }


def test_counters_outlast_a_purge_and_go_with_their_queue(node):
    node.sqs.create_queue(QueueName="q")
    node.send("q", "x")
    node.sqs.purge_queue(QueueUrl="q")
    assert node.scrape().of("queue", "q")["messages_sent_total"] == 1
    node.sqs.delete_queue(QueueUrl="q")
    assert 'queue="q"' not in node.scrape().text
    node.sqs.create_queue(QueueName="q")
    assert node.scrape().of("queue", "q") == RETENTION


@pytest.mark.sqlite_only
def test_a_function_reports_invocations_errors_and_throttles(node):
    create(node.lambda_)
    invoke(node.lambda_)
    invoke(node.lambda_, {"fail": True})
    node.lambda_.put_function_concurrency(FunctionName="f", ReservedConcurrentExecutions=0)
    assert refusal(invoke, node.lambda_).startswith("429")
    invoke(node.lambda_, InvocationType="Event")

    figures = node.scrape().of("function", "f")
    assert figures.pop("duration_seconds_total") > 0
    assert figures == {
        "invocations_total": 2,
        "errors_total": 1,
        "throttles_total": 1,
        "events_received_total": 1,
    }


def test_a_mapping_accounts_for_every_message_and_every_metric_is_documented(node):
    node.sqs.create_queue(QueueName="q", Attributes={"VisibilityTimeout": "300"})
    node.send("q", '{"kind": "good"}', '{"kind": "good"}', '{"kind": "bad"}', '{"other": 1}')
    create(node.lambda_, Code={"ZipFile": zipped(FAILS_BAD_MESSAGES)})
    uuid = node.lambda_.create_event_source_mapping(
        EventSourceArn=ARN + "q",
        FunctionName="f",
        FunctionResponseTypes=["ReportBatchItemFailures"],
        FilterCriteria={"Filters": [{"Pattern": '{"body": {"kind": ["good", "bad"]}}'}]},
    )["UUID"]
    eventually(lambda: "messages_deleted_total" in node.scrape().of("mapping", uuid))

    scrape = node.scrape()
    assert scrape.of("mapping", uuid) == {
        "messages_polled_total": 4,
        "messages_filtered_total": 1,
        "messages_invoked_total": 3,
        "messages_failed_total": 1,
        "messages_deleted_total": 2,
        "invocations_total": 1,
    }
    assert scrape.of("queue", "q")["messages_deleted_total"] == 3
    node.step()
    runs = node.run(history.runs(node.core, function_subject(node.function().address), SPANS["1h"]))
    figures = "invocations", "errors", "throttles", "filtered"
    assert [runs.totals[name] for name in figures] == [1, 0, 0, 1]

    manual = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    served = set(re.findall(r"^# TYPE (\w+)", scrape.text, re.MULTILINE))
    assert served - set(re.findall(r"^\| `(keepq_\w+)`", manual, re.MULTILINE)) == set()


def test_a_nearly_full_disk_shows_although_the_store_is_up(node, monkeypatch):
    assert node.scrape().value("keepq_store_trouble", kind="disk-full") == 0
    monkeypatch.setattr(node.store, "degraded", lambda: "disk-full")
    scrape = node.scrape()
    assert scrape.value("keepq_store_up") == 1
    assert scrape.value("keepq_store_trouble", kind="disk-full") == 1
    assert scrape.value("keepq_store_trouble", kind="damaged") == 0


@pytest.mark.sqlite_only
def test_latency_has_labels_for_known_actions_only(node):
    node.sqs.create_queue(QueueName="q")
    node.send("q", "x")
    with pytest.raises(ClientError):
        node.sqs.get_queue_url(QueueName="missing")
    request(node.server, None, "sqs", "GET", "/?Action=Invented")
    request(node.server, None, "sqs", "POST", "/", b"{}", {"X-Amz-Target": "Invented.Invented"})
    request(node.server, None, "lambda", "GET", "/2015-03-31/functions/Invented")
    request(node.server, None, "lambda", "GET", "/2015-03-31/Invented")

    scrape = node.scrape()
    timed, errors = "keepq_request_duration_seconds", "keepq_request_errors_total"
    assert "Invented" not in scrape.text
    assert scrape.value(f"{timed}_bucket", service="sqs", action="CreateQueue", le="+Inf") == 1
    assert scrape.value(f"{timed}_count", service="unknown", action="unknown") == 2
    assert scrape.value(errors, service="sqs", action="GetQueueUrl", fault="client") == 1
    assert scrape.value("keepq_commit_duration_seconds_count") >= 1
    assert scrape.value("keepq_commit_duration_seconds_sum") > 0
    assert scrape.value("keepq_store_up") == 1


@pytest.mark.sqlite_only
def test_a_metric_that_takes_several_slices_is_announced_once(start_server, tmp_path):
    config = tmp_path / "keepq.toml"
    config.write_text("".join(f"[queues.q{number}]\n" for number in range(450)))
    _, body = request(start_server(config=config), None, "keepq", "GET", "/_keepq/metrics")

    assert body.count(b"# TYPE keepq_queue_messages_ready gauge\n") == 1
    assert body.count(b"\nkeepq_queue_messages_ready{") == 450
