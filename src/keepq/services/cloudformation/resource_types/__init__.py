"""The types of resource that keepq makes. Any other becomes a placeholder."""

from importlib import import_module

from keepq.services.cloudformation.errors import Place, TemplateError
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


def find_type(name: str, place: Place) -> ResourceType | None:
    """One that is only in the wrong letter case is a mistake, and must not become a placeholder."""
    start = "::".join(name.lower().split("::")[:2])
    module = next((each for key, each in _MODULES.items() if key.lower() == start), None)
    types: dict[str, ResourceType] = import_module(f"{__name__}.{module}").TYPES if module else {}
    for known in types:
        if known != name and known.lower() == name.lower():
            raise TemplateError(place, f"there is no type {name}. Did you mean {known}?")
    return types.get(name)
