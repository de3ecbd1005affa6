"""The command, the folder and the environment that a handler process starts with."""

import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from keepq.auth.credentials import Credentials
from keepq.services.lambda_.documents import Command, Handler, Program, Runnable, Upload

PROGRAMS = Path(__file__).parent / "programs"
FOLDER_CHECK_MS = 1_000


class Launch(NamedTuple):
    arguments: list[str]
    directory: Path
    environment: dict[str, str]
    gives_receipts: bool
    """Our loops take a pipe as their last argument, and write to it before each handler call."""


def launch_of(
    function: Runnable,
    directory: Path,
    variables: dict[str, str],
    credentials: Credentials,
    *,
    runtime_api: str,
    log_stream_name: str,
    endpoint_url: str,
    write_bytecode: bool,
    server_started_at_ns: int,
) -> Launch:
    code = function.program.code
    assert isinstance(code, Handler | Command | Upload)
    name, region = function.address.name, function.address.region
    defaults = {
        "PATH": os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)]),
        "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "TZ": ":UTC",
        "PYTHONUNBUFFERED": "1",
        "AWS_REGION": region,
        "AWS_DEFAULT_REGION": region,
        "AWS_ENDPOINT_URL": endpoint_url,
        "AWS_EC2_METADATA_DISABLED": "true",
        # Otherwise an SDK would find the profiles, and so the endpoints, of the server's user.
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    if not write_bytecode:
        defaults["PYTHONDONTWRITEBYTECODE"] = "1"
    # A function that brings a key of its own would be refused if it sent our token with it.
    if "AWS_ACCESS_KEY_ID" not in variables:
        defaults["AWS_ACCESS_KEY_ID"] = credentials.access_key_id
        defaults["AWS_SECRET_ACCESS_KEY"] = credentials.secret
        defaults["AWS_SESSION_TOKEN"] = credentials.session_token
    reserved = {
        "AWS_LAMBDA_RUNTIME_API": runtime_api,
        "AWS_LAMBDA_FUNCTION_NAME": name,
        "AWS_LAMBDA_FUNCTION_VERSION": function.version,
        "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(function.program.memory_mb),
        "AWS_LAMBDA_INITIALIZATION_TYPE": "on-demand",
        "AWS_LAMBDA_LOG_GROUP_NAME": function.log_group,
        "AWS_LAMBDA_LOG_STREAM_NAME": log_stream_name,
        "LAMBDA_TASK_ROOT": str(directory),
        "LAMBDA_RUNTIME_DIR": str(PROGRAMS),
    }
    if function.logging_config.get("LogFormat") == "JSON":
        reserved["AWS_LAMBDA_LOG_FORMAT"] = "JSON"
        level = function.logging_config.get("ApplicationLogLevel", "INFO")
        reserved["AWS_LAMBDA_LOG_LEVEL"] = level
    is_our_loop = False
    if isinstance(code, Command):
        arguments = list(code.arguments)
    else:
        arguments = _runtime_command(code.runtime, directory, server_started_at_ns)
        reserved["_HANDLER"] = code.handler
        if not code.runtime.startswith("provided"):
            is_our_loop = True
            reserved["AWS_EXECUTION_ENV"] = f"AWS_Lambda_{_lambda_name(code.runtime)}"
    environment = defaults | variables | reserved
    return Launch(arguments, directory, environment, gives_receipts=is_our_loop)


def _runtime_command(runtime: str, directory: Path, server_started_at_ns: int) -> list[str]:
    if runtime.startswith("python"):
        # -P keeps the loop's own folder off sys.path.
        loop = str(PROGRAMS / "python_loop.py")
        return [sys.executable, "-P", "-X", "utf8", loop, str(server_started_at_ns)]
    if runtime.startswith("node"):
        return [shutil.which("node") or "node", str(PROGRAMS / "node_loop.cjs")]
    return [str(directory / "bootstrap")]


def _lambda_name(runtime: str) -> str:
    return {"python": f"python3.{sys.version_info.minor}", "node": "nodejs"}.get(runtime, runtime)


def missing_folder(program: Program) -> str | None:
    """A declared function runs from a folder, which one node of a cluster may lack."""
    code = program.code
    if isinstance(code, Handler | Command) and not Path(code.directory).is_dir():
        return code.directory
    return None
