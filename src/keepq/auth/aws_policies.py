"""The AWS managed policies that queue applications use, as far as they concern keepq's services."""

import re

from keepq.base.text import compact_json

_ARN = re.compile(r"arn:aws[a-z-]*:iam::aws:policy(/[!-~]+)")
_WRITE_LOGS = "logs:CreateLogGroup logs:CreateLogStream logs:PutLogEvents"
_WRITE_TRACES = "xray:PutTraceSegments xray:PutTelemetryRecords"


def _reading(services: str) -> str:
    return " ".join(f"{each}:Describe* {each}:Get* {each}:List*" for each in services.split())


_ACTIONS = {
    "/AdministratorAccess": "*",
    "/AmazonEventBridgeFullAccess": "events:* schemas:* scheduler:* pipes:*",
    "/AmazonEventBridgeSchedulerFullAccess": "scheduler:*",
    "/AmazonS3FullAccess": "s3:*",
    "/AmazonS3ReadOnlyAccess": "s3:Get* s3:List* s3:Describe*",
    "/AmazonSNSFullAccess": "sns:*",
    "/AmazonSNSReadOnlyAccess": "sns:GetTopicAttributes sns:List*",
    "/AmazonSQSFullAccess": "sqs:*",
    "/AmazonSQSReadOnlyAccess": "sqs:GetQueueAttributes sqs:GetQueueUrl sqs:ListQueues"
    " sqs:ListDeadLetterSourceQueues sqs:ListMessageMoveTasks sqs:ListQueueTags",
    "/AWSCloudFormationReadOnlyAccess": _reading("cloudformation"),
    "/AWSLambda_FullAccess": "lambda:*",
    "/AWSLambdaExecute": "logs:* s3:GetObject s3:PutObject",
    "/AWSXRayDaemonWriteAccess": _WRITE_TRACES,
    "/AWSXrayWriteOnlyAccess": _WRITE_TRACES,
    "/CloudWatchEventsFullAccess": "events:* schemas:* scheduler:* pipes:*",
    "/CloudWatchFullAccessV2": "cloudwatch:* logs:* sns:CreateTopic sns:List* sns:Subscribe",
    "/CloudWatchFullAccess": "cloudwatch:* logs:* sns:*",
    "/CloudWatchLogsFullAccess": "logs:*",
    "/ReadOnlyAccess": "logs:FilterLogEvents sqs:ReceiveMessage "
    + _reading("cloudformation cloudwatch events iam kms lambda logs s3 scheduler sns sqs ssm"),
    "/service-role/AWSLambdaBasicExecutionRole": _WRITE_LOGS,
    "/service-role/AWSLambdaRole": "lambda:InvokeFunction",
    "/service-role/AWSLambdaSQSQueueExecutionRole": "sqs:ReceiveMessage sqs:DeleteMessage"
    f" sqs:GetQueueAttributes {_WRITE_LOGS}",
    "/service-role/AWSLambdaVPCAccessExecutionRole": _WRITE_LOGS,
}

AWS_POLICIES = {
    path_and_name: compact_json(
        {
            "Version": "2012-10-17",
            "Statement": [{"Effect": "Allow", "Action": actions.split(), "Resource": "*"}],
        }
    )
    for path_and_name, actions in _ACTIONS.items()
}


def aws_policy_path(arn: str) -> str | None:
    """The path and name in the ARN of an AWS managed policy, whether or not keepq knows it."""
    found = _ARN.fullmatch(arn)
    return found[1] if found else None
