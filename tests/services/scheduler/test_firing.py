import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from tests.services.events.support import fails
from tests.support.accounts import HOME, arn
from tests.support.commands import Commands
from tests.support.schedules import Scheduled, at
from tests.support.waiting import eventually

DAY_S = 86_400


def put_rule(site, name, expression, **members):
    rule = site.events.put_rule(Name=name, ScheduleExpression=expression, **members)["RuleArn"]
    site.events.put_targets(Rule=name, Targets=[{"Id": "1", "Arn": arn("jobs"), "Input": "1"}])
    return rule


@pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])
def test_each_occurrence_comes_once_and_on_time(site):
    site.after(60 - site.now_s % 60)
    site.create("once", at(site.now_s + 90), ActionAfterCompletion="DELETE")
    site.create("past", at(site.now_s - DAY_S))
    site.create("rate", "rate(2 minutes)")
    site.create("cron", "cron(* * * * ? *)", EndDate=site.now_s + 120)
    site.create("later", "rate(1 day)", StartDate=site.now_s + 120)
    assert site.after(0) == ["past", "rate"]
    assert site.after(59.999) == []
    assert site.after(0.001) == ["cron"]
    assert site.after(30) == ["once"]
    assert site.after(30) == ["cron", "later", "rate"]
    assert site.names() == ["cron", "later", "past", "rate"]
    assert site.after(3600) == ["rate"]


def test_a_change_moves_the_next_occurrence_only_if_it_is_to_the_timing(site):
    site.create("a", "rate(10 minutes)")
    site.create("once", once := at(site.now_s + 1))
    assert site.after(300) == ["a", "once"]
    site.update("a", "rate(10 minutes)", {"Input": "new"})
    site.update("once", once, Description="It has fired.")
    assert site.after(299) == []
    assert site.after(1) == ["new"]
    site.update("a", "rate(10 minutes)", State="DISABLED")
    assert site.after(3600) == []
    site.update("a", at(site.now_s + 60))
    site.update("once", at(site.now_s + 120))
    site.scheduler.delete_schedule(Name="a")
    assert site.after(DAY_S) == ["once"]


def test_a_cron_schedule_whose_start_is_moved_back_does_not_repeat_itself(site):
    site.create("a", "cron(* * * * ? *)")
    assert site.after(60) == ["a"]
    site.update("a", "cron(* * * * ? *)", StartDate=site.now_s - 120)
    assert site.after(0) == []


def test_after_an_outage_each_fires_once(start_site, tmp_path):
    site = start_site(tmp_path)
    site.create("rate", "rate(1 minute)")
    site.create("once", at(site.now_s + 600))
    put_rule(site, "rule", "rate(1 minute)")
    assert site.after(0) == ["rate"]
    for expected in (["1", "once", "rate"], []):
        site.server.stop()
        site.server._clock.shift_ms = DAY_S * 1000
        site = Scheduled(site.server.start())
        site.server.wait_until_idle()
        assert sorted(site.bodies("jobs")) == expected


def test_one_that_cannot_be_fired_holds_up_no_other_and_is_not_lost(site, monkeypatch, caplog):
    site.create("zoned", "cron(* * * * ? *)", ScheduleExpressionTimezone="Europe/Berlin")
    site.create("other", at(site.now_s + 60))
    with monkeypatch.context() as patch:
        patch.setattr("keepq.services.timetable.series.ZoneInfo", lambda _: ZoneInfo("No/Such"))
        assert site.after(60) == ["other"]
    assert "The schedule zoned failed" in caplog.text
    assert site.after(60) == ["zoned"]


def test_reset_forgets_schedules(site):
    site.create("a", at(site.now_s + 60))
    put_rule(site, "rule", "rate(1 minute)")
    site.server.reset()
    site.queue("jobs")
    site.create("b", at(site.now_s + 60))
    assert site.after(60) == ["b"]


def test_every_kind_of_target(start_site, endpoint, tmp_path):
    config = tmp_path / "keepq.toml"
    config.write_text(f'[functions.f]\nurl = "{endpoint.url}"')
    site, daily = start_site(config=config), "rate(1 day)"
    when = f"{datetime.fromtimestamp(site.now_s, UTC):%FT%T}Z"

    def sent(name, queue="jobs", **target):
        schedule = site.create(name, daily, target)
        site.server.wait_until_idle()
        [message] = site.drain(queue, MessageSystemAttributeNames=["All"])
        return schedule, message

    schedule, message = sent("envelope", Input=None)
    event = json.loads(message["Body"])
    assert (event["source"], event["detail-type"]) == ("aws.scheduler", "Scheduled Event")
    assert (event["detail"], event["resources"], event["time"]) == ("{}", [schedule], when)

    text = "<aws.scheduler.schedule-arn> <aws.scheduler.scheduled-time> <aws.scheduler.x>"
    schedule, message = sent("topic", Arn=site.topic("news", "jobs"), Input=text)
    assert message["Body"] == f"{schedule} {when} <aws.scheduler.x>"

    site.rule("all", "jobs")
    bus = {"Arn": f"arn:aws:events:us-east-1:{HOME}:event-bus/default", "Input": '{"a":1}'}
    _, message = sent("bus", **bus, EventBridgeParameters={"Source": "shop", "DetailType": "Due"})
    assert json.loads(message["Body"])["detail"] == {"a": 1}

    call = {
        "QueueUrl": f"https://sqs.us-east-1.amazonaws.com/{HOME}/{site.queue('jobs.fifo')}",
        "MessageBody": "hello",
        "MessageGroupId": "g",
        "MessageDeduplicationId": "<aws.scheduler.execution-id>",
    }
    sdk = "arn:aws:scheduler:::aws-sdk:sqs:sendMessage"
    _, message = sent("sdk", "jobs.fifo", Arn=sdk, Input=json.dumps(call))
    assert (message["Body"], message["Attributes"]["MessageGroupId"]) == ("hello", "g")

    dead = {"DeadLetterConfig": {"Arn": arn("jobs")}}
    schedule, message = sent("dead", Arn=arn("missing"), **dead)
    attributes = {key: each["StringValue"] for key, each in message["MessageAttributes"].items()}
    assert (attributes["SCHEDULE_ARN"], attributes["TARGET_ARN"]) == (schedule, arn("missing"))
    assert json.loads(message["Body"])["MessageBody"] == "dead"

    call["QueueUrl"] = call["QueueUrl"].replace("jobs", "<aws.scheduler.execution-id>" * 3)
    _, message = sent("too-long-once-filled", Arn=sdk, Input=json.dumps(call), **dead)
    assert "not the URL" in message["MessageAttributes"]["ERROR_MESSAGE"]["StringValue"]

    site.create("f", daily, {"Arn": f"arn:aws:lambda:us-east-1:{HOME}:function:f", "Input": "[1]"})
    site.server.wait_until_idle()
    assert [each.event for each in site.server.invocations("f")] == [[1]]


def test_reminders_to_a_missing_queue_are_reported_and_redriven_together(site, tmp_path, caplog):
    keepq, names = Commands(site.server.url, tmp_path), ["r1", "r2", "r3"]
    site.scheduler.create_schedule_group(Name="other")
    for name, group in [*((name, "default") for name in names), ("apart", "other")]:
        site.create(name, at(site.now_s + 60), {"Arn": arn("late")}, GroupName=group)
    site.after(60)
    group = f"arn:aws:scheduler:us-east-1:{HOME}:schedule-group/default"
    report, _ = keepq.run("check", status=1)
    assert (report.count("dropped-copies"), report.count("route-to-missing-queue")) == (2, 1)
    assert "dropped 3 copies" in report and f"keepq redrive {group} --discarded" in report
    assert caplog.text.count("Discarded 1 message") == 1
    rows = keepq.rows("peek", group, "--discarded", "--limit", "2")
    assert [row["Body"] for row in rows] == names[:2]
    assert "Left 3" in keepq.complaint("redrive", group, "--discarded")
    site.queue("late")
    assert (
        "Redrove 1 " in keepq.run("redrive", group, "--discarded", "--id", rows[1]["MessageId"])[1]
    )
    assert "Redrove 2 " in keepq.run("redrive", group, "--discarded")[1]
    assert sorted(site.bodies("late")) == names


@pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])
def test_a_redrive_tries_a_topic_or_bus_again(site, tmp_path):
    keepq, once = Commands(site.server.url, tmp_path), at(site.now_s)
    bus = {"Arn": f"arn:aws:events:us-east-1:{HOME}:event-bus/late", "Input": '{"a":1}'}
    fields = {"EventBridgeParameters": {"Source": "shop", "DetailType": "Due"}}
    schedule = site.create("to-bus", once, bus | fields)
    site.create("to-topic", once, {"Arn": f"arn:aws:sns:us-east-1:{HOME}:late"})
    site.after(0)
    assert "that is missing" in keepq.complaint("redrive", "to-bus", "--discarded")
    site.events.create_event_bus(Name="late")
    site.rule("all", "jobs", bus="late")
    keepq.run("redrive", "to-bus", "--discarded")
    [event] = map(json.loads, site.bodies("jobs"))
    assert (event["detail-type"], event["detail"]) == ("Due", {"a": 1})
    assert event["resources"] == [schedule] and keepq.rows("peek", "to-bus", "--discarded") == []

    site.topic("late", "jobs", site.queue("gone"))
    site.sqs.delete_queue(QueueUrl="gone")
    assert "would discard a copy" in keepq.complaint("redrive", "to-topic", "--discarded")
    site.queue("gone")
    keepq.run("redrive", "to-topic", "--discarded")
    assert site.bodies("jobs") == site.bodies("gone") == ["to-topic"]


def test_a_scheduled_rule(site):
    events = site.events
    rule = put_rule(site, "tick", "rate(5 minutes)")
    events.put_targets(Rule="tick", Targets=[{"Id": "1", "Arn": arn("jobs")}])
    shown = events.describe_rule(Name="tick")
    assert shown["ScheduleExpression"] == "rate(5 minutes)" and "EventPattern" not in shown
    site.put()
    assert site.after(299) == []
    events.put_rule(Name="tick", ScheduleExpression="rate(5 minutes)", Description="The same.")
    [event] = map(json.loads, site.after(1))
    assert (event["source"], event["detail-type"]) == ("aws.events", "Scheduled Event")
    assert (event["detail"], event["resources"]) == ({}, [rule])

    events.disable_rule(Name="tick")
    assert site.after(200) == []
    events.enable_rule(Name="tick")
    assert site.after(299) == []
    assert len(site.after(1)) == 1
    events.put_rule(Name="tick", EventPattern='{"source": ["shop"]}')
    assert site.after(DAY_S) == []

    with fails("ValidationException", "Parameter ScheduleExpression is not valid."):
        put_rule(site, "wrong", "rate(1 minutes)")
    events.create_event_bus(Name="other")
    with fails("ValidationException", "supported only on the default event bus"):
        put_rule(site, "wrong", "rate(1 minute)", EventBusName="other")


@pytest.mark.parametrize("store_kind", ["postgres"])
def test_nodes_that_never_saw_a_schedule_race_for_each_occurrence(start_site, tmp_path, caplog):
    *others, first = sites = [start_site(tmp_path) for _ in range(3)]
    names = sorted(f"s{number}" for number in range(120))
    for name in names:
        first.create(name, at(first.now_s + 600))
    put_rule(first, "rule", "rate(10 minutes)")
    first.server.stop()
    for site in sites[:2]:
        eventually(lambda site=site: "events" in vars(site.server._run.server.services))
    for site in others:
        site.server._run.loop.call_soon_threadsafe(site.server._clock.advance, 660_000)
    others[0].server.advance(0)
    assert others[1].after(0) == ["1", *names]
    assert "ERROR" not in caplog.text
