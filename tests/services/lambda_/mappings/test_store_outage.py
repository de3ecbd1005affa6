import pytest

from keepq.base.errors import ServiceUnavailable
from keepq.store.postgres.store import PostgresStore
from keepq.store.sqlite.store import SqliteStore
from tests.support.waiting import eventually


class Outage:
    """Makes one call of the store fail until it is over."""

    def __init__(self, monkeypatch, call):
        self.refusals = 0
        self.over = False
        for store in (SqliteStore, PostgresStore):
            monkeypatch.setattr(store, call, self._refusing(getattr(store, call)))

    def _refusing(self, real):
        async def refuse(*arguments):
            if self.over:
                return await real(*arguments)
            self.refusals += 1
            raise ServiceUnavailable("The database is away.")

        return refuse

    def refused(self, count):
        eventually(lambda: self.refusals == count)


@pytest.mark.parametrize("name", ["jobs", "jobs.fifo"])
def test_a_handled_batch_is_deleted_once_the_store_is_back(rig, endpoint, monkeypatch, name):
    jobs = rig(name=name)
    jobs.queue.send("a", MessageGroupId="g")
    outage = Outage(monkeypatch, "delete")
    endpoint.next().reply()
    outage.refused(1)
    jobs.server.advance(40)
    outage.refused(2)
    outage.over = True
    jobs.server.advance(1)
    jobs.settled()
    jobs.server.advance(60)
    assert endpoint.is_quiet()


def test_a_throttle_during_an_outage_still_costs_no_receive(rig, endpoint, monkeypatch):
    jobs = rig()
    jobs.queue.send("a")
    outage = Outage(monkeypatch, "release")
    endpoint.next().reply(status=429)
    outage.refused(1)
    outage.over = True
    jobs.server.advance(1)
    eventually(lambda: jobs.peek()[0]["ReceiveCount"] == 0)
    jobs.server.advance(1)
    assert endpoint.next().receive_counts == [1]


def test_an_outage_that_outlasts_the_batch_frees_its_slot(rig, endpoint, monkeypatch):
    jobs = rig("max_concurrency = 1")
    jobs.queue.send("a")
    outage = Outage(monkeypatch, "delete")
    endpoint.next().reply()
    outage.refused(1)
    jobs.server.advance(60)
    assert endpoint.next().receive_counts == [2]


def test_an_outage_does_not_spend_the_last_attempt_of_a_message_that_waits_for_the_next_batch(
    rig, endpoint, monkeypatch
):
    jobs = rig(queue='dead_letter = { queue = "other", max_receives = 2 }')
    jobs.queue.fill("a", "b")
    endpoint.next().fail()
    jobs.failures_noted(2)
    outage = Outage(monkeypatch, "release")
    jobs.server.advance(30)
    outage.refused(1)
    outage.over = True
    jobs.server.advance(1)
    assert sorted(each.bodies for each in endpoint.take(2)) == [["a"], ["b"]]
