import re

from tests.support.accounts import ADMIN_KEY, HOME, Key, allow, arn
from tests.support.console import Visitor
from tests.support.schedules import Scheduled

LATER = "at(2199-01-31T09:00:00)"


def test_schedules_are_listed_mapped_and_named_before_their_queue_is_deleted(
    start_server, monkeypatch
):
    monkeypatch.setattr("keepq.console.schedules.ROWS_PER_PAGE", 20)
    site = Scheduled(start_server(frozen=True, admin_key=ADMIN_KEY))
    for queue in ("jobs", "rare", "former"):
        site.queue(queue)
    visitor = Visitor(site.server, ADMIN_KEY)
    assert "No schedules" in visitor.get("schedules").text
    for number in range(25):
        site.create(f"reminder-{number:02}", LATER, ScheduleExpressionTimezone="Europe/Berlin")
    site.create("yearly", LATER, {"Arn": arn("former")})
    site.update("yearly", LATER, {"Arn": arn("rare")}, State="DISABLED")
    site.events.put_rule(Name="tick", ScheduleExpression="cron(0 0 1 1 ? 2198)")

    first = visitor.get("schedules").text
    assert "2199-01-31 08:00:00 UTC" in first and "2198-01-01 00:00:00 UTC" in first
    second = visitor.get("schedules" + re.search(r'href="(\?after=[^"]+)"', first)[1]).text
    assert re.findall(r"\sreminder-(\d+)", first + second) == [f"{n:02}" for n in range(25)]
    found = visitor.get("schedules?q=year").text
    assert "disabled" in found and "reminder" not in found

    assert "yearly" in visitor.get("map").text
    for queue in ("rare", "former"):
        page = visitor.get(f"queues/{HOME}/us-east-1/{queue}/settings").text
        assert ("the schedule yearly, which sends to it" in page) == (queue == "rare")
    limited = Visitor(site.server, Key(site.server, allow(["sqs:*", "scheduler:List*"])).pair)
    for path in ("schedules", "map"):
        reply = limited.get(path)
        assert reply.status == 200 and not re.search("yearly|reminder|2198", reply.text)
