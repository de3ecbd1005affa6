"""Brings the catalog's declared functions into line with keepq.toml."""

from collections.abc import Sequence

from msgspec import structs

from keepq.base.address import Address, partition
from keepq.base.errors import StartupError
from keepq.services.lambda_.documents import LATEST, FunctionDeclaration
from keepq.services.lambda_.encryption import Environments
from keepq.services.lambda_.registry import Function, FunctionEntry, Registry, Version
from keepq.store.records import Put, Remove


def declared_changes(
    registry: Registry,
    environments: Environments,
    declarations: Sequence[FunctionDeclaration],
    account: str,
    region: str,
    now_ms: int,
) -> list[Put | Remove]:
    wanted = {(account, each.name) for each in declarations}
    changes: list[Put | Remove] = [
        entry.removed()
        for entry in registry.functions
        if entry.value.declaration and (entry.address.account, entry.address.name) not in wanted
    ]
    for declaration in declarations:
        address = Address(account, region, declaration.name)
        present = registry.get(address)
        if present is None:
            function = _new(_sealed(environments, address, declaration), address, now_ms)
            changes.append(registry.functions.put(address, function, new_storage=True))
        elif present.value.declaration is None:
            raise StartupError(
                f"keepq.toml declares the function {declaration.name}, but one of that name was"
                " created over the API. Rename it in the file, or start without it and delete"
                " the other."
            )
        elif _opened(environments, present.address, present.value.declaration) != declaration:
            sealed = _sealed(environments, present.address, declaration)
            changes.append(_updated(present, present.value.declaration, sealed, now_ms))
    return changes


def _sealed(
    environments: Environments, address: Address, declaration: FunctionDeclaration
) -> FunctionDeclaration:
    return structs.replace(declaration, program=environments.sealed(address, declaration.program))


def _opened(
    environments: Environments, address: Address, declaration: FunctionDeclaration
) -> FunctionDeclaration:
    program = structs.replace(
        declaration.program,
        code=environments.code(address, declaration.program),
        environment=environments.variables(address, declaration.program),
    )
    return structs.replace(declaration, program=program)


def _new(declaration: FunctionDeclaration, address: Address, now_ms: int) -> Function:
    role = f"arn:{partition(address.region)}:iam::{address.account}:role/keepq"
    return Function(
        versions={LATEST: Version(program=declaration.program, role=role, modified_at_ms=now_ms)},
        reserved_concurrency=declaration.reserved_concurrency,
        declaration=declaration,
    )


def _updated(
    entry: FunctionEntry, before: FunctionDeclaration, after: FunctionDeclaration, now_ms: int
) -> Put:
    # Concurrency that was set over the API stays until the file says something new about it.
    reserved = entry.value.reserved_concurrency
    if after.reserved_concurrency != before.reserved_concurrency:
        reserved = after.reserved_concurrency
    version = entry.value.versions[LATEST].revised(program=after.program, modified_at_ms=now_ms)
    return entry.replaced(
        versions={LATEST: version}, reserved_concurrency=reserved, declaration=after
    )
