"""A bucket's document and the records of its objects, whose field names are a storage format."""

from msgspec import Struct

from keepq.base.address import partition
from keepq.resources.tags import Tags

OBJECTS = "s3/objects/"
"""With a bucket's id, the partition of its objects."""


class Notification(Struct, frozen=True, kw_only=True):
    id: str = ""
    target_arn: str
    """Of a queue, a topic or a function."""
    events: tuple[str, ...]
    prefix: str | None = None
    suffix: str | None = None
    granted: bool = False
    """Declared in keepq.toml, so its target needs no policy that allows it."""


class CorsRule(Struct, frozen=True, kw_only=True):
    id: str | None = None
    allowed_origins: tuple[str, ...]
    allowed_methods: tuple[str, ...]
    allowed_headers: tuple[str, ...] = ()
    expose_headers: tuple[str, ...] = ()
    max_age_seconds: int | None = None


class BucketSpec(Struct, frozen=True, kw_only=True):
    """What an owner declares. A setting that it has never given is left to the API."""

    name: str
    tags: Tags = {}
    policy: str | None = None
    cors: tuple[CorsRule, ...] = ()
    notifications: tuple[Notification, ...] = ()
    event_bridge: bool = False
    admins_only: bool = False
    """For one that holds a deploy tool's code under a name that does not show it."""
    empty_on_delete: bool = False
    inert_settings: dict[str, str] = {}


class Bucket(Struct, frozen=True, kw_only=True):
    """Its address has no region, since its name is the same in all of them."""

    region: str
    created_at_ms: int
    tags: Tags = {}
    policy: str | None = None
    cors: tuple[CorsRule, ...] = ()
    notifications: tuple[Notification, ...] = ()
    event_bridge: bool = False
    admins_only: bool = False
    inert_settings: dict[str, str] = {}
    """By subresource, the XML of those that are only read back."""
    declaration: BucketSpec | None = None


class DeletedBucket(Struct, frozen=True):
    """Stands for a bucket that was deleted with its objects, until those have been erased."""

    bucket_id: int


class Segment(Struct, frozen=True, array_like=True):
    """The chunks of one request's body."""

    id: str
    size_bytes: int


class Checksum(Struct, frozen=True, array_like=True):
    algorithm: str
    value: str
    """In base64. If it is made of its parts' checksums, their number follows after a hyphen."""


class Description(Struct, frozen=True):
    """What the uploader says of an object."""

    headers: dict[str, str] = {}
    """Its type, its metadata and the like, by their names in lower case."""
    tags: Tags = {}


class StoredObject(Struct, frozen=True, kw_only=True):
    """Or one part of an upload."""

    segments: tuple[Segment, ...]
    etag: str
    """Without its quotes."""
    modified_at_ms: int
    checksum: Checksum | None = None
    description: Description = Description()
    upload_id: str | None = None
    """Of the multipart upload that made it."""

    @property
    def size_bytes(self) -> int:
        return sum(segment.size_bytes for segment in self.segments)


class Upload(Struct, frozen=True, kw_only=True):
    key: str
    begun_at_ms: int
    description: Description
    checksum_algorithm: str | None
    checksum_type: str | None


def bucket_arn(name: str, region: str) -> str:
    return f"arn:{partition(region)}:s3:::{name}"
