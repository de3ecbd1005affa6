"""Finds the templates at a path, and what SAM, CDK or Serverless keeps beside them."""

import json
import re
import shlex
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from keepq.base.errors import StartupError
from keepq.config import TEMPLATE_NAMES, TemplateFile
from keepq.services.cloudformation.errors import ValidationError, shown, suggestion
from keepq.services.cloudformation.templates.parameters import declarations
from keepq.services.cloudformation.templates.parsing import TEMPLATE_BYTES_MAX
from keepq.services.cloudformation.templates.template import Template

_MANIFEST = "manifest.json"
_SERVERLESS = "cloudformation-template-update-stack.json"
_WITHIN_A_FOLDER = (
    *(_MANIFEST, _SERVERLESS, *TEMPLATE_NAMES),
    *(f"cdk.out/{_MANIFEST}", f".serverless/{_SERVERLESS}"),
)
_OUTPUT_FOLDERS = (".aws-sam", ".serverless", "cdk.out")
_MANIFEST_BYTES_MAX = 64 * TEMPLATE_BYTES_MAX
_STAGE_DEPTH_MAX = 8


def read_templates(path: Path, assignments: tuple[str, ...]) -> tuple[TemplateFile, ...]:
    """Each stack comes after those that it depends on. Raises `StartupError`."""
    path = path.absolute()
    if path.is_dir():
        found = next((path / name for name in _WITHIN_A_FOLDER if (path / name).is_file()), None)
        if found is None:
            raise StartupError(
                f"--template: {path} holds no template. Name a template's file, a cdk.out that"
                " `cdk synth` has made, or a .serverless that `serverless package` has made."
            )
        path = found
    stacks = list(_cdk_stacks(path)) if path.name == _MANIFEST else [_single_stack(path)]
    if not stacks:
        raise StartupError(f"{path}: it lists no stack that has resources. Run `cdk synth`.")
    return _with_parameters(stacks, assignments)


def _single_stack(path: Path) -> TemplateFile:
    project = _project_of(path)
    name = path.name.removesuffix(".template.json")
    stack = TemplateFile(
        stack_name=_valid_name(project.resolve().name if name == path.name else name),
        path=path,
        text=_read_text(path, TEMPLATE_BYTES_MAX),
        project_folder=project,
    )
    state, settings = path.with_name("serverless-state.json"), project / "samconfig.toml"
    if path.name == _SERVERLESS and state.is_file():
        with _reading(state):
            service = json.loads(_read_text(state, _MANIFEST_BYTES_MAX))["service"]
            provider = service["provider"]
            name = provider.get("stackName") or f"{service['service']}-{provider['stage']}"
        return replace(stack, stack_name=_valid_name(name), other_files=(state,))
    return _with_sam_settings(stack, settings) if settings.is_file() else stack


def _with_sam_settings(stack: TemplateFile, path: Path) -> TemplateFile:
    with _reading(path):
        default = tomllib.loads(_read_text(path, TEMPLATE_BYTES_MAX)).get("default", {})
        settings: dict[str, Any] = {}
        for command in ("global", "deploy"):
            settings |= default.get(command, {}).get("parameters", {})
        overrides = settings.get("parameter_overrides", [])
        words = shlex.split(overrides) if isinstance(overrides, str) else overrides
        short = (re.sub(r"^ParameterKey=(\w+),ParameterValue=", r"\1=", word) for word in words)
        pairs = (word.partition("=") for word in short)
        return replace(
            stack,
            stack_name=_valid_name(settings.get("stack_name", stack.stack_name)),
            parameters={name: re.sub(r'^"(.*)"$', r"\1", value) for name, _, value in pairs},
            other_files=(path,),
        )


def _cdk_stacks(manifest: Path, depth: int = 0) -> Iterator[TemplateFile]:
    with _reading(manifest):
        artifacts = json.loads(_read_text(manifest, _MANIFEST_BYTES_MAX))["artifacts"]
        graph = {key: each.get("dependencies", ()) for key, each in artifacts.items()}
        for key in TopologicalSorter(graph).static_order():
            artifact = artifacts.get(key, {})
            kind, given = artifact.get("type"), artifact.get("properties", {})
            if kind == "cdk:cloud-assembly" and depth < _STAGE_DEPTH_MAX:
                inner = manifest.parent / given["directoryName"] / _MANIFEST
                for each in _cdk_stacks(inner, depth + 1):
                    yield replace(each, other_files=(*each.other_files, manifest))
            elif kind == "aws:cloudformation:stack":
                path = manifest.parent / given["templateFile"]
                if _is_empty(text := _read_text(path, TEMPLATE_BYTES_MAX)):
                    continue  # As `cdk deploy` does.
                region = artifact.get("environment", "").rpartition("/")[2]
                yield TemplateFile(
                    stack_name=str(given.get("stackName", key)),
                    path=path,
                    text=text,
                    project_folder=_project_of(manifest),
                    region=region if region and region != "unknown-region" else None,
                    parameters={k: str(v) for k, v in given.get("parameters", {}).items()},
                    tags={k: str(v) for k, v in given.get("tags", {}).items()},
                    other_files=(manifest,),
                )


def _is_empty(cdk_template: str) -> bool:
    """One that cannot be read is left for the parser, which names the line."""
    try:
        return not json.loads(cdk_template).get("Resources")
    except (AttributeError, RecursionError, ValueError):
        return False


def _with_parameters(
    stacks: list[TemplateFile], assignments: tuple[str, ...]
) -> tuple[TemplateFile, ...]:
    """NAME=VALUE is for every stack that has the parameter, and STACK:NAME=VALUE for one."""
    if not all("=" in each for each in assignments):  # It may be a secret, so it is not quoted.
        raise StartupError("--parameter: one has no equals sign. Use NAME=VALUE.")
    given = {name.strip(): value for name, _, value in (a.partition("=") for a in assignments)}
    known, completed = set(), []
    for stack in stacks:
        try:
            names = declarations(Template(stack.text, str(stack.path)))
        except ValidationError as error:
            raise StartupError(error.message) from None
        known |= {*names, *(f"{stack.stack_name}:{name}" for name in names)}
        own = {
            key.removeprefix(f"{stack.stack_name}:"): v for key, v in given.items() if ":" in key
        }
        values = {key: v for key, v in (stack.parameters | given | own).items() if key in names}
        completed.append(replace(stack, parameters=values))
    for name in given.keys() - known:
        raise StartupError(
            f"--parameter: the template has no parameter {shown(name)}.{suggestion(name, known)}"
        )
    return tuple(completed)


def _project_of(path: Path) -> Path:
    outputs = (each for each in path.parents[:2] if each.name in _OUTPUT_FOLDERS)
    return next(outputs, path).parent


def _valid_name(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")
    return (name if name[:1].isalpha() else f"app-{name}".rstrip("-"))[:128]


def _read_text(path: Path, bytes_max: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(bytes_max + 1)
        if len(data) > bytes_max:
            raise StartupError(f"{path}: it is over {bytes_max} bytes. Split it.")
        # PowerShell's > writes UTF-16, as in `cdk synth > template.yaml`.
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise StartupError(f"{path}: it cannot be read. {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise StartupError(f"{path}, line {line}: it is not UTF-8. Save it as that.") from None


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else shown(error)
        raise StartupError(f"{path}: it is not as its tool writes it: {cause}") from None
