"""Scheduler's refusals."""

from keepq.base.errors import AwsError, ResourceNotFoundException


class ValidationException(AwsError):
    pass


class InvalidSetting(ValidationException):
    def __init__(self, member: str, message: str) -> None:
        super().__init__(message)
        self.member = member
        """Such as `Target.Input`, so that a declaration can blame its own key."""


class ConflictException(AwsError):
    status = 409


class ServiceQuotaExceededException(AwsError):
    status = 402


def no_such_schedule(name: str) -> AwsError:
    return ResourceNotFoundException(f"Schedule {name} does not exist.")


def no_such_group(name: str) -> AwsError:
    return ResourceNotFoundException(f"Schedule group {name} does not exist.")
