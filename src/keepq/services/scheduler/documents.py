"""What schedules and their groups are. Field names here are a storage format.

A schedule's address has the name `<group>/<schedule>`, or in the default group just its own. One
made over the API is an item in its group's partition, since there may be millions. A declared one
is a document, which plans can see.
"""

from msgspec import Struct
from msgspec.structs import replace

from keepq.base.address import Address
from keepq.encryption.master_key import MasterKey
from keepq.resources.tags import Tags
from keepq.services.scheduler.shapes import DEFAULT_GROUP, Settings
from keepq.services.timetable.entries import Occurrence
from keepq.services.timetable.series import Series
from keepq.store.items import ItemChange
from keepq.store.records import DocumentKey

GROUPS_MAX = 500
"""In a region."""


BY_TARGET = b"\x80"
"""After a group's schedules, its partition has an empty item for each target of each of them."""
_COMPLETED = b"\x81"
"""And then, for a while, one for each new schedule that has deleted itself."""


class Group(Struct, frozen=True, kw_only=True):
    """`default` gets its document with its first schedule or tag."""

    created_at_ms: int
    tags: Tags = {}
    client_token: str | None = None


class Schedule(Struct, frozen=True, kw_only=True):
    settings: Settings
    target_arn: str
    """Of a queue, function, topic or bus, even if the settings name an SDK's action."""
    created_at_ms: int
    modified_at_ms: int
    series: Series | None
    """None while it is disabled."""
    due_ms: int | None
    """Its entry in the timetable. A document is not rewritten when that moves on."""
    is_complete: bool = False
    """Its last occurrence has been delivered."""
    client_token: str | None = None

    @property
    def dead_letter_arn(self) -> str | None:
        config = self.settings.target.dead_letter_config
        return config.arn if config else None

    @property
    def arns(self) -> set[str]:
        """Of all that it may deliver to."""
        return {self.target_arn, self.dead_letter_arn or self.target_arn}

    def occurrence(self, address: Address) -> Occurrence | None:
        if self.series is None or self.due_ms is None:
            return None
        return Occurrence(self.due_ms, DocumentKey("schedule", address), self.series.id)


class ScheduleDeclaration(Struct, frozen=True):
    """The config file's grant is for these, and does not follow a schedule to others."""

    target_arn: str
    dead_letter_arn: str | None
    role_arn: str

    @classmethod
    def of(cls, schedule: Schedule) -> "ScheduleDeclaration":
        return cls(schedule.target_arn, schedule.dead_letter_arn, schedule.settings.target.role_arn)


class DeclaredSchedule(Struct, frozen=True, kw_only=True):
    schedule: Schedule
    """Without its input."""
    encrypted_input: bytes | None = None
    declaration: ScheduleDeclaration | None = None
    """What keepq.toml last said of it."""

    @property
    def tags(self) -> Tags:
        return {}

    def holding(self, address: Address, schedule: Schedule, key: MasterKey) -> "DeclaredSchedule":
        text = schedule.settings.target.input
        encrypted = None if text is None else key.wrap(text.encode(), schedule_arn(address))
        return replace(self, schedule=_with_input(schedule, None), encrypted_input=encrypted)

    def decrypted(self, address: Address, key: MasterKey) -> Schedule:
        """Raises `Unreadable`."""
        if self.encrypted_input is None:
            return self.schedule
        text = key.unwrap(self.encrypted_input, schedule_arn(address)).decode()
        return _with_input(self.schedule, text)


def _with_input(schedule: Schedule, text: str | None) -> Schedule:
    target = replace(schedule.settings.target, input=text)
    return replace(schedule, settings=replace(schedule.settings, target=target))


def schedule_address(group: Address, name: str) -> Address:
    return group._replace(name=name if group.name == DEFAULT_GROUP else f"{group.name}/{name}")


def group_of(schedule: Address) -> Address:
    return schedule._replace(name=schedule.name.rpartition("/")[0] or DEFAULT_GROUP)


def name_of(schedule: Address) -> str:
    return schedule.name.rpartition("/")[2]


def schedule_arn(schedule: Address) -> str:
    path = f"schedule/{group_of(schedule).name}/{name_of(schedule)}"
    return schedule._replace(name=path).arn("scheduler")


def group_arn(group: Address) -> str:
    return group._replace(name=f"schedule-group/{group.name}").arn("scheduler")


def partition_of(group: Address) -> str:
    return "/".join(("scheduler", *group))


def item_place(schedule: Address) -> tuple[str, bytes]:
    """Its partition and key."""
    return partition_of(group_of(schedule)), name_of(schedule).encode()


def target_place(schedule: Address, arn: str) -> tuple[str, bytes]:
    partition, name = item_place(schedule)
    return partition, BY_TARGET + arn.encode() + b" " + name


def completed_place(schedule: Address, client_token: str) -> tuple[str, bytes]:
    partition, name = item_place(schedule)
    return partition, _COMPLETED + name + b" " + client_token.encode()


def timetable_changes(
    address: Address, before: Schedule | None, after: Schedule | None
) -> list[ItemChange]:
    old, new = (each.occurrence(address) if each else None for each in (before, after))
    if old == new:
        return []
    return [*([old.removed()] if old else []), *([new.added()] if new else [])]
