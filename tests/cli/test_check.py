import pytest
from msgspec.structs import replace

from keepq.admin_api.queue_checks import (
    CheckedQueue,
    Consumer,
    DeadLetterQueue,
    LargestGroup,
    findings,
)
from keepq.base.address import Address
from keepq.services.sqs.documents import QueueSettings, RedrivePolicy
from keepq.store.records import MessageCounts
from tests.support.commands import lines_of
from tests.support.sqs import create

CONFIG = """
[queues.jobs]
visibility_timeout = 59
dead_letter = { queue = "dead", max_receives = 3 }
[queues.dead]
[functions.work]
command = ["true"]
timeout = 10
[[mappings]]
queue = "jobs"
function = "work"
enabled = false
"""
BARELY_SAFE = CheckedQueue(
    address=Address("000000000000", "us-east-1", "jobs"),
    settings=QueueSettings(visibility_s=60, retention_s=100, redrive=RedrivePolicy("a:dead", 3)),
    counts=MessageCounts(ready=198, in_flight=1, delayed=1, oldest_age_ms=79_999),
    dead_letter_queue=DeadLetterQueue("dead", 101),
    consumers=(Consumer("work", 10),),
    largest_group=LargestGroup("g", 100),
)


@pytest.mark.parametrize(
    ("change", "rules"),
    [
        ({}, []),
        ({"consumers": (Consumer("work", 11),)}, ["short-visibility"]),
        ({"target_is_missing": True}, ["no-dead-letter-queue"]),
        ({"dead_letter_queue": DeadLetterQueue("dead", 100)}, ["short-dead-letter-retention"]),
        ({"largest_group": LargestGroup("g", 101)}, ["dominant-group"]),
        ({"counts": MessageCounts(99, 0, 0, 0), "largest_group": LargestGroup("g", 99)}, []),
        ({"counts": MessageCounts(200, 0, 0, 80_000)}, ["near-expiry"]),
        ({"settings": replace(BARELY_SAFE.settings, delay_s=79)}, []),
        ({"settings": replace(BARELY_SAFE.settings, delay_s=80)}, ["delay-spends-retention"]),
        ({"settings": replace(BARELY_SAFE.settings, delay_s=901)}, []),
    ],
)
def test_each_rule_begins_at_its_threshold(change, rules):
    assert [each.rule for each in findings([replace(BARELY_SAFE, **change)])] == rules


def test_all_five_risks_are_found_and_go_once_they_are_fixed(
    start_server, server_options, commands_for, tmp_path
):
    (tmp_path / "keepq.toml").write_text(CONFIG)
    server = start_server(config=tmp_path / "keepq.toml", **server_options)
    keepq, sqs = commands_for(server), server.client("sqs")
    create(sqs, "hot.fifo", MessageRetentionPeriod="1000")
    keepq.run("import", "hot.fifo", "--group", "whale", stdin=lines_of(["x"] * 100))
    server.advance(850)

    assert [(row["Queue"], row["Rule"]) for row in keepq.rows("check", status=1)] == [
        ("hot.fifo", "near-expiry"),
        ("hot.fifo", "dominant-group"),
        ("hot.fifo", "no-dead-letter-queue"),
        ("jobs", "short-visibility"),
        ("jobs", "short-dead-letter-retention"),
    ]
    sqs.delete_queue(QueueUrl="hot.fifo")
    sqs.set_queue_attributes(QueueUrl="jobs", Attributes={"VisibilityTimeout": "60"})
    sqs.set_queue_attributes(QueueUrl="dead", Attributes={"MessageRetentionPeriod": "1209600"})
    assert keepq.run("check") == ("", "Found no risks.\n")
