"""Between a function's version and its configuration as the API spells it."""

import sys
from base64 import b64encode
from datetime import UTC, datetime

from msgspec import structs, to_builtins

from keepq.base.errors import InvalidParameterValue
from keepq.services.lambda_.documents import FunctionVersion, Handler, Layer, Upload, Version
from keepq.services.lambda_.shapes import (
    AttachedLayer,
    Configuration,
    DeadLetterConfig,
    Environment,
    Settings,
)

_INERT = ("TracingConfig", "EphemeralStorage", "SnapStart", "LoggingConfig")
_DECLARED_RUNTIMES = {"python": "python{}.{}".format(*sys.version_info), "node": "nodejs"}


def unsupported(what: str) -> InvalidParameterValue:
    return InvalidParameterValue(f"keepq does not support {what}.")


def configured(request: Settings, version: Version, code: Upload) -> Version:
    """The version with whatever the request sets. The environment is replaced whole."""
    _refuse_unsupported(request)
    if request.dead_letter_config is not None:
        version = structs.replace(
            version, dead_letter_arn=request.dead_letter_config.target_arn or None
        )
    program = version.program
    program = structs.replace(
        program,
        code=structs.replace(
            code, runtime=request.runtime or code.runtime, handler=request.handler or code.handler
        ),
        timeout_s=request.timeout or program.timeout_s,
        memory_mb=request.memory_size or program.memory_mb,
        environment=request.environment.variables if request.environment else program.environment,
    )
    given = [
        request.tracing_config,
        request.ephemeral_storage,
        request.snap_start,
        request.logging_config,
    ]
    inert = {name: to_builtins(each) for name, each in zip(_INERT, given, strict=True) if each}
    return structs.replace(
        version,
        program=program,
        role=request.role or version.role,
        description=version.description if request.description is None else request.description,
        inert_settings=version.inert_settings | inert,
    )


def with_architectures(version: Version, architectures: list[str] | None) -> Version:
    if architectures is None:
        return version
    inert = version.inert_settings | {"Architectures": architectures}
    return structs.replace(version, inert_settings=inert)


def base64_digest(code: Layer | Upload) -> str:
    return b64encode(bytes.fromhex(code.sha256)).decode()


def timestamp(at_ms: int) -> str:
    moment = datetime.fromtimestamp(at_ms / 1000, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "+0000")


def describe(function: FunctionVersion, variables: dict[str, str]) -> Configuration:
    name, version = function.entry.address.name, function.version
    program, inert = version.program, version.inert_settings
    configuration = Configuration(
        function_name=name,
        function_arn=function.arn,
        version=function.version_name,
        revision_id=version.revision_id,
        last_modified=timestamp(version.modified_at_ms),
        state="Active",
        last_update_status="Successful",
        package_type="Zip",
        role=version.role,
        description=version.description,
        timeout=program.timeout_s,
        memory_size=program.memory_mb,
        environment=Environment(variables) if variables else None,
        code_size=0,
        layers=[AttachedLayer(each.arn, each.size_bytes) for each in program.layers] or None,
        architectures=inert.get("Architectures", ["x86_64"]),
        tracing_config={"Mode": "PassThrough", **inert.get("TracingConfig", {})},
        ephemeral_storage=inert.get("EphemeralStorage", {"Size": 512}),
        snap_start={"ApplyOn": "None", "OptimizationStatus": "Off", **inert.get("SnapStart", {})},
        logging_config={
            "LogFormat": "Text",
            "LogGroup": f"/aws/lambda/{name}",
            **inert.get("LoggingConfig", {}),
        },
    )
    if version.dead_letter_arn:
        configuration.dead_letter_config = DeadLetterConfig(version.dead_letter_arn)
    match program.code:
        case Upload() as code:
            configuration.runtime, configuration.handler = code.runtime, code.handler
            configuration.code_size = code.size_bytes
            configuration.code_sha256 = base64_digest(code)
        case Handler() as code:
            configuration.runtime = _DECLARED_RUNTIMES[code.runtime]
            configuration.handler = code.handler
        case _:
            configuration.runtime = "provided"
    return configuration


def _refuse_unsupported(request: Settings) -> None:
    features = {
        "VpcConfig": request.vpc_config,
        "FileSystemConfigs": request.file_system_configs,
        "container images": request.image_config,
        "CapacityProviderConfig": request.capacity_provider_config,
        "DurableConfig": request.durable_config,
        "TenancyConfig": request.tenancy_config,
        "code signing": request.code_signing_config_arn,
        "a function's KMSKeyArn": request.kms_key_arn,
    }
    for feature, value in features.items():
        # Tools send empty blocks for what is not in use.
        if any(value.values()) if isinstance(value, dict) else value:
            raise unsupported(feature)
