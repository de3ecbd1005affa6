import json

import pytest

from tests.services.events.support import fails
from tests.services.iam.support import make_role
from tests.support.accounts import ADMIN_KEY, HOME, Key, allow, arn, refused
from tests.support.schedules import ROLE, at, request

HOURLY = "cron(0 * * * ? *)"
PREFIX = f"arn:aws:scheduler:us-east-1:{HOME}:"


def test_schedules_groups_and_tags(site):
    scheduler = site.scheduler
    group = scheduler.create_schedule_group(Name="mail", Tags=[{"Key": "a", "Value": "1"}])
    group = {"ResourceArn": group["ScheduleGroupArn"]}
    assert group["ResourceArn"] == f"{PREFIX}schedule-group/mail"
    scheduler.tag_resource(**group, Tags=[{"Key": "b", "Value": "2"}])
    scheduler.untag_resource(**group, TagKeys=["a"])
    assert scheduler.list_tags_for_resource(**group)["Tags"] == [{"Key": "b", "Value": "2"}]
    groups = scheduler.list_schedule_groups()["ScheduleGroups"]
    assert [each["Name"] for each in groups] == ["default", "mail"]

    assert site.create("b", HOURLY, Description="first") == f"{PREFIX}schedule/default/b"
    site.create("a", HOURLY, State="DISABLED")
    site.create("ab", HOURLY, GroupName="mail")
    assert site.names(PaginationConfig={"PageSize": 1}) == ["a", "b", "ab"]
    assert site.names(NamePrefix="a") == ["a", "ab"]
    assert site.names(GroupName="default", State="ENABLED") == ["b"]

    site.update("b", "rate(2 hours)")
    shown = scheduler.get_schedule(Name="b")
    assert "Description" not in shown
    assert (shown["ScheduleExpression"], shown["ScheduleExpressionTimezone"], shown["State"]) == (
        "rate(2 hours)",
        "UTC",
        "ENABLED",
    )
    with fails("ConflictException", "Schedule b already exists."):
        site.create("b", HOURLY)
    scheduler.delete_schedule(Name="b")
    with fails("ResourceNotFoundException", "Schedule b does not exist."):
        scheduler.get_schedule(Name="b")
    with fails("ValidationException", "default"):
        scheduler.delete_schedule_group(Name="default")

    scheduler.delete_schedule_group(Name="mail")
    with fails("ResourceNotFoundException", "Schedule group mail does not exist."):
        site.create("ab", HOURLY, GroupName="mail")
    scheduler.create_schedule_group(Name="mail")
    assert site.names() == ["a"]
    site.after(0)
    assert site.after(7200) == []


def test_what_is_refused(site):
    function, bus = (
        f"arn:aws:lambda:us-east-1:{HOME}:function:f",
        f"arn:aws:events:us-east-1:{HOME}:event-bus/default",
    )
    sdk = {"Arn": "arn:aws:scheduler:::aws-sdk:sqs:sendMessage"}
    call = {"QueueUrl": f"http://localhost/{HOME}/jobs", "MessageBody": "\ud800"}
    for text, members in {
        "Invalid Schedule Expression rate(1 week).": {"ScheduleExpression": "rate(1 week)"},
        "Invalid timezone Berlin.": {"ScheduleExpressionTimezone": "Berlin"},
        "earlier than 5 minutes ago": {"StartDate": site.now_s - 400},
        "before the EndDate": {"StartDate": site.now_s + 60, "EndDate": site.now_s},
        "MaximumWindowInMinutes": {"FlexibleTimeWindow": {"Mode": "FLEXIBLE"}},
        "supports only queues": {"target": {"Arn": f"arn:aws:states:us-east-1:{HOME}:x"}},
        "must be JSON": {"target": {"Arn": function}},
        "EventBridgeParameters": {"target": {"Arn": bus}},
        "MessageGroupId": {"target": {"Arn": arn("jobs.fifo")}},
        "standard queue": {"target": {"DeadLetterConfig": {"Arn": arn("dead.fifo")}}},
        "RequestJson": {"target": sdk},
        "Invalid binary character": {"target": sdk | {"Input": json.dumps(call)}},
        "no message may hold": {"target": {"Input": "\x01"}},
        "over 262144 bytes": {"target": {"Input": "é" * 140_000}},
    }.items():
        with fails("ValidationException", text):
            site.create("wrong", HOURLY, **members)
    assert site.names() == []


def test_a_retried_create_does_not_bring_back_a_schedule_that_has_deleted_itself(site):
    once = {"ActionAfterCompletion": "DELETE", "ClientToken": "first"}
    for expected in (["soon"], []):
        site.create("soon", at(site.now_s), **once)
        assert site.after(0) == expected
        assert site.names() == []
    site.create("soon", at(site.now_s), **once | {"ClientToken": "second"})
    assert site.after(0) == ["soon"]


@pytest.fixture
def keyed(start_site):
    return start_site(admin_key=ADMIN_KEY)


def test_the_author_needs_the_target_and_the_role_and_the_role_binds_each_delivery(keyed, caplog):
    site, iam = keyed, keyed.server.client("iam")
    rights = ["scheduler:*"]

    def create_with(rights):
        client = Key(site.server, allow(rights)).client("scheduler")
        client.create_schedule(**request("hourly", "rate(1 hour)"))

    with refused():
        create_with(rights)
    make_role(iam, "other", {"Service": "lambda.amazonaws.com"})
    with fails("ValidationException", "must allow AWS EventBridge Scheduler to assume"):
        site.create("a", HOURLY, {"RoleArn": ROLE.replace("scheduler", "other")})
    make_role(iam, "scheduler", {"Service": "scheduler.amazonaws.com"}, allow("sqs:SendMessage"))
    with refused():
        create_with([*rights, "sqs:SendMessage"])
    create_with([*rights, "sqs:SendMessage", "iam:PassRole"])
    assert site.after(0) == ["hourly"]

    [name] = iam.list_role_policies(RoleName="scheduler")["PolicyNames"]
    iam.delete_role_policy(RoleName="scheduler", PolicyName=name)
    assert site.after(3600) == []
    assert "the sender's role may not use the target" in caplog.text
