"""A schedule, its group and a scheduled rule from apply to destroy."""

import os

import pytest

from tests.terraform.tofu import Tofu

STACK = """
variable "endpoint" {}
variable "hours" { default = 2 }

provider "aws" {
  region = "us-east-1"
  endpoints {
    scheduler = var.endpoint
    events    = var.endpoint
    sts       = var.endpoint
    iam       = var.endpoint
  }
}

resource "aws_scheduler_schedule_group" "mail" {
  name = "mail"
  tags = { "every-${var.hours}" = "hours" }
}

resource "aws_scheduler_schedule" "digest" {
  name                = "digest"
  group_name          = aws_scheduler_schedule_group.mail.name
  schedule_expression = "rate(${var.hours} hours)"
  start_date          = "2199-01-01T00:00:00Z"
  flexible_time_window { mode = "OFF" }
  target {
    arn      = "arn:aws:sqs:us-east-1:000000000000:jobs"
    role_arn = "arn:aws:iam::000000000000:role/scheduler"
  }
}

resource "aws_cloudwatch_event_rule" "tick" {
  name                = "tick"
  schedule_expression = "rate(${var.hours} hours)"
}
"""


@pytest.mark.timeout(600)
def test_it_applies_and_changes_without_drift(serve, tmp_path, cleanup):
    server, stack = serve("--ephemeral"), tmp_path / "stack"
    stack.mkdir()
    (stack / "main.tf").write_text(STACK)
    tofu = Tofu(os.environ["TOFU_PREFIX"], stack, server.url, "any", "any")
    cleanup.callback(tofu.close)
    tofu.run("init")
    for hours, change in ((2, "3 added"), (3, "0 added, 3 changed")):
        assert change in tofu.run("apply", "-auto-approve", f"-var=hours={hours}")
        tofu.run("plan", "-detailed-exitcode", f"-var=hours={hours}")
    tofu.run("destroy", "-auto-approve")
    assert server.client("scheduler").list_schedules()["Schedules"] == []
