"""Encrypts the URLs and arguments of format 1 on their way to another store."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from keepq.base.clock import Clock
from keepq.encryption.master_key import MasterKey
from keepq.services.lambda_.documents import Command, Endpoint
from keepq.services.lambda_.environments import Environments
from keepq.services.lambda_.registry import Function
from keepq.store.catalog import Catalog
from keepq.store.records import Document, Put
from keepq.store.sqlite import SqliteStore


async def sealed_bodies(documents: Sequence[Document], key_file: Path) -> dict[int, bytes]:
    """By the id of each document that needs a new one. Raises `StartupError` without the key."""
    functions = _in_clear(documents)
    if not functions:
        return {}
    environments = Environments(await _master_key(documents, key_file))
    return {
        document.id: msgspec.json.encode(
            environments.sealed_function(document.key.address, function)
        )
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
    return any(isinstance(code, Command | Endpoint) and not code.sealed for code in codes)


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
