"""CloudWatch's errors."""

from keepq.base.errors import AwsError
from keepq.base.text import excerpt


class ValidationError(AwsError):
    json_type = "ValidationException"


class Unsupported(ValidationError):
    """AWS would take it."""


def no_metric_math() -> Unsupported:
    return Unsupported(
        "keepq does not evaluate metric math or searches (Expression)."
        " Name each metric in a MetricStat, with all of its dimensions."
    )


class InvalidParameterCombination(AwsError):
    json_type = "InvalidParameterCombinationException"


class InvalidNextToken(AwsError):
    def __init__(self) -> None:
        super().__init__("The NextToken is not one that this call gave.")


class InvalidFormat(AwsError):
    json_type = "InvalidFormatFault"


class LimitExceeded(AwsError):
    json_type = "LimitExceededFault"


class ResourceNotFound(AwsError):
    status = 404

    def __init__(self, name: str) -> None:
        super().__init__(f"The alarm {excerpt(name)} does not exist.")
