"""The command, the folder and the environment that a handler process starts with."""

import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from keepq.auth.credentials import Credentials
from keepq.services.lambda_.documents import Command, Handler, Program, Runnable, Upload
from keepq.services.lambda_.runtime.interpreters import boto3_folders, global_node_folders

PROGRAMS = Path(__file__).parent / "programs"
FOLDER_CHECK_MS = 1_000
LAYERS_VARIABLE = "KEEPQ_LAYERS_DIR"


class Launch(NamedTuple):
    arguments: list[str]
    directory: Path
    environment: dict[str, str]
    gives_receipts: bool
    """Our loops take a pipe as their last argument, and write to it before each handler call."""
    inherited: tuple[int, ...] = ()
    """Other file descriptors that the process keeps."""
    confinement: dict[str, object] | None = None
    """The settings of programs/confine.py, if that runs first."""


def launch_of(
    function: Runnable,
    directory: Path,
    variables: dict[str, str],
    credentials: Credentials,
    *,
    runtime_api: str,
    log_stream_name: str,
    endpoint_url: str,
    python: str,
    write_bytecode: bool,
    server_started_at_ns: int,
    layers: Path | None = None,
) -> Launch:
    """`layers` is the folder that stands for /opt, with all of the function's layers in it."""
    code = function.program.code
    assert isinstance(code, Handler | Command | Upload)
    name, region = function.address.name, function.address.region
    defaults = {
        "PATH": _path(python, layers),
        "PWD": str(directory),
        "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "TZ": ":UTC",
        "PYTHONUNBUFFERED": "1",
        "AWS_REGION": region,
        "AWS_DEFAULT_REGION": region,
        "AWS_ENDPOINT_URL": endpoint_url,
        "AWS_XRAY_CONTEXT_MISSING": "LOG_ERROR",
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
    if layers:
        reserved[LAYERS_VARIABLE] = str(layers)
    if function.logging_config.get("LogFormat") == "JSON":
        reserved["AWS_LAMBDA_LOG_FORMAT"] = "JSON"
        level = function.logging_config.get("ApplicationLogLevel", "INFO")
        reserved["AWS_LAMBDA_LOG_LEVEL"] = level
    is_our_loop = not isinstance(code, Command) and not code.runtime.startswith("provided")
    if isinstance(code, Command):
        arguments = list(code.arguments)
    else:
        reserved["_HANDLER"] = code.handler
        defaults |= _search_paths(code.runtime, directory, layers)
        if code.runtime.startswith("python"):
            arguments = _python_command(code, python, layers, server_started_at_ns)
        elif code.runtime.startswith("node"):
            arguments = _node_command(code)
            runtime = "nodejs" if isinstance(code, Handler) else code.runtime
            reserved["AWS_EXECUTION_ENV"] = f"AWS_Lambda_{runtime}"
        elif layers and not (directory / "bootstrap").exists():
            arguments = [str(layers / "bootstrap")]
        else:
            arguments = [str(directory / "bootstrap")]
    environment = defaults | variables | reserved
    return Launch(arguments, directory, environment, gives_receipts=is_our_loop)


def _path(python: str, layers: Path | None) -> str:
    folders = [*os.get_exec_path(), str(Path(sys.executable).parent)]
    if python != sys.executable and (Path(python).parent.parent / "pyvenv.cfg").exists():
        folders.insert(0, str(Path(python).parent))  # As activating the virtualenv would.
    return os.pathsep.join([*folders, f"{layers}/bin"] if layers else folders)


def _search_paths(runtime: str, directory: Path, layers: Path | None) -> dict[str, str]:
    """Lambda's, for /var/task and /opt. Python's loop sets its own."""
    paths = {
        "LD_LIBRARY_PATH": [directory, directory / "lib", *([layers / "lib"] if layers else [])]
    }
    if runtime.startswith("node"):
        major = runtime.removeprefix("nodejs").removesuffix(".x")
        in_layers = (f"nodejs/node{major}/node_modules", "nodejs/node_modules")
        paths["NODE_PATH"] = [*(layers / each for each in in_layers if layers), directory]
    return {name: os.pathsep.join(map(str, folders)) for name, folders in paths.items()}


def _python_command(
    code: Handler | Upload, python: str, layers: Path | None, server_started_at_ns: int
) -> list[str]:
    settings = {
        "runtime": code.runtime if isinstance(code, Upload) else None,
        "layers": layers and str(layers),
        "supplied_packages": boto3_folders(),
        "server_started_at_ns": server_started_at_ns,
    }
    return [python, "-X", "utf8", str(PROGRAMS / "python_loop.py"), json.dumps(settings)]


def _node_command(code: Handler | Upload) -> list[str]:
    node = shutil.which("node") or "node"
    projects = []
    if isinstance(code, Handler):
        projects.append(code.project_directory or code.directory)
    else:
        with suppress(OSError):  # A zip has no project, but the server is often started in it.
            projects.append(str(Path.cwd()))
    settings = {"project_folders": projects, "global_folders": global_node_folders(node)}
    return [node, str(PROGRAMS / "node_loop.cjs"), json.dumps(settings)]


def missing_folder(program: Program) -> str | None:
    """A declared function runs from a folder, which one node of a cluster may lack."""
    code = program.code
    if isinstance(code, Handler | Command) and not Path(code.directory).is_dir():
        return code.directory
    return None
