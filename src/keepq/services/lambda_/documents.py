"""Functions, mappings and what comes of running a function. Field names are a storage format."""

import random
import time
from typing import Any, Literal, NamedTuple
from uuid import uuid4

from msgspec import Struct, field, structs

from keepq.base.address import Address
from keepq.services.lambda_.errors import PreconditionFailedException
from keepq.services.lambda_.names import Reference
from keepq.store.catalog import Entry
from keepq.telemetry.invocation_records import EventSource
from keepq.telemetry.output import Report, Stream

PAYLOAD_BYTES_MAX = 6 * 1024 * 1024
LATEST = "$LATEST"


class Handler(Struct, frozen=True, tag="handler"):
    """Code in a folder on the server's machine, run by our own loop for its language."""

    runtime: Literal["python", "node"]
    handler: str
    directory: str
    python: str = ""
    """An interpreter's path, or its name on the PATH. Without one, a virtualenv is looked for."""
    project_directory: str = ""
    """The folder of the file that declares it, if that is not the code's."""


class Command(Struct, frozen=True, tag="command"):
    """Any program that speaks the Runtime API."""

    arguments: tuple[str, ...]
    directory: str
    ciphertext: bytes = field(default=b"", name="sealed")
    """Once stored, it holds the arguments, which are then empty."""


class Endpoint(Struct, frozen=True, tag="endpoint"):
    """A URL that gets the event as a POST."""

    url: str
    ciphertext: bytes = field(default=b"", name="sealed")
    """Once stored, it holds the URL, which is then empty."""


class Upload(Struct, frozen=True, tag="upload"):
    """A zip in the store."""

    runtime: str
    """Lambda's name for it, such as python3.12, nodejs20.x or provided.al2023."""
    handler: str
    sha256: str
    """In hexadecimal. It is also the zip's key in the store."""
    size_bytes: int
    unzipped_bytes: int = 0


Code = Handler | Command | Endpoint | Upload


class VariableSource(Struct, frozen=True):
    """Where each node finds a value: in one of its own variables, or else in a file."""

    env: str = ""
    file: str = ""


class Layer(Struct, frozen=True):
    """A layer's version as a function has it. With no zip or folder, it is one that keepq lacks."""

    arn: str
    sha256: str = ""
    size_bytes: int = 0
    unzipped_bytes: int = 0
    directory: str = ""
    subfolder: str = ""
    """Where in /opt the folder's files go."""

    @property
    def is_missing(self) -> bool:
        return not (self.sha256 or self.directory)


class Program(Struct, frozen=True, kw_only=True):
    """All that decides how a handler process is started and how long it may take."""

    code: Code
    timeout_s: int = 3
    memory_mb: int = 128
    environment: dict[str, str] | bytes = {}
    """The variables as they were given or, once stored, their ciphertext."""
    layers: tuple[Layer, ...] = ()
    """A declaration gives only their ARNs."""
    variable_sources: dict[str, VariableSource] = {}
    env_file: str = ""
    """Like `variable_sources`, it is only ever set by the server's own files."""
    shared_tmp: bool = False

    @property
    def variable_files(self) -> list[str]:
        files = (self.env_file, *(each.file for each in self.variable_sources.values()))
        return [file for file in files if file]


class EventInvokeConfig(Struct, frozen=True, kw_only=True):
    """What becomes of the asynchronous events for one qualifier."""

    retries: int | None = None
    max_age_s: int | None = None
    on_success_arn: str | None = None
    on_failure_arn: str | None = None
    modified_at_ms: int = 0


class VersionSpec(Struct, frozen=True, kw_only=True):
    """It is published from the declaration in which it first appears."""

    description: str = ""
    retain: bool = False
    """It stays when it is no longer declared."""


class Alias(Struct, frozen=True, kw_only=True):
    version: str
    description: str = ""
    weights: dict[str, float] = {}
    """The share of the invocations that one other version gets."""
    permissions: list[dict[str, Any]] = []
    """The statements of its resource policy."""
    revision_id: str = ""

    def revised(self, **fields: object) -> "Alias":
        return structs.replace(self, revision_id=str(uuid4()), **fields)

    def check_revision(self, revision_id: str | None) -> None:
        _check_revision(revision_id, self.revision_id)


def _check_revision(given: str | None, present: str) -> None:
    if given not in (None, present):
        raise PreconditionFailedException(
            "The Revision Id provided does not match the latest Revision Id. Call the"
            " GetFunction/GetAlias API to retrieve the latest Revision Id"
        )


class FunctionDeclaration(Struct, frozen=True):
    """A function as keepq.toml gives it."""

    name: str
    program: Program
    reserved_concurrency: int | None = None
    dead_letter_arn: str | None = None
    role: str | None = None
    tags: dict[str, str] = {}
    description: str = ""
    inert_settings: dict[str, Any] = {}
    """As a `Version` has them, with LoggingConfig."""
    allows_recursion: bool = False
    versions: dict[str, VersionSpec] = {}
    """By number. A new one's must be above the function's `last_published`."""
    aliases: dict[str, Alias] = {}


class Runnable(Struct, frozen=True, kw_only=True):
    """One version of one function."""

    address: Address
    function_id: int
    """Its document's, so a later function of the same name has another."""
    version: str
    arn: str
    """As it was invoked, with the qualifier if there was one."""
    program: Program
    reserved_concurrency: int | None = None
    source: EventSource | None = None
    """If a mapping runs it."""
    logging_config: dict[str, str] = {}
    allows_recursion: bool = False
    weighted: "tuple[float, str, Version] | None" = None
    """The other version to which its alias gives a share of the invocations."""

    def drawn(self) -> "Runnable":
        """The version for one invocation."""
        if self.weighted is None:
            return self
        weight, name, version = self.weighted
        if random.random() >= weight:
            return self
        return structs.replace(
            self, version=name, program=version.program, logging_config=version.logging_config
        )

    @property
    def log_group(self) -> str:
        return log_group_of(self.address, self.logging_config)

    def log_stream(self, instance_id: str) -> Stream:
        """As on AWS, a stream's name has its function's in it unless the group's does."""
        name, is_own_group = self.address.name, self.log_group == log_group_of(self.address, {})
        today = time.strftime("%Y/%m/%d", time.gmtime())
        return Stream(
            self.address,
            self.function_id,
            self.version,
            group=self.log_group,
            name=f"{today}/{'' if is_own_group else name}[{self.version}]{instance_id}",
            memory_mb=self.program.memory_mb,
            is_json=self.logging_config.get("LogFormat") == "JSON",
            system_log_level=self.logging_config.get("SystemLogLevel", "INFO"),
        )


def log_group_of(function: Address, logging_config: dict[str, str]) -> str:
    return logging_config.get("LogGroup", f"/aws/lambda/{function.name}")


class Result(Struct, frozen=True, kw_only=True):
    """What came of one invocation."""

    status: Literal["succeeded", "failed", "throttled"]
    """A throttled function did nothing with the event."""
    payload: bytes
    """The reply or, after a failure, Lambda's JSON with errorType, errorMessage and stackTrace."""
    output_tail: bytes = b""
    """The last 4 KiB that it printed."""
    output_sources: tuple[EventSource, ...] = ()
    """The queues whose messages that output may quote."""
    report: Report | None = None
    """Its duration and memory, for a caller who waits."""
    never_ran: bool = False
    """It failed before its runtime or endpoint took the event, so the event is not to blame."""
    is_stopped_loop: bool = False


class Version(Struct, frozen=True, kw_only=True):
    program: Program
    role: str
    description: str = ""
    inert_settings: dict[str, Any] = {}
    """By their API names. They have no effect here, but tools expect to read them back."""
    modified_at_ms: int = 0
    revision_id: str = field(default_factory=lambda: str(uuid4()))
    permissions: list[dict[str, Any]] = []
    """The statements of its resource policy."""
    dead_letter_arn: str | None = None
    """The queue or topic for asynchronous events that are given up."""

    @property
    def logging_config(self) -> dict[str, str]:
        """It does take effect, but format 1 stored it among those that do not."""
        return dict(self.inert_settings.get("LoggingConfig", {}))

    def revised(self, **fields: object) -> "Version":
        return structs.replace(self, revision_id=str(uuid4()), **fields)

    def check_revision(self, revision_id: str | None) -> None:
        _check_revision(revision_id, self.revision_id)


class Function(Struct, frozen=True, kw_only=True):
    """Its storage holds the asynchronous invocations that are still to run."""

    versions: dict[str, Version]
    """$LATEST, then the published ones from the oldest."""
    last_published: int = 0
    changed_since_published: bool = True
    tags: dict[str, str] = {}
    reserved_concurrency: int | None = None
    invoke_configs: dict[str, EventInvokeConfig] = {}
    """By qualifier, such as $LATEST."""
    declaration: FunctionDeclaration | None = None
    aliases: dict[str, Alias] = {}
    allows_recursion: bool = False

    def version_named(self, qualifier: str | None) -> str | None:
        """For an alias, its main version. None if there is no such version or alias."""
        name = qualifier or LATEST
        if alias := self.aliases.get(name):
            return alias.version
        return name if name in self.versions else None

    @property
    def has_event_settings(self) -> bool:
        versions = self.versions.values()
        return bool(self.invoke_configs) or any(each.dead_letter_arn for each in versions)


FunctionEntry = Entry[Function]


class FunctionVersion(NamedTuple):
    """A function, and the qualifier that it was asked for with. That version or alias exists."""

    entry: FunctionEntry
    qualifier: str | None = None

    @property
    def arn(self) -> str:
        return Reference(self.entry.address, self.qualifier).arn

    @property
    def version_name(self) -> str:
        return self.entry.value.version_named(self.qualifier) or LATEST

    @property
    def alias(self) -> Alias | None:
        return self.entry.value.aliases.get(self.qualifier or LATEST)

    @property
    def policy_holder(self) -> Alias | Version:
        return self.alias or self.version

    @property
    def version(self) -> Version:
        return self.entry.value.versions[self.version_name]

    @property
    def invoke_config(self) -> EventInvokeConfig:
        return self.entry.value.invoke_configs.get(self.qualifier or LATEST, EventInvokeConfig())

    def runnable(self) -> Runnable:
        weighted = None
        if self.alias and self.alias.weights:
            [(name, weight)] = self.alias.weights.items()
            weighted = (weight, name, self.entry.value.versions[name])
        return Runnable(
            weighted=weighted,
            allows_recursion=self.entry.value.allows_recursion,
            address=self.entry.address,
            function_id=self.entry.id,
            version=self.version_name,
            arn=self.arn,
            program=self.version.program,
            logging_config=self.version.logging_config,
            reserved_concurrency=self.entry.value.reserved_concurrency,
        )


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
    """With a qualifier, if it is for a published version or an alias."""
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


MappingEntry = Entry[EventSourceMapping]
