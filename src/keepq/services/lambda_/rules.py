"""What a function may be. The ranges also bind keepq.toml; the checks are the API's."""

import re

import msgspec

from keepq.base.errors import InvalidParameterValue
from keepq.base.text import excerpt
from keepq.resources.tags import TagRules
from keepq.services.lambda_.documents import Program, Upload
from keepq.wire.constraints import ValidationException

TIMEOUT_S = range(1, 1_801)
MEMORY_MB = range(128, 32_769)
TAG_RULES = TagRules(
    list_action="ListTags",
    too_many=lambda: InvalidParameterValue("Number of tags exceeds resource tag limit."),
)

_ENVIRONMENT_BYTES_MAX = 4096
_RUNTIME = re.compile(r"python3\.[0-9]{1,2}|nodejs[0-9]{2}\.x|provided(\.al2|\.al2023)?")
_VARIABLE = "[a-zA-Z]([a-zA-Z0-9_])+"
_RESERVED_VARIABLES = frozenset(
    {
        "AWS_ACCESS_KEY",
        "AWS_ACCESS_KEY_ID",
        "AWS_DEFAULT_REGION",
        "AWS_EXECUTION_ENV",
        "AWS_LAMBDA_FUNCTION_MEMORY_SIZE",
        "AWS_LAMBDA_FUNCTION_NAME",
        "AWS_LAMBDA_FUNCTION_VERSION",
        "AWS_LAMBDA_INITIALIZATION_TYPE",
        "AWS_LAMBDA_LOG_GROUP_NAME",
        "AWS_LAMBDA_LOG_STREAM_NAME",
        "AWS_LAMBDA_RUNTIME_API",
        "AWS_REGION",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "LAMBDA_RUNTIME_DIR",
        "LAMBDA_TASK_ROOT",
    }
)


def check_program(program: Program) -> None:
    if isinstance(program.code, Upload):
        _check_runtime(program.code)
    if not isinstance(program.environment, bytes):  # Else it was checked before it was stored.
        _check_environment(program.environment)


def _check_runtime(code: Upload) -> None:
    if not code.runtime or not code.handler:
        raise InvalidParameterValue(
            "Runtime and Handler are mandatory parameters for functions created with"
            " deployment packages."
        )
    if not _RUNTIME.fullmatch(code.runtime):
        raise InvalidParameterValue(
            f"keepq does not support the runtime {excerpt(code.runtime)}. Use python3.N,"
            " nodejsN.x, or provided.al2023 with a bootstrap program in the zip."
        )


def _check_environment(environment: dict[str, str]) -> None:
    for name, value in environment.items():
        if not re.fullmatch(_VARIABLE, name):
            rule = f"satisfy regular expression pattern: {_VARIABLE}"
            raise ValidationException(name, "environment.variables", rule)
        if "\0" in value:
            raise InvalidParameterValue(f"The environment variable {name} holds a NUL character.")
    if reserved := sorted(_RESERVED_VARIABLES & environment.keys()):
        raise InvalidParameterValue(
            "Lambda was unable to configure your environment variables because the environment"
            " variables you have provided contains reserved keys that are currently not supported"
            f" for modification. Reserved keys used in this request: {', '.join(reserved)}"
        )
    size_bytes = len(msgspec.json.encode(environment))
    if size_bytes > _ENVIRONMENT_BYTES_MAX:
        raise InvalidParameterValue(
            "Lambda was unable to configure your environment variables because the environment"
            " variables you have provided exceeded the 4KB limit."
            f" Measured size: {size_bytes} bytes"
        )
