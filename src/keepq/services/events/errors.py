"""EventBridge's errors. Unlike other services, it gives them all the status 400."""

from keepq.base.address import Address
from keepq.base.errors import AwsError


class ValidationException(AwsError):
    pass


def invalid_parameter(name: str, reason: str) -> ValidationException:
    return ValidationException(f"Parameter {name} is not valid. Reason: {reason}")


class ResourceNotFoundException(AwsError):
    pass


class BusNotFound(ResourceNotFoundException):
    def __init__(self, bus_name: str) -> None:
        super().__init__(f"Event bus {bus_name} does not exist.")


class RuleNotFound(ResourceNotFoundException):
    def __init__(self, bus: Address, rule_name: str) -> None:
        super().__init__(f"Rule {rule_name} does not exist on EventBus {bus.name}.")


class ResourceAlreadyExistsException(AwsError):
    pass


class InvalidEventPatternException(AwsError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"Event pattern is not valid. Reason: {reason}")


class LimitExceededException(AwsError):
    def __init__(self) -> None:
        super().__init__("The requested resource exceeds the maximum number allowed.")


class PolicyLengthExceededException(AwsError):
    pass


class InvalidToken(AwsError):
    pass


class EntryError(Exception):
    """Fails one entry of PutEvents, and leaves the others alone. The class name is its code."""


class InvalidArgument(EntryError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"Parameter {name} is not valid. Reason: {reason}")


class MalformedDetail(EntryError):
    pass


class NotAuthorizedForSourceException(EntryError):
    pass
