from keepq.store.sqlite import SqliteStore
from tests.sqs.helpers import Queue


def test_deleting_a_queue_does_not_look_at_every_other(start_server, monkeypatch):
    server = start_server(frozen=True)
    server.advance(0)
    looks, look = [], SqliteStore.oldest_ages_ms
    monkeypatch.setattr(SqliteStore, "oldest_ages_ms", lambda self: looks.append(1) or look(self))
    Queue.create(server.client("sqs"), "brief").drop()
    server.advance(0)
    assert looks == []
    server.advance(30)
    assert looks
