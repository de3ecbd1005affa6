"""SNS's errors. Those of batches have the codes of SQS's without the service's prefix."""

from keepq.base.errors import AwsError


class InvalidParameter(AwsError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"Invalid parameter: {reason}")
        self.reason = reason


class ParameterValueInvalid(AwsError):
    pass


class NotFound(AwsError):
    status = 404


class ResourceNotFound(AwsError):
    """What the actions on tags say in place of NotFound."""

    status = 404


class AuthorizationError(AwsError):
    status = 403


class TagLimitExceeded(AwsError):
    pass


class EmptyBatchRequest(AwsError):
    pass


class TooManyEntriesInBatchRequest(AwsError):
    pass


class BatchEntryIdsNotDistinct(AwsError):
    pass


class InvalidBatchEntryId(AwsError):
    pass


class BatchRequestTooLong(AwsError):
    pass
