"""The errors of SQS, with the codes that its JSON and Query protocols give them."""

from keepq.base.errors import AwsError, InvalidParameterValue, invalid_value

_PREFIX = "AWS.SimpleQueueService."


class QueueDoesNotExist(AwsError):
    query_code = _PREFIX + "NonExistentQueue"

    def __init__(self) -> None:
        super().__init__("The specified queue does not exist.")


class QueueNameExists(AwsError):
    query_code = "QueueAlreadyExists"


class QueueDeletedRecently(AwsError):
    query_code = _PREFIX + "QueueDeletedRecently"


class PurgeQueueInProgress(AwsError):
    status = 403
    query_code = _PREFIX + "PurgeQueueInProgress"


class EmptyBatchRequest(AwsError):
    query_code = _PREFIX + "EmptyBatchRequest"


class TooManyEntriesInBatchRequest(AwsError):
    query_code = _PREFIX + "TooManyEntriesInBatchRequest"


class BatchEntryIdsNotDistinct(AwsError):
    query_code = _PREFIX + "BatchEntryIdsNotDistinct"


class InvalidBatchEntryId(AwsError):
    query_code = _PREFIX + "InvalidBatchEntryId"


class BatchRequestTooLong(AwsError):
    query_code = _PREFIX + "BatchRequestTooLong"


class EmptyValue(AwsError):
    pass


class InvalidAttributeName(AwsError):
    pass


class InvalidMessageContents(AwsError):
    pass


class ReceiptHandleIsInvalid(AwsError):
    status = 404


class ReceiptHandleExpired(InvalidParameterValue):
    """Its own class, because an entry of a batch words it differently."""

    def __init__(self, handle: str) -> None:
        reason = "The receipt handle has expired."
        super().__init__(invalid_value("ReceiptHandle", handle, reason).message)


class InvalidAddress(AwsError):
    status = 404


class RequestThrottled(AwsError):
    status = 403
