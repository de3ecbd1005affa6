"""Creates, changes, publishes and deletes functions."""

import asyncio
import hashlib
import logging
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence

from msgspec import structs

from keepq.auth.conditions import ConditionContext
from keepq.auth.evaluation import tagging_context
from keepq.base.address import Address, Caller
from keepq.base.clock import Clock
from keepq.base.errors import InvalidParameterValue
from keepq.services.lambda_.async_invocations import FUNCTION_DELETED, storage_of
from keepq.services.lambda_.documents import LATEST, Upload
from keepq.services.lambda_.encryption import Environments
from keepq.services.lambda_.errors import (
    CodeStorageExceededException,
    RequestEntityTooLargeException,
    ResourceConflictException,
)
from keepq.services.lambda_.names import NAME_LENGTH_MAX, Reference, parse_reference, unreachable
from keepq.services.lambda_.registry import (
    Function,
    FunctionEntry,
    FunctionVersion,
    Registry,
    Version,
)
from keepq.services.lambda_.rules import check_function_tags, check_program
from keepq.services.lambda_.runtime.zips import check_zip
from keepq.services.sqs.drops import Drops
from keepq.store.catalog import Catalog, retried
from keepq.store.protocol import Store
from keepq.store.records import Put, Remove
from keepq.wire.constraints import ValidationException

_ZIP_BYTES_MAX = 50 * 1024 * 1024
# They share one document, which every node keeps in memory.
_PUBLISHED_VERSIONS_MAX = 1_000


def zip_key(archive: bytes) -> str:
    return hashlib.sha256(archive).hexdigest()


logger = logging.getLogger(__name__)


class FunctionAdmin:
    """These calls are rare, so each refreshes the catalog first."""

    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        registry: Registry,
        environments: Environments,
        drops: Drops,
        clock: Clock,
    ) -> None:
        self.catalog = catalog
        self._store = store
        self._registry = registry
        self._environments = environments
        self._drops = drops
        self._clock = clock

    async def find(
        self,
        caller: Caller,
        action: str,
        name: str,
        qualifier: str | None = None,
        facts: ConditionContext | None = None,
    ) -> FunctionVersion:
        await self.catalog.refresh()
        return await self._registry.locate(caller, action, name, qualifier, facts)

    async def seen_by(self, caller: Caller) -> list[FunctionEntry]:
        self._registry.authorizer.check_account(caller, "lambda:ListFunctions")
        await self.catalog.refresh()
        return list(self._registry.seen_by(caller))

    def shows_variables(self, caller: Caller, target: FunctionVersion) -> bool:
        """In any reply. As on Lambda, a key that may make the call sees them."""
        reference = Reference(target.entry.address, target.qualifier)
        return caller.kind != "function" or any(
            self._registry.permits(caller, action, reference)
            for action in ("GetFunction", "GetFunctionConfiguration")
        )

    def variables(self, target: FunctionVersion) -> dict[str, str]:
        return self._environments.variables(target.entry.address, target.version.program)

    async def read_zip(self, caller: Caller, key: str) -> bytes | None:
        """If it is the code of one of the account's functions that the caller may get."""
        await self.catalog.refresh()
        for entry in self._registry.functions:
            if (
                entry.address.account == caller.account
                and key in _zip_keys(entry.value)
                and self._registry.permits(caller, "GetFunction", Reference(entry.address))
            ):
                return await self._store.blob_read(key)
        return None

    @retried
    async def seal_stored(self) -> None:
        """Encrypt the URLs and arguments that format 1 held in clear."""
        changes = []
        for entry in self._registry.functions:
            sealed = self._environments.sealed_function(entry.address, entry.value)
            if sealed != entry.value:
                changes.append(entry.replaced(**structs.asdict(sealed)))
        if changes:
            await self.catalog.write(*changes)
            logger.info("Encrypted the stored URLs and arguments of %d functions", len(changes))
        await self._store.erase_remains()

    @retried
    async def create(
        self,
        caller: Caller,
        name: str,
        version: Version,
        archive: bytes,
        *,
        tags: dict[str, str],
        publish: bool,
    ) -> FunctionVersion:
        address, qualifier = parse_reference(caller, name)
        facts = tagging_context(tags)
        self._registry.check(caller, "CreateFunction", Reference(address), facts)
        if tags:
            self._registry.check(caller, "TagResource", Reference(address), facts)
        if address.region != caller.region or address.account != caller.account:
            raise unreachable(caller, address)
        if qualifier is not None:
            raise InvalidParameterValue("The name of a new function cannot have a qualifier.")
        if len(address.name) > NAME_LENGTH_MAX:
            rule = f"have length less than or equal to {NAME_LENGTH_MAX}"
            raise ValidationException(address.name, "functionName", rule)
        version = self._storable(address, version)
        check_function_tags(tags)
        await self.catalog.refresh()
        if self._registry.get(address) is not None:
            raise ResourceConflictException(f"Function already exist: {address.name}")
        function = Function(versions={LATEST: version}, tags=tags)
        if publish:
            function = _published(function)
        # Made before the zip is saved, so that a rival who is quicker causes a conflict.
        put = self._registry.functions.put(
            address, function, new_storage=True, blobs=_zip_keys(function)
        )
        await self._save_zip(archive)
        await self.catalog.write(put)
        return self._registry.written(address, _newest(function) if publish else None)

    @retried
    async def update(
        self,
        caller: Caller,
        name: str,
        change: Callable[[Version, Upload], Version],
        *,
        revision_id: str | None,
        archive: bytes | None = None,
        publish: bool = False,
        dry_run: bool = False,
    ) -> FunctionVersion:
        """`change` is given $LATEST and its code, and returns what is to replace it."""
        action = "UpdateFunctionConfiguration" if archive is None else "UpdateFunctionCode"
        target = await self.find(caller, action, name)
        if target.version_name != LATEST:
            raise InvalidParameterValue("A published version cannot be changed.")
        code = _uploaded_code(target, "changed")
        target.version.check_revision(revision_id)
        version = self._storable(target.entry.address, change(target.version, code))
        function = target.entry.value
        function = structs.replace(
            function, versions={**function.versions, LATEST: version}, changed_since_published=True
        )
        if publish:
            function = _published(function)
        if archive is not None:
            await self._save_zip(archive, dry_run=dry_run)
        if dry_run:
            return target
        return await self._save(target, function, _newest(function) if publish else None)

    @retried
    async def publish(
        self,
        caller: Caller,
        name: str,
        *,
        description: str | None,
        code_sha256: str | None,
        revision_id: str | None,
    ) -> FunctionVersion:
        """As on Lambda, with no change since the last version that one is the answer."""
        latest = FunctionVersion((await self.find(caller, "PublishVersion", name)).entry)
        code = _uploaded_code(latest, "published")
        latest.version.check_revision(revision_id)
        if code_sha256 not in (None, base64_digest(code)):
            raise InvalidParameterValue(
                f"CodeSHA256 ({code_sha256}) is different from current CodeSHA256 in $LATEST"
                f" ({base64_digest(code)}). Please try again with the CodeSHA256 in $LATEST."
            )
        function = latest.entry.value
        if not function.changed_since_published and _newest(function) in function.versions:
            return FunctionVersion(latest.entry, _newest(function))
        function = _published(function, description)
        return await self._save(latest, function, _newest(function))

    @retried
    async def delete(self, caller: Caller, name: str, qualifier: str | None) -> None:
        """With a qualifier, only that version."""
        target = await self.find(caller, "DeleteFunction", name, qualifier)
        _uploaded_code(target, "deleted")
        if target.qualifier == LATEST:
            raise InvalidParameterValue(
                "$LATEST version cannot be deleted without deleting the function."
            )
        if target.qualifier is None:
            await self._write([target.entry.removed()])
            return
        function = target.entry.value
        kept = {key: each for key, each in function.versions.items() if key != target.qualifier}
        await self._save(target, structs.replace(function, versions=kept), None)

    @retried
    async def reserve(self, caller: Caller, name: str, concurrency: int | None) -> None:
        action = "DeleteFunctionConcurrency" if concurrency is None else "PutFunctionConcurrency"
        entry = await self.find_whole(caller, action, name)
        await self.catalog.write(entry.replaced(reserved_concurrency=concurrency))

    async def tags(self, caller: Caller, arn: str) -> dict[str, str]:
        return (await self.find_whole(caller, "ListTags", arn)).value.tags

    @retried
    async def tag(self, caller: Caller, arn: str, tags: Mapping[str, str]) -> None:
        entry = await self.find_whole(caller, "TagResource", arn, tagging_context(tags))
        merged = {**entry.value.tags, **tags}
        check_function_tags(merged)
        await self.catalog.write(entry.replaced(tags=merged))

    @retried
    async def untag(self, caller: Caller, arn: str, keys: Sequence[str]) -> None:
        entry = await self.find_whole(caller, "UntagResource", arn, {"aws:tagkeys": keys})
        kept = {key: value for key, value in entry.value.tags.items() if key not in keys}
        await self.catalog.write(entry.replaced(tags=kept))

    async def find_whole(
        self, caller: Caller, action: str, name: str, facts: ConditionContext | None = None
    ) -> FunctionEntry:
        """For what belongs to a function and not to one of its versions."""
        target = await self.find(caller, action, name, facts=facts)
        if target.qualifier is not None:
            raise InvalidParameterValue(
                "This operation is permitted on Lambda functions only. Aliases and versions do not"
                " support this operation. Please specify either a function name or an unqualified"
                " function ARN."
            )
        return target.entry

    def _storable(self, function: Address, version: Version) -> Version:
        check_program(version.program)
        program = self._environments.sealed(function, version.program)
        return version.revised(program=program, modified_at_ms=self._clock.now_ms())

    async def _save(
        self, target: FunctionVersion, function: Function, qualifier: str | None
    ) -> FunctionVersion:
        fields = structs.asdict(function)
        await self.catalog.write(target.entry.replaced(blobs=_zip_keys(function), **fields))
        return self._registry.written(target.entry.address, qualifier)

    async def _save_zip(self, archive: bytes, *, dry_run: bool = False) -> None:
        if len(archive) > _ZIP_BYTES_MAX:
            raise RequestEntityTooLargeException(
                f"Zipped size must be smaller than {_ZIP_BYTES_MAX} bytes"
            )
        try:
            await asyncio.to_thread(check_zip, archive)
        except ValueError as error:
            raise InvalidParameterValue(str(error)) from None
        if not dry_run:
            await self._store.blob_write(await asyncio.to_thread(zip_key, archive), archive)

    async def _write(self, changes: Sequence[Put | Remove]) -> None:
        """For changes that may remove functions, whose waiting events are then discarded."""
        removed = {change.key for change in changes if isinstance(change, Remove)}
        waiting = {}
        for entry in [each for each in self._registry.functions if each.key in removed]:
            waiting[entry.key] = (await self._store.count(storage_of(entry))).total
        await self.catalog.write(*map(_keeping_events, changes))
        for function, events in waiting.items():
            self._drops.note(function, FUNCTION_DELETED, events)


def _keeping_events(change: Put | Remove) -> Put | Remove:
    if isinstance(change, Remove):
        return structs.replace(change, discard=FUNCTION_DELETED)
    return change


def base64_digest(code: Upload) -> str:
    return b64encode(bytes.fromhex(code.sha256)).decode()


def _uploaded_code(target: FunctionVersion, action: str) -> Upload:
    code = target.version.program.code
    if not isinstance(code, Upload):
        raise InvalidParameterValue(
            f"The function {target.entry.address.name} is declared in the server's keepq.toml,"
            f" so it cannot be {action} over the API. Edit that file and restart the server."
        )
    return code


def _published(function: Function, description: str | None = None) -> Function:
    if len(function.versions) > _PUBLISHED_VERSIONS_MAX:
        raise CodeStorageExceededException(
            f"A function can have {_PUBLISHED_VERSIONS_MAX} versions. Delete some old ones."
        )
    latest = function.versions[LATEST]
    number = function.last_published + 1
    version = latest.revised(description=description or latest.description, permissions=[])
    return structs.replace(
        function,
        versions={**function.versions, str(number): version},
        last_published=number,
        changed_since_published=False,
    )


def _newest(function: Function) -> str:
    return str(function.last_published)


def _zip_keys(function: Function) -> tuple[str, ...]:
    codes = (version.program.code for version in function.versions.values())
    return tuple(sorted({code.sha256 for code in codes if isinstance(code, Upload)}))
