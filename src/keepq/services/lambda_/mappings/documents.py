"""The catalog's document for an event source mapping. Field names are a storage format."""

from msgspec import Struct


class Pollers(Struct, frozen=True):
    """Lambda's provisioned mode."""

    minimum: int = 2
    maximum: int = 200


class Backoff(Struct, frozen=True, kw_only=True):
    """The wait after a failure: `initial_s`, multiplied for each further receive, to `max_s`."""

    initial_s: float = 1
    multiplier: float = 2
    max_s: float = 900


class EventSourceMapping(Struct, frozen=True, kw_only=True):
    """Its address has the function's account and region, and its UUID as the name."""

    queue_arn: str
    function_arn: str
    """With a qualifier, if it is for a published version."""
    enabled: bool = True
    batch_size: int = 10
    batch_window_s: int = 0
    report_batch_item_failures: bool = False
    filters: tuple[str, ...] = ()
    """Patterns as JSON text. A message that matches any is handled."""
    max_concurrency: int | None = None
    pollers: Pollers | None = None
    max_batch_kb: int | None = None
    filtered_to_arn: str | None = None
    retry_backoff: Backoff | None = None
    metrics: tuple[str, ...] | None = None
    kms_key_arn: str | None = None
    tags: dict[str, str] = {}
    modified_at_ms: int = 0
    declared: bool = False
    """It came from keepq.toml, and goes when it is no longer there."""
