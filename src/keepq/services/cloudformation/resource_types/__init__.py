"""The types of resource that keepq makes. Any other becomes a placeholder."""

from importlib import import_module

from keepq.services.cloudformation.resource_types.base import ResourceType

_MODULES = {
    "AWS::CloudWatch": "cloudwatch",
    "AWS::Events": "events",
    "AWS::IAM": "iam",
    "AWS::KMS": "kms",
    "AWS::Lambda": "lambda_",
    "AWS::Logs": "logs",
    "AWS::S3": "s3",
    "AWS::Scheduler": "scheduler",
    "AWS::SNS": "sns",
    "AWS::SQS": "sqs",
    "Custom::LogRetention": "logs",
    "Custom::S3AutoDeleteObjects": "s3",
    "Custom::S3BucketNotifications": "s3",
}
"""By the first two parts of a type's name. Each module has a table `TYPES`."""


def find_type(name: str) -> ResourceType | None:
    module = _MODULES.get("::".join(name.split("::")[:2]))
    return import_module(f"{__name__}.{module}").TYPES.get(name) if module else None
