"""A log group from apply to destroy."""

import os

import pytest

from tests.terraform.tofu import Tofu

STACK = """
variable "endpoint" {}
variable "days" { default = 7 }

provider "aws" {
  region = "us-east-1"
  endpoints {
    logs = var.endpoint
    sts  = var.endpoint
    iam  = var.endpoint
  }
}

resource "aws_cloudwatch_log_group" "work" {
  name              = "/aws/lambda/work"
  retention_in_days = var.days
  tags              = { "kept-${var.days}" = "days" }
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
    for days, change in ((7, "1 added"), (0, "0 added, 1 changed")):
        assert change in tofu.run("apply", "-auto-approve", f"-var=days={days}")
        tofu.run("plan", "-detailed-exitcode", f"-var=days={days}")
    tofu.run("destroy", "-auto-approve")
    assert server.client("logs").describe_log_groups()["logGroups"] == []
