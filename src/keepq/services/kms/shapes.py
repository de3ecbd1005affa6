"""The input and output of every KMS action. An input is named after its action."""

# msgspec copies an empty default for each instance.
# ruff: noqa: RUF012

from msgspec import field

from keepq.wire.shapes import Shape


class Tag(Shape):
    tag_key: str
    tag_value: str


class OnKey(Shape):
    key_id: str


class Listing(Shape, kw_only=True):
    limit: int = 100
    marker: str | None = None


class CreateKey(Shape):
    description: str = ""
    policy: str | None = None
    tags: list[Tag] = []
    key_spec: str | None = None
    customer_master_key_spec: str | None = None
    key_usage: str | None = None
    origin: str | None = None
    multi_region: bool = False


class KeyMetadata(Shape):
    account: str = field(name="AWSAccountId")
    key_id: str
    arn: str
    creation_date: float
    enabled: bool
    description: str
    key_state: str
    key_manager: str
    key_spec: str
    customer_master_key_spec: str
    key_usage: str
    encryption_algorithms: list[str]
    origin: str
    multi_region: bool
    deletion_date: float | None = None


class KeyResult(Shape):
    key_metadata: KeyMetadata


class DescribeKey(OnKey):
    pass


class EnableKey(OnKey):
    pass


class DisableKey(OnKey):
    pass


class UpdateKeyDescription(OnKey):
    description: str


class ScheduleKeyDeletion(OnKey):
    pending_window_in_days: int = 30


class ScheduledDeletion(OnKey):
    pending_window_in_days: int
    deletion_date: float
    key_state: str


class CancelKeyDeletion(OnKey):
    pass


class GetKeyPolicy(OnKey):
    pass


class KeyPolicy(Shape):
    policy: str
    policy_name: str


class PutKeyPolicy(OnKey):
    policy: str


class EnableKeyRotation(OnKey):
    rotation_period_in_days: int | None = None


class DisableKeyRotation(OnKey):
    pass


class GetKeyRotationStatus(OnKey):
    pass


class RotationStatus(OnKey):
    key_rotation_enabled: bool
    rotation_period_in_days: int | None = None


class ListKeys(Listing):
    pass


class ListedKey(OnKey):
    key_arn: str


class KeysPage(Shape):
    keys: list[ListedKey]
    truncated: bool
    next_marker: str | None = None


class TagResource(OnKey):
    tags: list[Tag]


class UntagResource(OnKey):
    tag_keys: list[str]


class ListResourceTags(OnKey):
    pass


class TagsPage(Shape):
    tags: list[Tag]
    truncated: bool


class DeleteAlias(Shape):
    alias_name: str


class CreateAlias(DeleteAlias):
    target_key_id: str


class UpdateAlias(CreateAlias):
    pass


class ListAliases(Listing):
    key_id: str | None = None


class ListedAlias(CreateAlias):
    alias_arn: str


class AliasesPage(Shape):
    aliases: list[ListedAlias]
    truncated: bool
    next_marker: str | None = None
