"""Lambda's own errors. InvalidParameterValue and ResourceNotFoundException are shared ones."""

from keepq.base.errors import AwsError, ResourceNotFoundException
from keepq.base.text import excerpt


class ValidationException(AwsError):
    """A broken constraint of the service model. `rule` goes on from "Member must"."""

    def __init__(self, value: object, field: str, rule: str) -> None:
        shown = "null" if value is None else f"'{excerpt(str(value))}'"
        super().__init__(
            f"1 validation error detected: Value {shown} at '{field}'"
            f" failed to satisfy constraint: Member must {rule}"
        )


class FunctionNotFound(ResourceNotFoundException):
    def __init__(self, arn: str) -> None:
        super().__init__(f"Function not found: {arn}")


class InvalidRequestContentException(AwsError):
    pass


class UnsupportedOperationException(AwsError):
    pass


class CodeStorageExceededException(AwsError):
    pass


class PolicyLengthExceededException(AwsError):
    pass


class ResourceConflictException(AwsError):
    status = 409


class PreconditionFailedException(AwsError):
    status = 412


class RequestEntityTooLargeException(AwsError):
    status = 413


class TooManyRequestsException(AwsError):
    status = 429

    def __init__(self, reason: str) -> None:
        super().__init__("Rate Exceeded.")
        self.reason = reason
