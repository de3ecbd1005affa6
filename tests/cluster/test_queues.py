"""What one node does to a queue holds on the others."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.postgres import sql
from tests.support.sqs import NO_SUCH_QUEUE, Queue, bodies, fail_all, redrive_to, refused
from tests.support.waiting import PATIENCE_S, eventually


def test_nodes_that_start_together_on_an_empty_database_form_one_cluster(
    start_server, database_url, tmp_path
):
    config = tmp_path / "keepq.toml"
    config.write_text("[queues.jobs]\n")
    with ThreadPoolExecutor(4) as threads:
        starts = [
            threads.submit(start_server, database=database_url, config=config) for _ in "1234"
        ]
    queues = [Queue(start.result().client("sqs"), "jobs") for start in starts]
    for sender, deleter in zip(queues, reversed(queues), strict=True):
        sender.send("x")
        deleter.delete(*sender.receive())
    assert queues[0].counts() == (0, 0, 0)


def test_a_new_queue_is_usable_on_the_other_node_at_once(pair):
    for number in range(10):
        here, there = pair.create(f"jobs-{number}")
        there.send("x")
        assert bodies(here.receive()) == ["x"]


def test_both_nodes_creating_one_queue_at_once_make_it_once(pair):
    with ThreadPoolExecutor(2) as threads:
        for name in "abcde":
            list(
                threads.map(
                    lambda sqs, name: Queue.create(sqs, name).send("x"), pair.clients, name * 2
                )
            )
            assert Queue(pair.clients[0], name).counts() == (2, 0, 0)


def test_a_changed_setting_binds_the_next_send_on_the_other_node(pair):
    here, there = pair.create("jobs")
    there.send("prompt")
    here.set(DelaySeconds=60)
    there.send("delayed")
    assert there.counts() == (1, 0, 1)


def test_changes_to_different_settings_on_both_nodes_are_both_kept(pair):
    here, there = pair.create("jobs")
    there.attributes()
    here.set(DelaySeconds=7)
    there.set(VisibilityTimeout=8)
    settings = here.attributes()
    assert (settings["DelaySeconds"], settings["VisibilityTimeout"]) == ("7", "8")


def test_a_deletion_refuses_the_next_send_on_the_other_node(pair):
    for number in range(5):
        here, there = pair.create(f"jobs-{number}")
        there.send("before")
        here.drop()
        with refused(NO_SUCH_QUEUE):
            there.send("after")


def test_a_deletion_ends_polls_and_listings_on_the_other_node(pair):
    here, there = pair.create("jobs")
    poll = there.poll(WaitTimeSeconds=20)
    here.drop()
    with refused(NO_SUCH_QUEUE):
        poll.result(PATIENCE_S / 2)
    assert not there.sqs.list_queues().get("QueueUrls")


@pytest.mark.parametrize("name", ["jobs", "jobs.fifo"])
@pytest.mark.parametrize("emptied_by", ["purge", "making it again"])
def test_a_send_that_follows_an_emptying_on_the_other_node_is_kept(pair, name, emptied_by):
    here, there = pair.create(name)
    for number in range(5):
        there.send(f"before {number}", group="g")
        if emptied_by == "purge":
            here.purge()
        else:
            here.drop()
            pair.create(name)
        there.send(f"after {number}", group="g")
        assert bodies(here.receive()) == [f"after {number}"]


@pytest.mark.parametrize("name", ["jobs", "jobs.fifo"])
def test_both_nodes_clear_expired_messages_and_keep_the_rest(pair, database_url, name):
    here, there = pair.create(name, MessageRetentionPeriod=60)
    for group in range(20):
        here.fill(*(f"{group}-{number}" for number in range(10)), group=str(group))
    pair.advance(40)
    there.send("young", group="0")
    pair.advance(35)
    eventually(lambda: sql(database_url, "SELECT count(*) FROM keepq.message")[0][0] == 1)
    assert sql(database_url, "SELECT count(*) FROM keepq.discarded")[0][0] == 200
    assert here.counts() == (1, 0, 0)
    assert bodies(there.receive()) == ["young"]


@pytest.mark.parametrize("first_node", ["stays", "stops"])
def test_a_move_task_moves_each_message_once_and_in_order(pair, first_node):
    dead, dead_there = pair.create("dead.fifo")
    source, source_there = pair.create("source.fifo", RedrivePolicy=redrive_to(dead.arn))
    source.fill(*"0123456789", group="g")
    fail_all(source)
    dead.sqs.start_message_move_task(SourceArn=dead.arn, MaxNumberOfMessagesPerSecond=2)
    running = list(pair.nodes)
    if first_node == "stops":
        running.pop(0).stop()

    def finished():
        for node in running:
            node.advance(1)
        [task] = dead_there.sqs.list_message_move_tasks(SourceArn=dead_there.arn)["Results"]
        return task["Status"] != "RUNNING" and task

    task = eventually(finished)
    assert (task["Status"], task["ApproximateNumberOfMessagesMoved"]) == ("COMPLETED", 10)
    assert (source_there.counts(), dead_there.counts()) == ((10, 0, 0), (0, 0, 0))
    assert bodies(source_there.receive()) == list("0123456789")
