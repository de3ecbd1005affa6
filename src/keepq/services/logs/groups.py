"""Log groups as resources. Field names are a storage format."""

from msgspec import Struct

from keepq.base.address import Address, parse_arn
from keepq.base.errors import AwsError
from keepq.resources.kinds import Kind
from keepq.resources.tags import TagRules, Tags
from keepq.store.catalog import Entry

NAME = r"[\.\-_/#A-Za-z0-9]+"
NAME_LENGTH_MAX = 512
RETENTIONS_DAYS = (
    *(1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731),
    *(1096, 1827, 2192, 2557, 2922, 3288, 3653),
)
DAY_MS = 86_400_000


class InvalidParameterException(AwsError):
    pass


class ResourceNotFoundException(AwsError):
    """Like all of this service's errors, it has the status 400."""


class ResourceAlreadyExistsException(AwsError):
    pass


class AccessDeniedException(AwsError):
    pass


class LimitExceededException(AwsError):
    pass


class TooManyTagsException(AwsError):
    pass


class LogGroup(Struct, frozen=True, kw_only=True):
    created_at_ms: int
    retention_days: int | None = None
    tags: Tags = {}
    group_class: str = "STANDARD"
    made_by_output: bool = False
    """Nobody asked for it, so a stack may take it over."""
    of_declared_function: bool = False
    """Like its function, it is found from every region."""
    declared_streams: tuple[str, ...] = ()
    """Those of stacks. They have no item in the store until they have an event."""


GroupEntry = Entry[LogGroup]


def group_arn(address: Address) -> str:
    return address._replace(name=f"log-group:{address.name}").arn("logs")


def parse_group_arn(arn: str) -> Address | None:
    address = parse_arn(arn.removesuffix(":*"), "logs")
    if address is None or not address.name.startswith("log-group:"):
        return None
    return address._replace(name=address.name.removeprefix("log-group:"))


def check_retention(days: int) -> None:
    if days not in RETENTIONS_DAYS:
        raise InvalidParameterException(
            f"Invalid retention value. Valid values are: {list(RETENTIONS_DAYS)}"
        )


LOG_GROUP = Kind(
    name="log-group",
    document=LogGroup,
    action_prefix="logs",
    # Policies know a group by the ARN that takes in its streams.
    arn=lambda address: f"{group_arn(address)}:*",
    not_found=lambda address: ResourceNotFoundException("The specified log group does not exist."),
    denied=AccessDeniedException,
    tags=TagRules(
        too_many=lambda: TooManyTagsException("A resource can have no more than 50 tags."),
        invalid=InvalidParameterException,
    ),
    is_declared=lambda group: group.of_declared_function,
)
