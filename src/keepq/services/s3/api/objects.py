"""The actions on single objects, and DeleteObjects."""

from collections.abc import AsyncIterable, AsyncIterator, Sequence
from email.utils import formatdate

from msgspec import structs

from keepq.base.errors import AwsError
from keepq.http.messages import Response
from keepq.resources.tags import Tags
from keepq.services.fanout.routes import time_in_milliseconds
from keepq.services.s3 import checksums
from keepq.services.s3.api import conditions
from keepq.services.s3.api.requests import (
    DESCRIBING_HEADERS,
    Body,
    Routes,
    S3Request,
    check_version,
    checked_object_tags,
    empty_reply,
    encoded,
    header_text,
    split_path,
    tags_in,
    tags_reply,
    xml_reply,
)
from keepq.services.s3.buckets import BucketEntry, with_key
from keepq.services.s3.checksums import Digest
from keepq.services.s3.contents import CHUNK_BYTES, Staged
from keepq.services.s3.documents import Checksum, Description, StoredObject
from keepq.services.s3.errors import InvalidArgument, NoSuchKey, PreconditionFailed
from keepq.services.s3.rules import checked_key
from keepq.services.s3.service import S3
from keepq.store.catalog import retried
from keepq.store.records import Conflict
from keepq.wire.query_protocol import Tree
from keepq.wire.rest_xml import MalformedXML
from keepq.wire.s3_signatures import InvalidRequest

_DELETES_MAX = 1000
_DELETES_PER_COMMIT = 100
_ENCRYPTED = {"x-amz-server-side-encryption": "AES256"}


class ObjectHandlers:
    def __init__(self, s3: S3) -> None:
        self.catalog = s3.catalog
        self._s3 = s3

    def routes(self) -> Routes:
        return {
            "PUT object": self.put,
            "GET object": self.get,
            "HEAD object": self.get,
            "DELETE object": self.delete,
            "POST bucket?delete": self.delete_many,
            "GET object?tagging": self.get_tags,
            "PUT object?tagging": self.put_tags,
            "DELETE object?tagging": self.delete_tags,
        }

    async def put(self, request: S3Request) -> Response:
        if "partNumber" in request.parameters:
            raise InvalidArgument("A part needs an uploadId.")
        description = request.description()
        bucket = await open_for_put(self._s3, request, description.tags)
        if conditions.has_write_conditions(request):  # Before the body is sent for nothing.
            conditions.check_write(request, await self._s3.objects.slot(bucket, request.key))
        if "x-amz-copy-source" in request.headers:
            return await self._copy(request, description)
        body = Body(request)
        async with self._s3.contents.staging(body) as staged:
            stored = described(self._s3, staged, body.md5, body.digest, description)
            await self._commit(request, "ObjectCreated:Put", staged, stored)
        return stored_reply(stored)

    async def _copy(self, request: S3Request, given: Description) -> Response:
        name, key, source = await copy_source(self._s3, request)
        new_headers, new_tags = (_replaces(request, each) for each in ("metadata", "tagging"))
        algorithm = request.headers.get("x-amz-checksum-algorithm")
        if (name, key) == (request.bucket, request.key) and not (new_headers or algorithm):
            raise InvalidRequest(
                "This copy request is illegal because it is trying to copy an object to itself"
                " without changing the object's metadata."
            )
        description = Description(
            (given if new_headers else source.description).headers,
            (given if new_tags else source.description).tags,
        )
        if description.tags and not new_tags:
            await self._s3.buckets.open(request.caller, name, "GetObjectTagging", key)
            await open_for_put(self._s3, request, description.tags)
        algorithm = algorithm or (source.checksum.algorithm if source.checksum else None)
        md5 = Digest("MD5")
        digest = Digest(checksums.known_algorithm(algorithm)) if algorithm else None
        chunks = self._s3.contents.read(source.segments, range(source.size_bytes))
        async with self._s3.contents.staging(digested(chunks, md5, digest)) as staged:
            stored = described(self._s3, staged, md5, digest, description)
            await self._commit(request, "ObjectCreated:Copy", staged, stored)
        return xml_reply("CopyObjectResult", copy_result(stored))

    @retried
    async def _commit(
        self, request: S3Request, event: str, staged: Staged, stored: StoredObject
    ) -> None:
        s3 = self._s3
        bucket = await open_for_put(s3, request, {})
        slot = await s3.objects.slot(bucket, request.key)
        conditions.check_write(request, slot)
        keep = s3.contents.keep([staged])
        try:
            await s3.objects.commit(bucket, event, [(slot, stored)], request.cause, keep)
        except Conflict:
            await s3.contents.check_still_there([staged])
            raise

    async def get(self, request: S3Request) -> Response:
        _, stored = await self._s3.find_object(request.caller, request.bucket, request.key)
        headers = {
            "content-type": "binary/octet-stream",
            **stored.description.headers,
            "etag": f'"{stored.etag}"',
            "last-modified": formatdate(stored.modified_at_ms // 1000, usegmt=True),
            "accept-ranges": "bytes",
            **_ENCRYPTED,
        }
        for name in DESCRIBING_HEADERS:
            if text := request.parameters.get(f"response-{name}"):
                headers[name] = header_text(text)
        if stored.description.tags:
            headers["x-amz-tagging-count"] = str(len(stored.description.tags))
        content_type = headers.pop("content-type").encode("latin-1")
        if conditions.unmodified_by(request, stored):
            return Response(304, content_type, b"", encoded(headers))
        whole, span = range(stored.size_bytes), conditions.asked_span(request, stored)
        if span is not None:
            headers["content-range"] = f"bytes {span.start}-{span.stop - 1}/{len(whole)}"
        if "partNumber" in request.parameters and "-" in stored.etag:
            headers["x-amz-mp-parts-count"] = str(len(stored.segments))
        if span in (None, whole) and request.headers.get("x-amz-checksum-mode") == "ENABLED":
            headers |= _checksum_headers(stored.checksum)
        status, span = (200, whole) if span is None else (206, span)
        response = Response(status, content_type, b"", encoded(headers), length_bytes=len(span))
        if request.call.request.scope["method"] == "GET":
            chunks = self._s3.contents.read(stored.segments, span)
            if len(span) > CHUNK_BYTES:
                response.stream = chunks
            else:
                response.body = b"".join([chunk async for chunk in chunks])
        return response

    async def delete(self, request: S3Request) -> Response:
        errors = await self._delete(request, [(request.key, request.headers.get("if-match"))])
        if errors:
            raise errors[request.key]
        return empty_reply(204)

    async def delete_many(self, request: S3Request) -> Response:
        given = await request.xml("Delete")
        named = given.children("Object")
        if not 0 < len(named) <= _DELETES_MAX:
            raise MalformedXML(f"Delete needs from 1 to {_DELETES_MAX} objects.")
        for each in named:
            check_version(each.text("VersionId"))
        keys = {checked_key(each.required("Key")): each.text("ETag") for each in named}
        wanted = list(keys.items())
        errors: dict[str, AwsError] = {}
        for start in range(0, len(wanted), _DELETES_PER_COMMIT):
            errors |= await self._delete(request, wanted[start : start + _DELETES_PER_COMMIT])
        is_quiet = given.text("Quiet") == "true"
        content: Tree = {
            "Deleted": [{"Key": key} for key in keys if not (is_quiet or key in errors)],
            "Error": [
                {"Key": key, "Code": error.query_code, "Message": error.message}
                for key, error in errors.items()
            ],
        }
        return xml_reply("DeleteResult", content)

    @retried
    async def _delete(
        self, request: S3Request, keys: Sequence[tuple[str, str | None]]
    ) -> dict[str, AwsError]:
        """Each key comes with the ETag that it must have, if any. Gives why some were kept."""
        buckets, objects, caller = self._s3.buckets, self._s3.objects, request.caller
        await self.catalog.refresh()
        bucket = buckets.named(request.bucket) or await buckets.open(
            caller, request.bucket, "DeleteObject", keys[0][0]
        )
        errors, slots = {}, []
        for key, etag in keys:
            try:
                buckets.check(caller, with_key(bucket.address, key), "DeleteObject")
                slot = await objects.slot(bucket, key)
                conditions.check_etag(slot, etag)
            except AwsError as error:
                if error.status >= 500:
                    raise
                errors[key] = error
            else:
                slots += [(slot, None)] if slot.stored else []
        if slots:
            await objects.commit(bucket, "ObjectRemoved:Delete", slots, request.cause)
        return errors

    async def get_tags(self, request: S3Request) -> Response:
        caller, action = request.caller, "GetObjectTagging"
        _, stored = await self._s3.find_object(caller, request.bucket, request.key, action)
        return tags_reply(stored.description.tags)

    async def put_tags(self, request: S3Request) -> Response:
        tags = checked_object_tags(tags_in(await request.xml("Tagging"), "TagSet"))
        await self._set_tags(request, "Put", tags)
        return empty_reply()

    async def delete_tags(self, request: S3Request) -> Response:
        await self._set_tags(request, "Delete", {})
        return empty_reply(204)

    @retried
    async def _set_tags(self, request: S3Request, verb: str, tags: Tags) -> None:
        s3, key = self._s3, request.key
        bucket = await s3.buckets.open(request.caller, request.bucket, f"{verb}ObjectTagging", key)
        slot = await s3.objects.slot(bucket, key)
        if slot.stored is None:
            raise NoSuchKey(key)
        description = Description(slot.stored.description.headers, tags)
        tagged = structs.replace(slot.stored, description=description)
        await s3.objects.commit(bucket, f"ObjectTagging:{verb}", [(slot, tagged)], request.cause)


async def open_for_put(s3: S3, request: S3Request, tags: Tags) -> BucketEntry:
    caller, key = request.caller, request.key
    bucket = await s3.buckets.open(caller, request.bucket, "PutObject", key, request.context)
    if tags:
        s3.buckets.check(caller, with_key(bucket.address, key), "PutObjectTagging")
    return bucket


async def copy_source(s3: S3, request: S3Request) -> tuple[str, str, StoredObject]:
    path, _, version = request.headers["x-amz-copy-source"].partition("?versionId=")
    check_version(version or None)
    name, key = split_path(path.encode("latin-1").replace(b"%2F", b"/").replace(b"%2f", b"/"))
    if not (name and key):
        raise InvalidArgument("The copy source must name a bucket and a key: BUCKET/KEY.")
    _, source = await s3.find_object(request.caller, name, key)
    if header := conditions.unmodified_by(request, source, "x-amz-copy-source-"):
        raise PreconditionFailed(header)
    return name, key, source


async def digested(chunks: AsyncIterable[bytes], *digests: Digest | None) -> AsyncIterator[bytes]:
    async for chunk in chunks:
        for digest in filter(None, digests):
            digest.update(chunk)
        yield chunk


def described(
    s3: S3, staged: Staged, md5: Digest, digest: Digest | None, description: Description
) -> StoredObject:
    return StoredObject(
        segments=(staged.segment,),
        etag=md5.digest().hex(),
        modified_at_ms=s3.core.clock.now_ms(),
        checksum=digest.checksum() if digest else None,
        description=description,
    )


def stored_reply(stored: StoredObject) -> Response:
    headers = {"etag": f'"{stored.etag}"', **_ENCRYPTED, **_checksum_headers(stored.checksum)}
    return empty_reply(200, headers)


def copy_result(stored: StoredObject) -> Tree:
    checksum = stored.checksum
    return {
        "ETag": f'"{stored.etag}"',
        "LastModified": time_in_milliseconds(stored.modified_at_ms // 1000 * 1000),
        **({f"Checksum{checksum.algorithm}": checksum.value} if checksum else {}),
    }


def _checksum_headers(checksum: Checksum | None) -> dict[str, str]:
    if checksum is None:
        return {}
    return {
        checksums.HEADER_PREFIX + checksum.algorithm.lower(): checksum.value,
        "x-amz-checksum-type": "COMPOSITE" if "-" in checksum.value else "FULL_OBJECT",
    }


def _replaces(request: S3Request, what: str) -> bool:
    directive = request.headers.get(f"x-amz-{what}-directive", "COPY")
    if directive not in ("COPY", "REPLACE"):
        raise InvalidArgument(f"The {what} directive must be COPY or REPLACE.")
    return directive == "REPLACE"
