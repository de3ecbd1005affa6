"""Errors that services share, or that the layers below them raise."""

from typing import ClassVar


class StartupError(Exception):
    """keepq cannot start. The text is one line that gives the cause and the fix."""


class AwsError(Exception):
    """A refusal as AWS words it. The class name is the error's code unless it says otherwise."""

    status: ClassVar[int] = 400
    json_type: ClassVar[str]
    query_code: ClassVar[str]

    def __init_subclass__(cls) -> None:
        # A subclass of a named error is a special case of it, and keeps its codes.
        if not hasattr(cls, "json_type"):
            cls.json_type = cls.__name__
        if not hasattr(cls, "query_code"):
            cls.query_code = cls.__name__

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message


class InvalidParameterValue(AwsError):
    json_type = "InvalidParameterValueException"


def invalid_value(parameter: str, value: object, reason: str) -> InvalidParameterValue:
    return InvalidParameterValue(
        f"Value {value} for parameter {parameter} is invalid. Reason: {reason}"
    )


class InvalidAttributeValue(AwsError):
    pass


class MissingParameter(AwsError):
    json_type = "MissingRequiredParameterException"

    def __init__(self, parameter: str) -> None:
        super().__init__(f"The request must contain the parameter {parameter}.")
        self.parameter = parameter


class ResourceNotFoundException(AwsError):
    status = 404


class AccessDenied(AwsError):
    status = 403
    json_type = "AccessDeniedException"


class KmsDisabled(AwsError):
    query_code = "KMS.DisabledException"

    def __init__(self, key_name: str) -> None:
        super().__init__(f"The encryption key {key_name} is disabled.")


class InternalFailure(AwsError):
    status = 500


class ServiceUnavailable(AwsError):
    """The call may work later. Every AWS SDK retries this status."""

    status = 503


class OverLimit(AwsError):
    status = 403
