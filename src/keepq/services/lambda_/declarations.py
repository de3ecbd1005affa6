"""Plans declared functions. One that is dropped is deleted, and its waiting events discarded."""

import re
from functools import partial

from msgspec.structs import asdict, replace

from keepq.auth.roles import parse_iam_arn
from keepq.base.address import Address, partition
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
from keepq.services.lambda_.async_events import FUNCTION_DELETED, storage_of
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
from keepq.services.lambda_.event_settings import check_dead_letter_arn
from keepq.services.lambda_.layer_declarations import LAYERS
from keepq.services.lambda_.layers import check_total_size, resolve_layers
from keepq.services.lambda_.names import NAME_LENGTH_MAX
from keepq.services.lambda_.rules import TAG_RULES, check_program
from keepq.services.lambda_.versions import (
    aliases_of,
    with_alias,
    with_new_version,
    without,
    zip_keys,
)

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
        in_clear = partial(_in_clear, cipher, address)
        # Equal programs have different ciphertexts, so they are compared in clear.
        if present and earlier and replace(earlier, program=in_clear(earlier.program)) == spec:
            continue
        stored = replace(spec, program=cipher.encrypted(address, spec.program)) if cipher else spec
        with blaming(f"{where}.layers", "what CreateFunction takes"):
            program = _with_layers(change_set, stored.program, present)
        resolved = replace(stored, program=program)
        function = _planned(address, resolved, present, earlier, change_set.now_ms)
        function = _with_settings(function, spec, earlier)
        function = _with_versions(where, function, spec, earlier)
        function = _with_aliases(where, address, function, spec, earlier)
        function = replace(function, declaration=stored if owner.is_config_file else None)
        blobs = zip_keys(function)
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
    if spec.role is not None and parse_iam_arn(spec.role, "role") is None:
        raise SpecError(f"{where}.role", "it is not valid. Use the ARN of a role.")
    if spec.dead_letter_arn is not None:
        with blaming(where, "a standard queue or topic for dead letters"):
            check_dead_letter_arn(spec.dead_letter_arn)
    if isinstance(spec.program.code, Upload):
        with blaming(where, "what CreateFunction takes"):
            check_program(spec.program)


def _with_layers(change_set: ChangeSet, program: Program, present: Function | None) -> Program:
    attached = present.versions[LATEST].program.layers if present else ()
    layers = resolve_layers(
        change_set.owner.account,
        [each.arn for each in program.layers],
        change_set.view(LAYERS).get,
        {each.arn: each for each in attached},
    )
    check_total_size(program.code.unzipped_bytes if isinstance(program.code, Upload) else 0, layers)
    return replace(program, layers=layers)


def _with_settings(
    function: Function, spec: FunctionDeclaration, earlier: FunctionDeclaration | None
) -> Function:
    latest = replace(
        function.versions[LATEST], description=spec.description, inert_settings=spec.inert_settings
    )
    if spec.dead_letter_arn or (earlier and earlier.dead_letter_arn):  # Else it is the API's.
        latest = replace(latest, dead_letter_arn=spec.dead_letter_arn)
    if earlier is None or earlier.allows_recursion != spec.allows_recursion:
        function = replace(function, allows_recursion=spec.allows_recursion)
    return replace(function, versions=function.versions | {LATEST: latest})


def _with_versions(
    where: str,
    function: Function,
    spec: FunctionDeclaration,
    earlier: FunctionDeclaration | None,
) -> Function:
    for number in sorted(spec.versions, key=int):
        declared, before = spec.versions[number], earlier and earlier.versions.get(number)
        if int(number) > function.last_published:
            with blaming(where, "fewer versions"):
                function = replace(function, last_published=int(number) - 1)
                function = with_new_version(function, declared.description)
        elif before is None:
            raise SpecError(where, f"version {number} has been published meanwhile. Deploy again.")
    return function


def _with_aliases(
    where: str,
    address: Address,
    function: Function,
    spec: FunctionDeclaration,
    earlier: FunctionDeclaration | None,
) -> Function:
    """Dropped versions go last, once the aliases have left them. One that is still used stays."""
    before = earlier.aliases if earlier else {}
    for name in before.keys() - spec.aliases.keys():
        function = without(function, name)
    for name, alias in spec.aliases.items():
        present = function.aliases.get(name)
        if present and before.get(name) == alias:
            continue
        permissions = present.permissions if present else []
        with blaming(f"{where}.aliases.{name}", "what CreateAlias takes"):
            function = with_alias(address, function, name, replace(alias, permissions=permissions))
    for number, version in earlier.versions.items() if earlier else ():
        if not (number in spec.versions or version.retain or aliases_of(function, number)):
            function = without(function, number)
    return function


def _planned(
    address: Address,
    spec: FunctionDeclaration,
    present: Function | None,
    earlier: FunctionDeclaration | None,
    now_ms: int,
) -> Function:
    reserved = spec.reserved_concurrency
    role = spec.role or f"arn:{partition(address.region)}:iam::{address.account}:role/keepq"
    if present is None or earlier is None:
        version = Version(program=spec.program, role=role, modified_at_ms=now_ms)
        return Function(versions={LATEST: version}, reserved_concurrency=reserved, tags=spec.tags)
    # Concurrency that was set over the API stays until the owner says something new about it.
    if reserved == earlier.reserved_concurrency:
        reserved = present.reserved_concurrency
    version = present.versions[LATEST].revised(
        program=spec.program, role=role, modified_at_ms=now_ms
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
        "role": latest.role,
        "description": latest.description,
        "settings": latest.inert_settings,
        "allows_recursion": function.allows_recursion,
        "layers": [each.arn for each in program.layers],
        "versions": list(function.versions),
        "aliases": {
            name: asdict(replace(alias, revision_id="")) for name, alias in function.aliases.items()
        },
        "tags": function.tags,
    }
