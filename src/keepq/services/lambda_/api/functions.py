"""Functions, their versions and their reserved concurrency."""

import asyncio
from functools import partial

from msgspec import structs

from keepq.base.errors import ResourceNotFoundException
from keepq.http.guards import check_code_upload
from keepq.http.messages import Response
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.services.lambda_ import shapes
from keepq.services.lambda_.admin import FunctionAdmin, zip_key
from keepq.services.lambda_.api.configurations import (
    configured,
    describe,
    unsupported,
    with_architectures,
    zip_of,
)
from keepq.services.lambda_.api.paging import page
from keepq.services.lambda_.documents import Program, Upload
from keepq.services.lambda_.registry import FunctionVersion, Version
from keepq.wire.constraints import ValidationException

FUNCTIONS = "/2015-03-31/functions"
FUNCTION = FUNCTIONS + "/{FunctionName}"

_CODE = "/2015-03-31/code"
_CODE_LINK_S = 600
_PAGE_SIZE_MAX = 50
_WITHHELD = shapes.WithheldEnvironment(
    shapes.EnvironmentFailure(
        "AccessDeniedException",
        "A function sees another's variables only if that one's policy allows it"
        " lambda:GetFunctionConfiguration.",
    )
)


class FunctionHandlers:
    def __init__(self, admin: FunctionAdmin) -> None:
        self._admin = admin

    def routes(self) -> list[Route]:
        concurrency = "/2017-10-31/functions/{FunctionName}/concurrency"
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
            Route("PUT", concurrency, self.put_concurrency),
            Route("DELETE", concurrency, self.delete_concurrency, 204),
            Route("GET", "/2019-09-30/functions/{FunctionName}/concurrency", self.get_concurrency),
            Route("GET", "/2020-06-30/functions/{FunctionName}/code-signing-config", self.signing),
        ]

    async def create(self, call: Call, request: shapes.CreateFunction) -> shapes.Configuration:
        check_code_upload(call.settings, call.caller)
        if request.role is None:
            raise ValidationException(None, "role", "not be null")
        if request.package_type == "Image":
            raise unsupported("container images")
        archive = zip_of(request.code)
        code = Upload("", "", await asyncio.to_thread(zip_key, archive), len(archive))
        version = configured(request, Version(program=Program(code=code), role=request.role), code)
        target = await self._admin.create(
            call.caller,
            request.function_name,
            with_architectures(version, request.architectures),
            archive,
            tags=request.tags,
            publish=request.publish,
        )
        # With Publish, Lambda gives the new version's number but the function's own ARN.
        return structs.replace(
            self._describe(call, target), function_arn=FunctionVersion(target.entry).arn
        )

    async def update_configuration(
        self, call: Call, request: shapes.UpdateFunctionConfiguration
    ) -> shapes.Configuration:
        check_code_upload(call.settings, call.caller)
        change = partial(configured, request)
        return self._describe(
            call,
            await self._admin.update(
                call.caller, request.function_name, change, revision_id=request.revision_id
            ),
        )

    async def update_code(
        self, call: Call, request: shapes.UpdateFunctionCode
    ) -> shapes.Configuration:
        check_code_upload(call.settings, call.caller)
        archive = zip_of(request)
        key = await asyncio.to_thread(zip_key, archive)

        def change(version: Version, code: Upload) -> Version:
            code = structs.replace(code, sha256=key, size_bytes=len(archive))
            version = structs.replace(version, program=structs.replace(version.program, code=code))
            return with_architectures(version, request.architectures)

        target = await self._admin.update(
            call.caller,
            request.function_name,
            change,
            revision_id=request.revision_id,
            archive=archive,
            publish=request.publish,
            dry_run=request.dry_run,
        )
        return self._describe(call, target)

    async def publish(self, call: Call, request: shapes.PublishVersion) -> shapes.Configuration:
        target = await self._admin.publish(
            call.caller,
            request.function_name,
            description=request.description,
            code_sha256=request.code_sha256,
            revision_id=request.revision_id,
        )
        return self._describe(call, target)

    async def delete(self, call: Call, request: shapes.Named) -> None:
        await self._admin.delete(call.caller, request.function_name, request.qualifier)

    async def get(self, call: Call, request: shapes.Named) -> shapes.FunctionReply:
        target = await self._find(call, "GetFunction", request)
        function, code = target.entry.value, target.version.program.code
        if isinstance(code, Upload):
            url = call.link(f"{_CODE}/{code.sha256}", expires_s=_CODE_LINK_S)
            location = shapes.CodeLocation("S3", url)
        else:
            location = shapes.CodeLocation("keepq.toml")
        reply = shapes.FunctionReply(self._describe(call, target), location, function.tags)
        if function.reserved_concurrency is not None:
            reply.concurrency = shapes.Concurrency(function.reserved_concurrency)
        return reply

    async def get_configuration(self, call: Call, request: shapes.Named) -> shapes.Configuration:
        return self._describe(call, await self._find(call, "GetFunctionConfiguration", request))

    async def download(self, call: Call, request: shapes.DownloadCode) -> Response:
        archive = await self._admin.read_zip(call.caller, request.key)
        if archive is None:
            raise ResourceNotFoundException("No function has this code any more.")
        return Response(200, b"application/zip", archive)

    async def signing(self, call: Call, request: shapes.Named) -> None:
        """No function has a code signing config, but Terraform asks on every read."""
        await self._find(call, "GetFunctionCodeSigningConfig", request)

    async def list_functions(
        self, call: Call, request: shapes.ListFunctions
    ) -> shapes.FunctionList:
        entries = await self._admin.seen_by(call.caller)
        if request.function_version:
            targets = [
                FunctionVersion(entry, name) for entry in entries for name in entry.value.versions
            ]
        else:
            targets = [FunctionVersion(entry) for entry in entries]
        return shapes.FunctionList(*self._described_page(call, targets, request))

    async def list_versions(
        self, call: Call, request: shapes.ListVersionsByFunction
    ) -> shapes.VersionList:
        entry, _ = await self._admin.find(
            call.caller, "ListVersionsByFunction", request.function_name
        )
        targets = [FunctionVersion(entry, name) for name in entry.value.versions]
        return shapes.VersionList(*self._described_page(call, targets, request))

    async def put_concurrency(
        self, call: Call, request: shapes.PutFunctionConcurrency
    ) -> shapes.Concurrency:
        reserved = request.reserved_concurrent_executions
        await self._admin.reserve(call.caller, request.function_name, reserved)
        return shapes.Concurrency(reserved)

    async def delete_concurrency(self, call: Call, request: shapes.Named) -> None:
        await self._admin.reserve(call.caller, request.function_name, None)

    async def get_concurrency(self, call: Call, request: shapes.Named) -> shapes.Concurrency:
        entry = await self._admin.find_whole(
            call.caller, "GetFunctionConcurrency", request.function_name
        )
        return shapes.Concurrency(entry.value.reserved_concurrency)

    async def _find(self, call: Call, action: str, request: shapes.Named) -> FunctionVersion:
        return await self._admin.find(call.caller, action, request.function_name, request.qualifier)

    def _describe(self, call: Call, target: FunctionVersion) -> shapes.Configuration:
        if self._admin.shows_variables(call.caller, target):
            return describe(target, self._admin.variables(target))
        return structs.replace(describe(target, {}), environment=_WITHHELD)

    def _described_page(
        self,
        call: Call,
        targets: list[FunctionVersion],
        request: shapes.ListFunctions | shapes.ListVersionsByFunction,
    ) -> tuple[list[shapes.Configuration], str | None]:
        found, next_marker = page(
            targets, _order, request.marker, request.max_items, most=_PAGE_SIZE_MAX
        )
        return [self._describe(call, target) for target in found], next_marker


def _order(target: FunctionVersion) -> str:
    """$LATEST comes first, and the rest by number."""
    number = int(target.version_name) if target.version_name.isdigit() else 0
    return f"{target.entry.address.name} {number:012}"
