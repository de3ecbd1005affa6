"""Functions, their versions and their reserved concurrency."""

from collections.abc import Callable

from msgspec import structs

from keepq.auth.roles import LAMBDA
from keepq.base.address import Address, Caller
from keepq.base.errors import (
    InvalidParameterValue,
    ResourceNotFoundException,
)
from keepq.http.guards import check_code_upload
from keepq.http.messages import Response
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.services.lambda_ import shapes
from keepq.services.lambda_.api.configurations import (
    base64_digest,
    configured,
    describe,
    unsupported,
    with_architectures,
)
from keepq.services.lambda_.api.uploads import checked_size, zip_of
from keepq.services.lambda_.documents import (
    LATEST,
    Function,
    FunctionEntry,
    FunctionVersion,
    Program,
    Upload,
    Version,
)
from keepq.services.lambda_.errors import (
    FunctionNotFound,
    ResourceConflictException,
    invalid_marker,
)
from keepq.services.lambda_.event_settings import check_dead_letter_arn
from keepq.services.lambda_.layers import check_total_size, parse_version_arn, resolve_layers
from keepq.services.lambda_.names import (
    NAME_LENGTH_MAX,
    Reference,
    function_arn,
    parse_reference,
    unreachable,
)
from keepq.services.lambda_.rules import TAG_RULES, check_program
from keepq.services.lambda_.service import Functions
from keepq.services.lambda_.versions import with_new_version, without, zip_keys
from keepq.store.catalog import retried
from keepq.wire.constraints import ValidationException
from keepq.wire.paging import page

FUNCTIONS = "/2015-03-31/functions"
FUNCTION = FUNCTIONS + "/{FunctionName}"

_CODE = "/2015-03-31/code"
CODE_LINK_S = 600
_PAGE_SIZE_MAX = 50
_WITHHELD = shapes.WithheldEnvironment(
    shapes.EnvironmentFailure(
        "AccessDeniedException",
        "A function sees another's variables only if that one's policy allows it"
        " lambda:GetFunctionConfiguration.",
    )
)


class FunctionHandlers:
    def __init__(self, functions: Functions) -> None:
        core = functions.core
        self.catalog = core.catalog
        self._functions = functions
        self._store = core.store
        self._clock = core.clock
        self._roles = core.roles
        self._authorizer = core.authorizer
        self._registry = functions.registry
        self._cipher = functions.cipher
        self._destinations = functions.destinations
        self._async_invocations = functions.async_invocations

    def routes(self) -> list[Route]:
        return [
            Route("POST", FUNCTIONS, self.create, 201, body="zip"),
            Route("GET", FUNCTIONS, self.list_functions),
            Route("GET", FUNCTION, self.get),
            Route("DELETE", FUNCTION, self.delete, 204),
            Route("GET", FUNCTION + "/configuration", self.get_configuration),
            Route("PUT", FUNCTION + "/configuration", self.update_configuration),
            Route("PUT", FUNCTION + "/code", self.update_code, body="zip"),
            Route("POST", FUNCTION + "/versions", self.publish, 201),
            Route("GET", FUNCTION + "/versions", self.list_versions),
            Route("GET", _CODE + "/{Key}", self.download),
            Route("GET", "/2020-06-30/functions/{FunctionName}/code-signing-config", self.signing),
        ]

    @retried
    async def create(self, call: Call, request: shapes.CreateFunction) -> shapes.Configuration:
        caller = call.caller
        check_code_upload(call.settings, caller)
        if request.role is None:
            raise ValidationException(None, "role", "not be null")
        if request.package_type == "Image":
            raise unsupported("container images")
        archive, sha256 = await zip_of(self._functions, caller, request.code)
        unzipped_bytes = await checked_size(request.function_name, archive)
        code = Upload("", "", sha256, len(archive), unzipped_bytes)
        version = configured(request, Version(program=Program(code=code), role=request.role), code)
        address, qualifier = parse_reference(caller, request.function_name)
        self._registry.check_create(caller, address, "CreateFunction", request.tags)
        if address.region != caller.region or address.account != caller.account:
            raise unreachable(caller, address)
        if qualifier is not None:
            raise InvalidParameterValue("The name of a new function cannot have a qualifier.")
        if len(address.name) > NAME_LENGTH_MAX:
            rule = f"have length less than or equal to {NAME_LENGTH_MAX}"
            raise ValidationException(address.name, "functionName", rule)
        version = self._storable(address, with_architectures(version, request.architectures))
        TAG_RULES.check(request.tags)
        await self._check_dead_letters(call, address, version.role, request)
        await self.catalog.refresh()
        if self._registry.get(address) is not None:
            raise ResourceConflictException(f"Function already exist: {address.name}")
        self._check_role(caller, address, version.role)
        version = self._with_layers(caller, version, request.layers)
        function = Function(versions={LATEST: version}, tags=request.tags)
        if request.publish:
            function = with_new_version(function)
        # Made before the zip is saved, so that a rival who is quicker causes a conflict.
        blobs = zip_keys(function)
        put = self._registry.collection.put(address, function, new_storage=True, blobs=blobs)
        await self._store.blob_write(sha256, archive)
        await self.catalog.write(put)
        created = self._describe_written(call, address, function, published=request.publish)
        # With Publish, Lambda gives the new version's number but the function's own ARN.
        return structs.replace(created, function_arn=function_arn(address))

    @retried
    async def update_configuration(
        self, call: Call, request: shapes.UpdateFunctionConfiguration
    ) -> shapes.Configuration:
        check_code_upload(call.settings, call.caller)

        def change(version: Version, code: Upload) -> Version:
            version = configured(request, version, code)
            return self._with_layers(call.caller, version, request.layers)

        entry, function = await self._updated(call, request, change)
        await self._check_dead_letters(call, entry.address, function.versions[LATEST].role, request)
        await self._save(entry, function)
        return self._describe_written(call, entry.address, function, published=False)

    @retried
    async def update_code(
        self, call: Call, request: shapes.UpdateFunctionCode
    ) -> shapes.Configuration:
        check_code_upload(call.settings, call.caller)
        archive, sha256 = await zip_of(self._functions, call.caller, request)
        unzipped_bytes = await checked_size(request.function_name, archive)

        def change(version: Version, code: Upload) -> Version:
            check_total_size(unzipped_bytes, version.program.layers)
            code = Upload(code.runtime, code.handler, sha256, len(archive), unzipped_bytes)
            version = structs.replace(version, program=structs.replace(version.program, code=code))
            return with_architectures(version, request.architectures)

        entry, function = await self._updated(call, request, change)
        if request.publish:
            function = with_new_version(function)
        if request.dry_run:
            return self._describe(call, FunctionVersion(entry))
        await self._store.blob_write(sha256, archive)
        await self._save(entry, function)
        return self._describe_written(call, entry.address, function, published=request.publish)

    @retried
    async def publish(self, call: Call, request: shapes.PublishVersion) -> shapes.Configuration:
        """As on Lambda, with no change since the last version that one is the answer."""
        entry, _ = await self._find(call, "PublishVersion", request.function_name)
        latest = FunctionVersion(entry)
        digest = base64_digest(_uploaded_code(latest, "published"))
        latest.version.check_revision(request.revision_id)
        if request.code_sha256 not in (None, digest):
            raise InvalidParameterValue(
                f"CodeSHA256 ({request.code_sha256}) is different from current CodeSHA256 in"
                f" $LATEST ({digest}). Please try again with the CodeSHA256 in $LATEST."
            )
        function = entry.value
        if (
            function.changed_since_published
            or str(function.last_published) not in function.versions
        ):
            function = with_new_version(function, request.description)
            await self._save(entry, function)
        return self._describe_written(call, entry.address, function, published=True)

    @retried
    async def delete(self, call: Call, request: shapes.Named) -> None:
        """With a qualifier, only that version."""
        found = await self._find(call, "DeleteFunction", request.function_name, request.qualifier)
        _uploaded_code(found, "deleted")
        entry, qualifier = found
        if qualifier == LATEST:
            raise InvalidParameterValue(
                "$LATEST version cannot be deleted without deleting the function."
            )
        if qualifier is None:
            await self._async_invocations.delete_function(entry)
        elif found.alias:
            raise InvalidParameterValue("Deletion of aliases is not currently supported.")
        else:
            await self._save(entry, without(entry.value, qualifier))

    async def get(self, call: Call, request: shapes.Named) -> shapes.FunctionReply:
        found = await self._find(call, "GetFunction", request.function_name, request.qualifier)
        function, code = found.entry.value, found.version.program.code
        if isinstance(code, Upload):
            url = call.link(f"{_CODE}/{code.sha256}", expires_s=CODE_LINK_S)
            location = shapes.CodeLocation("S3", url)
        else:
            location = shapes.CodeLocation("keepq.toml")
        reply = shapes.FunctionReply(self._describe(call, found), location, function.tags)
        if function.reserved_concurrency is not None:
            reply.concurrency = shapes.Concurrency(function.reserved_concurrency)
        return reply

    async def get_configuration(self, call: Call, request: shapes.Named) -> shapes.Configuration:
        name, qualifier = request.function_name, request.qualifier
        found = await self._find(call, "GetFunctionConfiguration", name, qualifier)
        return self._describe(call, found)

    async def download(self, call: Call, request: shapes.DownloadCode) -> Response:
        """If it is the code of one of the account's functions that the caller may get."""
        await self.catalog.refresh()
        may_get = any(
            entry.address.account == call.caller.account
            and request.key in zip_keys(entry.value)
            and self._registry.permits(call.caller, entry.address, "GetFunction")
            for entry in self._registry
        )
        archive = await self._store.blob_read(request.key) if may_get else None
        if archive is None:
            raise ResourceNotFoundException("No function has this code any more.")
        return Response(200, b"application/zip", archive)

    async def signing(self, call: Call, request: shapes.Named) -> None:
        """No function has a code signing config, but Terraform asks on every read."""
        name, qualifier = request.function_name, request.qualifier
        await self._find(call, "GetFunctionCodeSigningConfig", name, qualifier)

    async def list_functions(
        self, call: Call, request: shapes.ListFunctions
    ) -> shapes.FunctionList:
        versions = [
            FunctionVersion(entry, name)
            for entry in await self._registry.find_all(call.caller, "ListFunctions")
            for name in (entry.value.versions if request.function_version else [None])
        ]
        return shapes.FunctionList(*self._described_page(call, versions, request))

    async def list_versions(
        self, call: Call, request: shapes.ListVersionsByFunction
    ) -> shapes.VersionList:
        entry, _ = await self._find(call, "ListVersionsByFunction", request.function_name)
        versions = [FunctionVersion(entry, name) for name in entry.value.versions]
        return shapes.VersionList(*self._described_page(call, versions, request))

    def _with_layers(self, caller: Caller, version: Version, arns: list[str] | None) -> Version:
        if arns is None:
            return version
        program, stored = version.program, self._functions.layers
        for address in map(parse_version_arn, arns):
            if address.account == caller.account:
                stored.check(caller, address, "GetLayerVersion")
        layers = resolve_layers(
            caller.account,
            arns,
            lambda address: entry.value if (entry := stored.get(address)) else None,
            {each.arn: each for each in program.layers},
        )
        if isinstance(program.code, Upload):
            check_total_size(program.code.unzipped_bytes, layers)
        return structs.replace(version, program=structs.replace(program, layers=layers))

    async def _find(
        self, call: Call, action: str, name: str, qualifier: str | None = None
    ) -> FunctionVersion:
        reference = parse_reference(call.caller, name, qualifier)
        return await self._registry.find_version(call.caller, reference, action)

    async def _updated(
        self,
        call: Call,
        request: shapes.UpdateFunctionCode | shapes.UpdateFunctionConfiguration,
        change: Callable[[Version, Upload], Version],
    ) -> tuple[FunctionEntry, Function]:
        """The function as it is and as it is to be. `change` is given $LATEST and its code."""
        found = await self._find(call, type(request).__name__, request.function_name)
        if found.qualifier not in (None, LATEST):
            raise InvalidParameterValue("A published version cannot be changed.")
        code = _uploaded_code(found, "changed")
        found.version.check_revision(request.revision_id)
        entry = found.entry
        latest = self._storable(entry.address, change(found.version, code))
        # New code or variables would run with the role, so they too need the right to pass it.
        self._check_role(call.caller, entry.address, latest.role)
        versions = {**entry.value.versions, LATEST: latest}
        return entry, structs.replace(entry.value, versions=versions, changed_since_published=True)

    async def _check_dead_letters(
        self, call: Call, address: Address, role_arn: str, request: shapes.Settings
    ) -> None:
        if request.dead_letter_config and (arn := request.dead_letter_config.target_arn):
            check_dead_letter_arn(arn)
            await self._destinations().check(call.caller, address, role_arn, arn, must_exist=False)

    def _check_role(self, caller: Caller, function: Address, role_arn: str) -> None:
        self._authorizer.check_pass_role(caller, role_arn, LAMBDA)
        session = self._roles.function_caller(function, role_arn, caller.region).role
        if session and self._authorizer.cannot_act_as(session):
            raise InvalidParameterValue(
                "The role defined for the function cannot be assumed by Lambda."
            )

    def _storable(self, address: Address, version: Version) -> Version:
        check_program(version.program)
        program = self._cipher.encrypted(address, version.program)
        return version.revised(program=program, modified_at_ms=self._clock.now_ms())

    async def _save(self, entry: FunctionEntry, function: Function) -> None:
        await self._registry.save(entry, blobs=zip_keys(function), **structs.asdict(function))

    def _describe_written(
        self, call: Call, address: Address, function: Function, *, published: bool
    ) -> shapes.Configuration:
        reference = Reference(address, str(function.last_published) if published else None)
        written = self._registry.get_version(reference)
        if written is None:  # Another caller was quick to delete it.
            raise FunctionNotFound(reference.arn)
        return self._describe(call, written)

    def _describe(self, call: Call, function: FunctionVersion) -> shapes.Configuration:
        """As on Lambda, a key that may make the call sees the variables in its reply."""
        address = function.entry.address
        qualified = Reference(address, function.qualifier).qualified
        if call.caller.kind != "function" or any(
            self._registry.permits(call.caller, qualified, action)
            for action in ("GetFunction", "GetFunctionConfiguration")
        ):
            return describe(function, self._cipher.variables(address, function.version.program))
        return structs.replace(describe(function, {}), environment=_WITHHELD)

    def _described_page(
        self,
        call: Call,
        versions: list[FunctionVersion],
        request: shapes.ListFunctions | shapes.ListVersionsByFunction,
    ) -> tuple[list[shapes.Configuration], str | None]:
        size = min(request.max_items or _PAGE_SIZE_MAX, _PAGE_SIZE_MAX)
        shown, next_marker = page(versions, _order, request.marker, size, invalid_marker())
        return [self._describe(call, each) for each in shown], next_marker


def _order(function: FunctionVersion) -> str:
    """$LATEST comes first, and the rest by number."""
    number = int(function.version_name) if function.version_name.isdigit() else 0
    return f"{function.entry.address.name} {number:012}"


def _uploaded_code(function: FunctionVersion, action: str) -> Upload:
    code = function.version.program.code
    if not isinstance(code, Upload):
        raise InvalidParameterValue(
            f"The function {function.entry.address.name} is declared in the server's keepq.toml,"
            f" so it cannot be {action} over the API. Edit that file and run `keepq reload`."
        )
    return code
