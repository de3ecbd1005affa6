"""What one node does reaches the polls and the catalog of another."""

import asyncio
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from keepq.base.clock import Clock
from keepq.store.catalog import Catalog
from keepq.store.postgres import notifications
from keepq.store.sqlite import SqliteStore


@pytest.fixture
def database_url(borrow_database):
    return borrow_database()


@pytest.fixture(params=["notifications alone", "polling alone"])
def clients(request, monkeypatch, start_server, database_url):
    url = database_url
    if request.param == "polling alone":
        url = request.getfixturevalue("pgbouncer").in_front_of(database_url)
    else:

        async def nothing_due(self, storage_ids):
            return []

        monkeypatch.setattr(notifications.Notifications, "_due_storages", nothing_due)
        monkeypatch.setattr(notifications, "_CATALOG_POLL_S", 3600)
    return [start_server(database=url).client("sqs") for _ in range(2)]


def poll_during(action, sqs, url):
    with ThreadPoolExecutor() as threads:
        poll = threads.submit(sqs.receive_message, QueueUrl=url, WaitTimeSeconds=10)
        assert not wait([poll], timeout=0.2).done
        action()
        return [message["Body"] for message in poll.result().get("Messages", [])]


@pytest.mark.parametrize("name", ["jobs", "jobs.fifo"])
def test_a_send_and_a_release_wake_a_poll_on_another_node(clients, name):
    here, there = clients
    fifo = name.endswith(".fifo")
    url = here.create_queue(QueueName=name, Attributes={"FifoQueue": "true"} if fifo else {})
    url = url["QueueUrl"]

    def send(body):
        keys = {"MessageGroupId": body, "MessageDeduplicationId": body} if fifo else {}
        here.send_message(QueueUrl=url, MessageBody=body, **keys)

    send("released")
    handle = here.receive_message(QueueUrl=url)["Messages"][0]["ReceiptHandle"]

    def release():
        here.change_message_visibility(QueueUrl=url, ReceiptHandle=handle, VisibilityTimeout=0)

    assert poll_during(lambda: send("sent"), there, url) == ["sent"]
    assert poll_during(release, there, url) == ["released"]


def test_a_delay_that_ends_wakes_a_poll_on_another_node(clients):
    here, there = clients
    url = here.create_queue(QueueName="jobs", Attributes={"DelaySeconds": "1"})["QueueUrl"]
    bodies = poll_during(lambda: here.send_message(QueueUrl=url, MessageBody="late"), there, url)
    assert bodies == ["late"]


def test_deleting_a_queue_ends_a_poll_on_another_node(clients):
    here, there = clients
    url = here.create_queue(QueueName="jobs")["QueueUrl"]
    with pytest.raises(there.exceptions.QueueDoesNotExist):
        poll_during(lambda: here.delete_queue(QueueUrl=url), there, url)


def test_a_remade_queue_works_on_a_node_that_has_heard_nothing(
    monkeypatch, start_server, database_url
):
    monkeypatch.setattr(notifications.Notifications, "listen", lambda *_: None)
    here, there = (start_server(database=database_url).client("sqs") for _ in range(2))

    def remake(**attributes):
        here.delete_queue(QueueUrl=url)
        here.create_queue(QueueName="jobs", Attributes=attributes)

    url = here.create_queue(QueueName="jobs", Attributes={"MaximumMessageSize": "1024"})["QueueUrl"]
    there.send_message(QueueUrl=url, MessageBody="small")
    remake()
    there.send_message(QueueUrl=url, MessageBody="x" * 2000)

    remake()
    here.send_message(QueueUrl=url, MessageBody="new")
    handle = here.receive_message(QueueUrl=url, VisibilityTimeout=0)["Messages"][0]["ReceiptHandle"]
    there.delete_message(QueueUrl=url, ReceiptHandle=handle)
    assert "Messages" not in here.receive_message(QueueUrl=url)

    remake(ReceiveMessageWaitTimeSeconds="10", DelaySeconds="1")
    here.send_message(QueueUrl=url, MessageBody="awaited")
    assert there.receive_message(QueueUrl=url)["Messages"][0]["Body"] == "awaited"


async def test_refreshes_share_a_read_but_not_one_that_began_before_them():
    class CountingStore(SqliteStore):
        reads = 0

        async def catalog_read(self, since_revision):
            self.reads += 1
            await asyncio.sleep(0)
            return await super().catalog_read(since_revision)

    store = CountingStore(None, Clock())
    catalog = Catalog(store)
    await asyncio.gather(*(catalog.refresh() for _ in range(50)))
    assert store.reads == 2
    await store.close()
