"""Lambda's requests and replies. Member names are botocore's."""

from typing import Annotated, Any

from msgspec import field

from keepq.services.lambda_.event_settings import AGE_S, RETRIES
from keepq.services.lambda_.rules import MEMORY_MB, TIMEOUT_S
from keepq.wire.constraints import Rule
from keepq.wire.shapes import QueryName, Shape


def within(allowed: range) -> Rule:
    return Rule(least=allowed[0], most=allowed[-1])


PageSize = Annotated[int | None, Rule(least=1, most=10_000)]
Description = Annotated[str | None, Rule(most=256)]
Architectures = Annotated[list[str] | None, Rule(least=1, most=1, one_of=("x86_64", "arm64"))]

_ROLE = r"arn:(aws[a-zA-Z-]*)?:iam::\d{12}:role/?[a-zA-Z_0-9+=,.@\-_/]+"


class Named(Shape):
    function_name: str
    qualifier: str | None = None


class Environment(Shape):
    variables: dict[str, str] = field(default_factory=dict)


class EnvironmentFailure(Shape):
    error_code: str
    message: str


class WithheldEnvironment(Shape):
    error: EnvironmentFailure


class TracingConfig(Shape):
    mode: Annotated[str | None, Rule(one_of=("Active", "PassThrough"))] = None


class EphemeralStorage(Shape):
    size: Annotated[int, Rule(least=512, most=10_240)]


class SnapStart(Shape):
    apply_on: Annotated[str | None, Rule(one_of=("PublishedVersions", "None"))] = None


class LoggingConfig(Shape):
    log_format: Annotated[str | None, Rule(one_of=("JSON", "Text"))] = None
    log_group: Annotated[str | None, Rule(least=1, most=512, pattern=r"[\.\-_/#A-Za-z0-9]+")] = None
    application_log_level: Annotated[str | None, Rule(most=5)] = None
    system_log_level: Annotated[str | None, Rule(most=5)] = None


class DeadLetterConfig(Shape):
    target_arn: str | None = None


class Settings(Shape):
    function_name: str
    role: Annotated[str | None, Rule(most=2048, pattern=_ROLE)] = None
    runtime: str | None = None
    handler: Annotated[str | None, Rule(most=128, pattern=r"[^\s\x00]+")] = None
    description: Description = None
    timeout: Annotated[int | None, within(TIMEOUT_S)] = None
    memory_size: Annotated[int | None, within(MEMORY_MB)] = None
    environment: Environment | None = None
    dead_letter_config: DeadLetterConfig | None = None

    tracing_config: TracingConfig | None = None
    ephemeral_storage: EphemeralStorage | None = None
    snap_start: SnapStart | None = None
    logging_config: LoggingConfig | None = None
    layers: list[str] | None = None

    # These are read only so that they can be refused.
    vpc_config: Any = None
    file_system_configs: Any = None
    image_config: Any = None
    capacity_provider_config: Any = None
    durable_config: Any = None
    tenancy_config: Any = None
    code_signing_config_arn: Any = None
    kms_key_arn: Any = field(default=None, name="KMSKeyArn")


class Code(Shape):
    zip_file: bytes | None = None
    s3_bucket: str | None = None
    s3_key: str | None = None
    s3_object_version: str | None = None
    image_uri: str | None = None


class CreateFunction(Settings, kw_only=True):
    code: Code
    package_type: Annotated[str, Rule(one_of=("Zip", "Image"))] = "Zip"
    architectures: Architectures = None
    publish: bool = False
    tags: dict[str, str] = field(default_factory=dict)


class UpdateFunctionConfiguration(Settings):
    revision_id: str | None = None


class UpdateFunctionCode(Code, kw_only=True):
    function_name: str
    architectures: Architectures = None
    publish: bool = False
    dry_run: bool = False
    revision_id: str | None = None


class PublishVersion(Shape):
    function_name: str
    code_sha256: str | None = None
    description: Description = None
    revision_id: str | None = None


class ListFunctions(Shape):
    function_version: Annotated[str | None, Rule(one_of=("ALL",))] = None
    marker: str | None = None
    max_items: PageSize = None


class ListVersionsByFunction(Shape):
    function_name: str
    marker: str | None = None
    max_items: PageSize = None


class Concurrency(Shape):
    reserved_concurrent_executions: int | None = None


class PutFunctionConcurrency(Shape):
    function_name: str
    reserved_concurrent_executions: Annotated[int, Rule(least=0, most=2**31 - 1)]


class DownloadCode(Shape):
    key: str


class Destination(Shape):
    destination: str | None = None


class DestinationConfig(Shape):
    on_success: Destination | None = None
    on_failure: Destination | None = None


class SetInvokeConfig(Named):
    maximum_retry_attempts: Annotated[int | None, within(RETRIES)] = None
    maximum_event_age_in_seconds: Annotated[int | None, within(AGE_S)] = None
    destination_config: DestinationConfig | None = None


class InvokeConfig(Shape, kw_only=True):
    function_arn: str
    last_modified: float
    destination_config: DestinationConfig
    maximum_retry_attempts: int | None = None
    maximum_event_age_in_seconds: int | None = None


class ListInvokeConfigs(Shape):
    function_name: str
    marker: str | None = None
    max_items: Annotated[int | None, Rule(least=1, most=50)] = None


class InvokeConfigList(Shape):
    function_event_invoke_configs: list[InvokeConfig]
    next_marker: str | None = None


class AttachedLayer(Shape):
    arn: str
    code_size: int


class Configuration(Shape, kw_only=True):
    function_name: str
    function_arn: str
    version: str
    revision_id: str
    last_modified: str
    state: str
    last_update_status: str
    package_type: str
    dead_letter_config: DeadLetterConfig | None = None
    role: str
    description: str
    timeout: int
    memory_size: int
    environment: Environment | WithheldEnvironment | None = None
    runtime: str | None = None
    handler: str | None = None
    code_size: int
    code_sha256: str | None = None
    architectures: list[str]
    layers: list[AttachedLayer] | None = None
    tracing_config: dict[str, Any]
    ephemeral_storage: dict[str, Any]
    snap_start: dict[str, Any]
    logging_config: dict[str, Any]


class CodeLocation(Shape):
    repository_type: str
    location: str | None = None


class FunctionReply(Shape):
    configuration: Configuration
    code: CodeLocation
    tags: dict[str, str] = field(default_factory=dict)
    concurrency: Concurrency | None = None


class FunctionList(Shape):
    functions: list[Configuration]
    next_marker: str | None = None


class VersionList(Shape):
    versions: list[Configuration]
    next_marker: str | None = None


StatementId = Annotated[str, Rule(least=1, most=100, pattern="([a-zA-Z0-9-_.]+)")]


class AddPermission(Named, kw_only=True):
    statement_id: StatementId
    action: Annotated[str, Rule(pattern="(lambda:[*]|lambda:[a-zA-Z]+|[*])")]
    principal: Annotated[str, Rule(pattern=r"[^\s]+")]
    source_arn: Annotated[str | None, Rule(pattern="arn:aws[a-zA-Z0-9-]*:.+")] = None
    source_account: Annotated[str | None, Rule(pattern=r"\d{12}")] = None
    event_source_token: Annotated[str | None, Rule(most=256)] = None
    principal_org_id: str | None = field(default=None, name="PrincipalOrgID")
    function_url_auth_type: Annotated[str | None, Rule(one_of=("NONE", "AWS_IAM"))] = None
    invoked_via_function_url: bool = False
    revision_id: str | None = None


class RemovePermission(Named, kw_only=True):
    statement_id: StatementId
    revision_id: str | None = None


class AddedStatement(Shape):
    statement: str


class Policy(Shape):
    policy: str
    revision_id: str


class ListTags(Shape):
    resource: str


class TagResource(ListTags):
    tags: dict[str, str]


class UntagResource(ListTags):
    tag_keys: Annotated[list[str], QueryName("tagKeys")]


class Tags(Shape):
    tags: dict[str, str]


class RoutingConfig(Shape):
    additional_version_weights: dict[str, float] = field(default_factory=dict)


class OneAlias(Shape):
    function_name: str
    name: str


class CreateAlias(OneAlias):
    function_version: str
    description: Description = None
    routing_config: RoutingConfig | None = None


class UpdateAlias(OneAlias):
    function_version: str | None = None
    description: Description = None
    routing_config: RoutingConfig | None = None
    revision_id: str | None = None


class ListAliases(ListVersionsByFunction):
    function_version: str | None = None


class AliasConfiguration(Shape):
    alias_arn: str
    name: str
    function_version: str
    description: str
    revision_id: str
    routing_config: RoutingConfig | None = None


class AliasList(Shape):
    aliases: list[AliasConfiguration]
    next_marker: str | None = None


class RecursionConfig(Shape):
    recursive_loop: Annotated[str, Rule(one_of=("Allow", "Terminate"))]


class PutRecursionConfig(RecursionConfig):
    function_name: str
