"""Plans declared functions. One that is dropped is deleted, and its waiting events discarded."""

import re
from functools import partial

from msgspec.structs import asdict, replace

from keepq.auth.policies import parse_function_policy
from keepq.auth.roles import parse_iam_arn
from keepq.base.address import Address, partition
from keepq.base.text import compact_json
from keepq.resources.plans import (
    ChangeSet,
    Declarable,
    Keys,
    Secret,
    SpecError,
    Specs,
    blaming,
    merged_tags,
)
from keepq.services.lambda_.async_invocations import FUNCTION_DELETED, storage_of
from keepq.services.lambda_.documents import (
    LATEST,
    Command,
    Endpoint,
    Function,
    FunctionDeclaration,
    Handler,
    Program,
    Upload,
    Version,
)
from keepq.services.lambda_.encryption import ProgramCipher
from keepq.services.lambda_.event_settings import check_dead_letter_arn, check_invoke_config
from keepq.services.lambda_.names import NAME_LENGTH_MAX, function_arn
from keepq.services.lambda_.rules import TAG_RULES, check_program

FUNCTIONS = Declarable("function", Function, FunctionDeclaration, has_storage=True, adoptable=False)

_NAME = f"a name of up to {NAME_LENGTH_MAX} letters, digits, hyphens and underscores"


def plan(change_set: ChangeSet, specs: Specs) -> None:
    """An `Upload` must already be in the store as a blob."""
    functions, owner = change_set.view(FUNCTIONS), change_set.owner
    cipher = ProgramCipher(change_set.master_key) if change_set.master_key else None
    for where, spec in specs.of("function").items():
        _check(where, spec)
        address = functions.resolve(Address(owner.account, owner.region, spec.name))
        earlier, present = functions.claim(where, address), functions.get(address)
        _check_event_settings(where, address, spec)
        in_clear = partial(_in_clear, cipher, address)
        # Equal programs have different ciphertexts, so they are compared in clear.
        if present and earlier and replace(earlier, program=in_clear(earlier.program)) == spec:
            continue
        stored = replace(spec, program=cipher.encrypted(address, spec.program)) if cipher else spec
        function = _planned(address, stored, present, earlier, change_set.now_ms)
        function = _with_event_settings(function, spec, earlier, change_set.now_ms)
        function = replace(function, declaration=stored if owner.is_config_file else None)
        codes = (version.program.code for version in function.versions.values())
        blobs = tuple({code.sha256 for code in codes if isinstance(code, Upload)})
        functions.declare(address, function, stored, partial(_keys, cipher, address), blobs=blobs)
    for address in functions.dropped():
        if entry := functions.documents.stored.get(address):
            change_set.discards.append((entry.key, FUNCTION_DELETED, storage_of(entry)))
        functions.delete(address, FUNCTION_DELETED)


def _check(where: str, spec: FunctionDeclaration) -> None:
    if len(spec.name) > NAME_LENGTH_MAX or not re.fullmatch(r"[A-Za-z0-9_-]+", spec.name):
        raise SpecError(where, f"the name is not valid. Use {_NAME}.")
    with blaming(f"{where}.tags", "what TagResource takes"):
        TAG_RULES.check(spec.tags)
    with blaming(f"{where}.permissions", "what AddPermission takes"):
        parse_function_policy(compact_json({"Statement": spec.permissions}))
    if spec.role is not None and parse_iam_arn(spec.role, "role") is None:
        raise SpecError(f"{where}.role", "it is not valid. Use the ARN of a role.")
    if isinstance(spec.program.code, Upload):
        with blaming(where, "what CreateFunction takes"):
            check_program(spec.program)


def _check_event_settings(where: str, address: Address, spec: FunctionDeclaration) -> None:
    if spec.dead_letter_arn is not None:
        with blaming(where, "a standard queue or topic for dead letters"):
            check_dead_letter_arn(spec.dead_letter_arn)
    for config in spec.invoke_configs.values():
        with blaming(where, "what PutFunctionEventInvokeConfig takes"):
            check_invoke_config(address, config)


def _with_event_settings(
    function: Function, spec: FunctionDeclaration, earlier: FunctionDeclaration | None, now_ms: int
) -> Function:
    """What the owner has dropped goes. What it never set came over the API, and stays."""
    dropped = earlier.invoke_configs if earlier else {}
    configs = {key: each for key, each in function.invoke_configs.items() if key not in dropped}
    for qualifier, config in spec.invoke_configs.items():
        configs[qualifier] = replace(config, modified_at_ms=now_ms)
    latest = function.versions[LATEST]
    if spec.dead_letter_arn or (earlier and earlier.dead_letter_arn):
        latest = replace(latest, dead_letter_arn=spec.dead_letter_arn)
    return replace(function, versions=function.versions | {LATEST: latest}, invoke_configs=configs)


def _planned(
    address: Address,
    spec: FunctionDeclaration,
    present: Function | None,
    earlier: FunctionDeclaration | None,
    now_ms: int,
) -> Function:
    reserved = spec.reserved_concurrency
    role = spec.role or f"arn:{partition(address.region)}:iam::{address.account}:role/keepq"
    permissions = [each | {"Resource": function_arn(address)} for each in spec.permissions]
    if present is None or earlier is None:
        version = Version(
            program=spec.program, role=role, permissions=permissions, modified_at_ms=now_ms
        )
        return Function(versions={LATEST: version}, reserved_concurrency=reserved, tags=spec.tags)
    # Concurrency that was set over the API stays until the owner says something new about it.
    if reserved == earlier.reserved_concurrency:
        reserved = present.reserved_concurrency
    # So do statements that were added over the API.
    latest, own = present.versions[LATEST], [*earlier.permissions, *spec.permissions]
    declared_ids = {each["Sid"] for each in own}
    added = [each for each in latest.permissions if each["Sid"] not in declared_ids]
    version = latest.revised(
        program=spec.program, role=role, permissions=added + permissions, modified_at_ms=now_ms
    )
    return replace(
        present,
        tags=merged_tags(present.tags, earlier, spec.tags),
        versions=present.versions | {LATEST: version},
        changed_since_published=True,
        reserved_concurrency=reserved,
    )


def _in_clear(cipher: ProgramCipher | None, address: Address, program: Program) -> Program:
    return cipher.decrypted(address, program) if cipher else program


def _keys(cipher: ProgramCipher | None, address: Address, function: Function) -> Keys:
    latest = function.versions[LATEST]
    program = _in_clear(cipher, address, latest.program)
    keys: Keys
    match code := program.code:
        case Handler():
            keys = {"handler": code.handler, "runtime": code.runtime, "code": code.directory}
            if code.python:
                keys["python"] = code.python
        case Upload():
            keys = {"handler": code.handler, "runtime": code.runtime, "code": code.sha256}
        case Command():
            keys = {"command": Secret(code.arguments), "code": code.directory}
        case Endpoint():
            keys = {"url": Secret(code.url)}
    written = program.environment if isinstance(program.environment, dict) else {}
    variables = {**written, **program.variable_sources}
    return {
        **keys,
        "timeout": program.timeout_s,
        "memory": program.memory_mb,
        "environment": {name: Secret(value) for name, value in variables.items()},
        "env_file": program.env_file or None,
        "shared_tmp": program.shared_tmp or None,
        "reserved_concurrency": function.reserved_concurrency,
        "dead_letter": function.versions[LATEST].dead_letter_arn,
        "event_invoke_config": {
            qualifier: asdict(replace(config, modified_at_ms=0))
            for qualifier, config in function.invoke_configs.items()
        },
        "role": latest.role,
        "permissions": {each["Sid"]: compact_json(each) for each in latest.permissions},
        "tags": function.tags,
    }
