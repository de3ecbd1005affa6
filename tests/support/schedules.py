"""Schedules in few words, on a server whose clock is frozen."""

from datetime import UTC, datetime

from tests.support.accounts import HOME, arn
from tests.support.routing import Site

ROLE = f"arn:aws:iam::{HOME}:role/scheduler"


def at(epoch_s):
    return f"at({datetime.fromtimestamp(epoch_s, UTC):%Y-%m-%dT%H:%M:%S})"


def request(name, expression, target=None, **members):
    """By default it sends its own name to the queue `jobs`. A None leaves that member out."""
    target = {"Arn": arn("jobs"), "RoleArn": ROLE, "Input": name} | (target or {})
    return {
        "Name": name,
        "ScheduleExpression": expression,
        "Target": {key: value for key, value in target.items() if value is not None},
        "FlexibleTimeWindow": {"Mode": "OFF"},
    } | members


class Scheduled(Site):
    def __init__(self, server):
        super().__init__(server)
        self.scheduler = server.client("scheduler")

    @property
    def now_s(self):
        return self.server._clock.now_ms() / 1000

    def create(self, *arguments, **members):
        return self.scheduler.create_schedule(**request(*arguments, **members))["ScheduleArn"]

    def update(self, *arguments, **members):
        self.scheduler.update_schedule(**request(*arguments, **members))

    def names(self, **filters):
        pages = self.scheduler.get_paginator("list_schedules").paginate(**filters)
        return [each["Name"] for page in pages for each in page["Schedules"]]

    def after(self, seconds, queue="jobs"):
        """The bodies that have arrived once this much more time has passed."""
        self.server.advance(seconds)
        return sorted(self.bodies(queue))
