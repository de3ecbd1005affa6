"""Lambda's own errors. InvalidParameterValue and ResourceNotFoundException are shared ones."""

from keepq.base.errors import AwsError, InvalidParameterValue, ResourceNotFoundException
from keepq.wire.errors import SerializationException, error_text

_CODES = {
    "InternalFailure": "ServiceException",
    "ServiceUnavailable": "ServiceException",
    "RequestEntityTooLarge": "RequestEntityTooLargeException",
}
_CAPITALISED_MESSAGE = {"ResourceNotFoundException", "ResourceInUseException", "ServiceException"}


class FunctionNotFound(ResourceNotFoundException):
    def __init__(self, arn: str) -> None:
        super().__init__(f"Function not found: {arn}")


class InvalidRequestContentException(AwsError):
    pass


class UnsupportedOperationException(AwsError):
    pass


class RecursiveInvocationException(AwsError):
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


def invalid_marker() -> InvalidParameterValue:
    return InvalidParameterValue("Invalid Marker value.")


def no_such_resource() -> ResourceNotFoundException:
    return ResourceNotFoundException("The resource you requested does not exist.")


def unparsable(detail: str) -> InvalidRequestContentException:
    return InvalidRequestContentException(f"Could not parse request body into json: {detail}")


def unsupported_route(method: str, path: str) -> UnsupportedOperationException:
    return UnsupportedOperationException(
        f"keepq does not support {method} {path}. Of Lambda it has functions, versions, aliases,"
        " layers, tags, functions' permissions, reserved concurrency, Invoke, event invoke configs"
        " and event source mappings."
    )


def describe_error(error: AwsError) -> tuple[str, dict[str, str]]:
    """The code and the body with which Lambda sends an error."""
    if isinstance(error, SerializationException):
        error = unparsable(error.message)
    code = _CODES.get(error.json_type, error.json_type)
    key = "Message" if code in _CAPITALISED_MESSAGE else "message"
    document = {"Type": "User" if error.status < 500 else "Service", key: error_text(error.message)}
    if isinstance(error, TooManyRequestsException):
        document["Reason"] = error.reason
    return code, document
