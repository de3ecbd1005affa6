"""The rows of Scheduler in the table of every route."""

import json
from urllib.parse import quote

from tests.support import schedules
from tests.support.accounts import HOME, request

GROUP = f"arn:aws:scheduler:us-east-1:{HOME}:schedule-group/private"
SCHEDULE = schedules.request("new", "cron(0 0 1 1 ? 2199)")

# With a status, the action takes only a name, so another account asks about its own.
_ROWS = {
    "POST /schedules/{Name}": ("CreateSchedule", SCHEDULE),
    "PUT /schedules/{Name}": ("UpdateSchedule", SCHEDULE, 404),
    "GET /schedules/{Name}": ("GetSchedule", None, 404),
    "GET /schedules": ("ListSchedules", None, 200),
    "DELETE /schedules/{Name}": ("DeleteSchedule", None, 404),
    "GET /schedule-groups": ("ListScheduleGroups", None, 200),
    "POST /schedule-groups/{Name}": ("CreateScheduleGroup", {}, 200),
    "GET /schedule-groups/{Name}": ("GetScheduleGroup", None, 200),
    "DELETE /schedule-groups/{Name}": ("DeleteScheduleGroup", None, 200),
    "POST /tags/{ResourceArn}": ("TagResource", {"Tags": [{"Key": "a", "Value": "b"}]}),
    "GET /tags/{ResourceArn}": ("ListTagsForResource",),
    "DELETE /tags/{ResourceArn}": ("UntagResource", None, 403, "?TagKeys=a"),
}
SCHEDULER_ROWS = {name: (f"scheduler:{right}", *row) for name, (right, *row) in _ROWS.items()}


def scheduler_caller(server):
    scheduler = server.client("scheduler")
    scheduler.create_schedule_group(Name="private")
    scheduler.create_schedule(**SCHEDULE | {"Name": "private"})

    def call(name, row, key):
        method, path = name.format(Name="new", ResourceArn=quote(GROUP, safe="")).split()
        body = b"" if row.members is None else json.dumps(row.members).encode()
        headers = {"Content-Type": "application/json"}
        return request(server, key, "scheduler", method, path + row.query, body, headers)

    return call
