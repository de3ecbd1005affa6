"""What became of each copy shows in `keepq check`, the log and the metrics."""

import pytest

from keepq.base.limits import Limits
from tests.support.accounts import ADMIN_KEY
from tests.support.commands import Commands
from tests.support.metrics import Scrape
from tests.support.routing import Site
from tests.support.waiting import eventually


@pytest.fixture(params=["sqlite", "postgres"])
def store_kind(request):
    return request.param


@pytest.fixture
def findings(tmp_path):
    def check(site, key=None):
        rows = Commands(site.server.url, tmp_path, key).rows("check", status=1)
        return {(row["Rule"], row["Queue"]): row["Cause"] for row in rows}

    return check


def test_dropped_copies_are_reported_after_a_restart_while_kept(start_server, tmp_path, findings):
    site = Site(start_server(tmp_path / "data"))
    topic = site.topic("news", "gone")
    site.rule("placed", "lost", dead_letter="dead")
    for _ in range(3):
        site.sns.publish(TopicArn=topic, Message="hello")
    site.put()
    site.server.stop()

    site = Site(start_server(tmp_path / "data"))
    found = findings(site)
    assert "topic news dropped 3 copies" in found["dropped-copies", "gone"]
    assert "bus default dropped 1 copy" in found["dropped-copies", "lost"]
    assert "rule placed, target lost" in found["dropped-copies", "lost"]
    assert "dead-letter queue does not exist" in found["dropped-copies", "lost"]
    site.server.advance(Limits().keep_discarded_seconds)
    lasting = {("route-to-missing-queue", queue) for queue in ("gone", "lost", "dead")}
    eventually(lambda: set(findings(site)) == lasting)


@pytest.mark.sqlite_only
def test_a_route_that_its_queue_does_not_admit_is_found_in_advance(start_server, findings):
    site = Site(start_server(admin_key=ADMIN_KEY))
    site.set_policy(site.queue("open"), site.topic("news", "open", site.queue("shut")))
    found = findings(site, ADMIN_KEY)
    assert [queue for rule, queue in found if rule == "route-not-admitted"] == ["shut"]


@pytest.mark.sqlite_only
def test_a_routes_dead_letter_queue_needs_none_of_its_own(start_server, findings):
    site = Site(start_server())
    site.topic("news", site.queue("mail"), dead_letter=site.queue("dead"))
    assert set(findings(site)) == {("no-dead-letter-queue", "mail")}


@pytest.mark.sqlite_only
def test_drops_are_logged_once_a_minute_without_the_body(start_server, caplog):
    site = Site(start_server(frozen=True))
    topic = site.topic("news", "gone")
    for seconds in (0, 1, 60):
        site.server.advance(seconds)
        site.sns.publish(TopicArn=topic, Message="confidential")
    lines = [each.getMessage() for each in caplog.records if each.name.startswith("keepq")]
    assert sum("Discarded 1 message" in line and ":gone" in line for line in lines) == 2
    assert not any("confidential" in line for line in lines)


def test_the_metrics_account_for_every_route(start_server):
    site = Site(start_server())
    topic = site.topic("news", site.queue("mail"), "gone")
    site.subscribe(topic, "lost", dead_letter=site.queue("dead"))
    site.subscribe(topic, site.queue("picky"), FilterPolicy='{"kind": ["rare"]}')
    site.sns.publish(TopicArn=topic, Message="hello")
    site.events.create_event_bus(Name="shop")
    site.rule("placed", "mail", bus="shop")
    site.rule("other", "mail", bus="shop", source="warehouse")
    site.put("shop")

    scrape = Scrape(site.server.url)
    common = {"messages_published_total": 1, "copies_filtered_total": 1}
    assert scrape.of("bus", "shop") == common | {"copies_delivered_total": 1}
    assert scrape.of("topic", "news") == common | {
        f"copies_{fate}_total": 1 for fate in ("delivered", "dead_lettered", "dropped")
    }
    assert scrape.of("queue", "mail")["messages_sent_total"] == 2
    site.sns.delete_topic(TopicArn=topic)
    assert Scrape(site.server.url).of("topic", "news") == {}
