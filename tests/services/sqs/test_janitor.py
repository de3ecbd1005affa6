import pytest

from keepq.services.sqs import janitor
from keepq.store.sqlite import SqliteStore
from tests.support.metrics import Scrape
from tests.support.sqs import Queue

pytestmark = pytest.mark.sqlite_only


def noted_looks(monkeypatch):
    looks, look = [], SqliteStore.oldest_ages_ms
    monkeypatch.setattr(SqliteStore, "oldest_ages_ms", lambda self: looks.append(1) or look(self))
    return looks


def test_deleting_a_queue_does_not_look_at_every_other(start_server, monkeypatch):
    server = start_server(frozen=True)
    server.advance(0)
    looks = noted_looks(monkeypatch)
    Queue.create(server.client("sqs"), "brief").drop()
    server.advance(0)
    assert looks == []
    server.advance(30)
    assert looks


def test_looks_get_rarer_as_they_get_longer_but_a_known_expiry_is_on_time(
    start_server, monkeypatch
):
    monkeypatch.setattr(janitor, "_QUEUES_PER_PAUSE", 1)
    server = start_server(frozen=True)
    for name in "abcd":
        Queue.create(server.client("sqs"), name, MessageRetentionPeriod="200").send("x")
    server.advance(30)
    looks = noted_looks(monkeypatch)
    server.advance(119)
    assert looks == []
    server.advance(1)
    assert looks == [1]
    server.advance(50)
    assert Scrape(server.url).of("queue", "a")["messages_expired_total"] == 1


def test_a_shorter_retention_is_kept_to_without_a_look_at_every_queue(start_server, monkeypatch):
    server = start_server(frozen=True)
    sqs = server.client("sqs")
    queue = Queue.create(sqs, "a")
    queue.send("old")
    server.advance(70)
    queue.send("young")
    server.advance(50)
    looks = noted_looks(monkeypatch)
    sqs.set_queue_attributes(QueueUrl=queue.url, Attributes={"MessageRetentionPeriod": "60"})
    server.advance(0)
    assert Scrape(server.url).of("queue", "a")["messages_expired_total"] == 1
    assert looks == []
    server.advance(10)
    assert Scrape(server.url).of("queue", "a")["messages_expired_total"] == 2
