"""An alarm from apply to destroy. The provider speaks CBOR to CloudWatch."""

import os

import pytest

from tests.terraform.tofu import Tofu

STACK = """
variable "endpoint" {}
variable "threshold" { default = 0 }

provider "aws" {
  region = "us-east-1"
  endpoints {
    cloudwatch = var.endpoint
    sts        = var.endpoint
    iam        = var.endpoint
  }
}

resource "aws_cloudwatch_metric_alarm" "dead" {
  alarm_name          = "dead letters"
  namespace           = "AWS/SQS"
  metric_name         = "ApproximateNumberOfMessagesVisible"
  dimensions          = { QueueName = "dead" }
  statistic           = "Maximum"
  period              = 60
  evaluation_periods  = 1
  comparison_operator = "GreaterThanThreshold"
  threshold           = var.threshold
  alarm_actions       = ["arn:aws:sns:us-east-1:000000000000:pager"]
  tags                = { "above-${var.threshold}" = "messages" }
}

resource "aws_cloudwatch_metric_alarm" "slow" {
  alarm_name          = "slow"
  evaluation_periods  = 3
  datapoints_to_alarm = 2
  comparison_operator = "GreaterThanThreshold"
  threshold           = 1500.5
  treat_missing_data  = "notBreaching"
  metric_query {
    id          = "duration"
    return_data = true
    metric {
      namespace   = "AWS/Lambda"
      metric_name = "Duration"
      stat        = "p99"
      period      = 300
    }
  }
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
    for threshold, change in ((0, "2 added"), (5, "0 added, 1 changed")):
        assert change in tofu.run("apply", "-auto-approve", f"-var=threshold={threshold}")
        tofu.run("plan", "-detailed-exitcode", f"-var=threshold={threshold}")
    tofu.run("destroy", "-auto-approve")
    assert server.client("cloudwatch").describe_alarms()["MetricAlarms"] == []
