"""Functions' variables, URLs and arguments may hold secrets, so the catalog has them encrypted."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import structs

from keepq.base.address import Address
from keepq.base.clock import Clock
from keepq.encryption.master_key import MasterKey
from keepq.services.lambda_.documents import Code, Command, Endpoint, Function, Program
from keepq.store.catalog import Catalog
from keepq.store.records import Document, Put
from keepq.store.sqlite import SqliteStore

T = TypeVar("T")


class ProgramCipher:
    """Its methods raise `ServiceUnavailable` on a node that has missed a rotation of the key."""

    def __init__(self, master_key: MasterKey) -> None:
        self._master_key = master_key

    def encrypted(self, function: Address, program: Program) -> Program:
        """The program as it may be stored."""
        code, environment = program.code, program.environment
        if environment and not isinstance(environment, bytes):
            environment = self._wrap(environment, "environment", function)
        match code:
            case Endpoint(ciphertext=b""):
                code = Endpoint("", self._wrap(code.url, "url", function))
            case Command(ciphertext=b""):
                wrapped = self._wrap(code.arguments, "arguments", function)
                code = Command((), code.directory, wrapped)
        return structs.replace(program, code=code, environment=environment)

    def encrypted_function(self, address: Address, function: Function) -> Function:
        """For a document of format 1. An equal one comes back if it has nothing in clear."""
        versions = {
            name: structs.replace(each, program=self.encrypted(address, each.program))
            for name, each in function.versions.items()
        }
        if declaration := function.declaration:
            program = self.encrypted(address, declaration.program)
            declaration = structs.replace(declaration, program=program)
        return structs.replace(function, versions=versions, declaration=declaration)

    def decrypted(self, function: Address, program: Program) -> Program:
        code, environment = self.code(function, program), self.variables(function, program)
        return structs.replace(program, code=code, environment=environment)

    def variables(self, function: Address, program: Program) -> dict[str, str]:
        if not isinstance(program.environment, bytes):
            return program.environment
        return self._unwrap(program.environment, dict[str, str], "environment", function)

    def code(self, function: Address, program: Program) -> Code:
        """With its URL or arguments in clear."""
        match code := program.code:
            case Endpoint() if code.ciphertext:
                return Endpoint(self._unwrap(code.ciphertext, str, "url", function))
            case Command() if code.ciphertext:
                arguments = self._unwrap(code.ciphertext, tuple[str, ...], "arguments", function)
                return Command(arguments, code.directory)
        return code

    def _wrap(self, value: object, use: str, function: Address) -> bytes:
        return self._master_key.wrap(msgspec.json.encode(value), _context(use, function))

    def _unwrap(self, wrapped: bytes, value_type: type[T], use: str, function: Address) -> T:
        encoded = self._master_key.unwrap(wrapped, _context(use, function))
        return msgspec.json.decode(encoded, type=value_type)


def _context(use: str, function: Address) -> str:
    return f"{use} {function.account} {function.region} {function.name}"


async def encrypted_bodies(documents: Sequence[Document], key_file: Path) -> dict[int, bytes]:
    """For functions of format 1 on their way to another store, by the id of each document.

    Raises `StartupError` without the key.
    """
    functions = _in_clear(documents)
    if not functions:
        return {}
    cipher = ProgramCipher(await _master_key(documents, key_file))
    return {
        document.id: msgspec.json.encode(cipher.encrypted_function(document.key.address, function))
        for document, function in functions
    }


def _in_clear(documents: Sequence[Document]) -> list[tuple[Document, Function]]:
    functions = [
        (each, msgspec.json.decode(each.body, type=Function))
        for each in documents
        if each.key.kind == "function"
    ]
    return [(document, function) for document, function in functions if _is_in_clear(function)]


def _is_in_clear(function: Function) -> bool:
    codes = (version.program.code for version in function.versions.values())
    return any(isinstance(code, Command | Endpoint) and not code.ciphertext for code in codes)


async def _master_key(documents: Sequence[Document], key_file: Path) -> MasterKey:
    store = SqliteStore(None, Clock())
    try:
        catalog = Catalog(store)
        roots = [each for each in documents if each.key.kind == "root-key"]
        await catalog.write(*(Put(each.key, None, each.body) for each in roots))
        master_key = MasterKey(catalog)
        await master_key.unlock_to_read(key_file)
        return master_key
    finally:
        await store.close()
