"""Multipart uploads. One that is not completed within a day expires with its parts."""

import re
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from keepq.base.ids import new_id
from keepq.http.messages import Response
from keepq.services.fanout.routes import time_in_milliseconds
from keepq.services.s3 import checksums
from keepq.services.s3.api import conditions
from keepq.services.s3.api.listings import PAGE_SIZE_MAX, shown
from keepq.services.s3.api.objects import (
    copy_result,
    copy_source,
    described,
    digested,
    open_for_put,
    stored_reply,
)
from keepq.services.s3.api.requests import Body, Routes, S3Request, empty_reply, xml_reply
from keepq.services.s3.buckets import BucketEntry
from keepq.services.s3.checksums import Digest
from keepq.services.s3.contents import Staged, check_size
from keepq.services.s3.documents import Description, StoredObject, Upload
from keepq.services.s3.errors import (
    EntityTooSmall,
    InvalidArgument,
    InvalidPart,
    InvalidPartOrder,
    NoSuchUpload,
)
from keepq.services.s3.objects import decode_object
from keepq.services.s3.service import S3
from keepq.store.catalog import retried
from keepq.store.items import Change, ExpirePartition, KeyRange, RemoveItem
from keepq.store.records import Conflict
from keepq.wire.query_protocol import Tree
from keepq.wire.rest_xml import Element, MalformedXML
from keepq.wire.s3_signatures import InvalidRequest

_LIFE_MS = 24 * 3600 * 1000
_PARTS_OUTLIVE_MS = 60_000
_PART_NUMBER_MAX = 10_000
_PART_BYTES_MIN = 5 * 1024 * 1024

_decode_upload = msgspec.json.Decoder(Upload).decode


class _Open(NamedTuple):
    """An upload under way. Each new part gives it a new version."""

    bucket: BucketEntry
    id: str
    version: int
    upload: Upload

    @property
    def parts(self) -> str:
        return f"s3/parts/{self.id}"

    def removal(self) -> list[Change]:
        remove = RemoveItem(_uploads_of(self.bucket), self.id.encode(), self.version)
        return [remove, ExpirePartition(self.parts)]


class UploadHandlers:
    def __init__(self, s3: S3) -> None:
        self.catalog = s3.catalog
        self._s3 = s3
        self._core = s3.core

    def routes(self) -> Routes:
        return {
            "POST object?uploads": self.create,
            "PUT object?uploadId": self.put_part,
            "POST object?uploadId": self.complete,
            "DELETE object?uploadId": self.abort,
            "GET object?uploadId": self.list_parts,
            "GET bucket?uploads": self.list_uploads,
        }

    async def create(self, request: S3Request) -> Response:
        description, headers = request.description(), {}
        bucket = await open_for_put(self._s3, request, description.tags)
        algorithm, kind = request.headers.get("x-amz-checksum-algorithm"), None
        if algorithm is not None:
            algorithm = checksums.known_algorithm(algorithm)
            kinds = ["COMPOSITE"] * (algorithm != "CRC64NVME")
            kinds += ["FULL_OBJECT"] * (algorithm in checksums.CRCS)
            kind = request.headers.get("x-amz-checksum-type", kinds[0])
            if kind not in kinds:
                raise InvalidRequest(f"The type of a {algorithm} must be {' or '.join(kinds)}.")
            headers = {"x-amz-checksum-algorithm": algorithm, "x-amz-checksum-type": kind}
        upload = Upload(
            key=request.key,
            begun_at_ms=self._core.clock.now_ms(),
            description=description,
            checksum_algorithm=algorithm,
            checksum_type=kind,
        )
        upload_id, data = new_id(), msgspec.json.encode(upload)
        put = self._core.items.put(_uploads_of(bucket), upload_id.encode(), data, keep_ms=_LIFE_MS)
        await self._core.store.write([put], bulk=True)
        content: Tree = {"Bucket": request.bucket, "Key": request.key, "UploadId": upload_id}
        reply = xml_reply("InitiateMultipartUploadResult", content)
        reply.extra_headers = empty_reply(200, headers).extra_headers
        return reply

    async def put_part(self, request: S3Request) -> Response:
        number, contents = request.number("partNumber", 0), self._s3.contents
        if not 1 <= number <= _PART_NUMBER_MAX:
            raise InvalidArgument(f"Part number must be from 1 to {_PART_NUMBER_MAX}.")
        algorithm = (await self._find(request, "PutObject")).upload.checksum_algorithm
        if "x-amz-copy-source" not in request.headers:
            body = Body(request, algorithm)
            async with contents.staging(body) as staged:
                part = described(self._s3, staged, body.md5, body.digest, Description())
                await self._add_part(request, number, staged, part)
            return stored_reply(part)
        _, _, source = await copy_source(self._s3, request)
        md5, digest = Digest("MD5"), Digest(algorithm) if algorithm else None
        chunks = contents.read(source.segments, _copied_span(request, source))
        async with contents.staging(digested(chunks, md5, digest)) as staged:
            part = described(self._s3, staged, md5, digest, Description())
            await self._add_part(request, number, staged, part)
        return xml_reply("CopyPartResult", copy_result(part))

    @retried
    async def _add_part(
        self, request: S3Request, number: int, staged: Staged, part: StoredObject
    ) -> None:
        items, contents, key = self._core.items, self._s3.contents, _part_key(number)
        found = await self._find(request, "PutObject")
        life_ms = max(found.upload.begun_at_ms + _LIFE_MS - self._core.clock.now_ms(), 1)
        changes: list[Change] = [
            items.put(
                _uploads_of(found.bucket),
                found.id.encode(),
                msgspec.json.encode(found.upload),
                expected_version=found.version,
                keep_ms=life_ms,
            ),
            items.put(found.parts, key, msgspec.json.encode(part)),
            ExpirePartition(found.parts, life_ms + _PARTS_OUTLIVE_MS),
            *contents.keep([staged], for_ms=life_ms + _PARTS_OUTLIVE_MS),
        ]
        if replaced := await items.get(found.parts, key):
            changes += contents.drop(decode_object(replaced.data).segments, may_be_read=False)
        try:
            await self._core.store.write(changes, bulk=True)
        except Conflict:
            await contents.check_still_there([staged])
            raise

    async def complete(self, request: S3Request) -> Response:
        listed = (await request.xml("CompleteMultipartUpload")).children("Part")
        stored = await self._complete(request, listed)
        content: Tree = {
            "Location": f"{request.call.base_url}/{request.bucket}/{quote(request.key)}",
            "Bucket": request.bucket,
            "Key": request.key,
            **copy_result(stored),
            "LastModified": None,
        }
        return xml_reply("CompleteMultipartUploadResult", content)

    @retried
    async def _complete(self, request: S3Request, listed: list[Element]) -> StoredObject:
        s3 = self._s3
        try:
            found = await self._find(request, "PutObject")
        except NoSuchUpload:
            return await self._completed_before(request, listed)
        unused = await self._parts(found)
        parts = _chosen(listed, unused)
        stored = self._joined(request, found.upload, parts)
        slot = await s3.objects.slot(found.bucket, request.key)
        conditions.check_write(request, slot)
        staged = [Staged(segment) for segment in stored.segments]
        changes = [*found.removal(), *s3.contents.keep(staged), *self._drop(unused)]
        event = "ObjectCreated:CompleteMultipartUpload"
        try:
            await s3.objects.commit(found.bucket, event, [(slot, stored)], request.cause, changes)
        except Conflict:
            await s3.contents.check_still_there(staged)
            raise
        return stored

    async def _completed_before(self, request: S3Request, listed: list[Element]) -> StoredObject:
        """A client that got no reply tries again, and must not be told that its upload is lost."""
        bucket = await self._s3.buckets.open(
            request.caller, request.bucket, "PutObject", request.key
        )
        stored = (await self._s3.objects.slot(bucket, request.key)).stored
        if stored is None or stored.upload_id != request.parameters["uploadId"]:
            raise NoSuchUpload
        return stored

    def _joined(
        self, request: S3Request, upload: Upload, parts: list[StoredObject]
    ) -> StoredObject:
        size_bytes = sum(part.size_bytes for part in parts)
        check_size(size_bytes)
        if request.headers.get("x-amz-mp-object-size", str(size_bytes)) != str(size_bytes):
            raise InvalidRequest(f"The parts have {size_bytes} bytes, not x-amz-mp-object-size.")
        checksum = None
        if upload.checksum_algorithm and upload.checksum_type:
            algorithm = upload.checksum_algorithm
            checksum = checksums.joined_checksum(parts, algorithm, upload.checksum_type)
            stated = checksums.stated_checksum(request.call.request.headers)
            if stated and stated.value not in (checksum.value, checksum.value.partition("-")[0]):
                raise checksums.mismatch(stated.algorithm)
        return StoredObject(
            segments=tuple(segment for part in parts for segment in part.segments),
            etag=checksums.joined_etag(parts),
            modified_at_ms=self._core.clock.now_ms(),
            checksum=checksum,
            description=upload.description,
            upload_id=request.parameters["uploadId"],
        )

    @retried
    async def abort(self, request: S3Request) -> Response:
        found = await self._find(request, "AbortMultipartUpload")
        await self._core.store.write([*found.removal(), *self._drop(await self._parts(found))])
        return empty_reply(204)

    async def list_parts(self, request: S3Request) -> Response:
        found = await self._find(request, "ListMultipartUploadParts")
        after = request.number("part-number-marker", 0)
        limit = min(request.number("max-parts", PAGE_SIZE_MAX), PAGE_SIZE_MAX)
        parts = [each for each in (await self._parts(found)).items() if each[0] > after]
        listed = parts[:limit]
        content: Tree = {
            "Bucket": request.bucket,
            "Key": request.key,
            "UploadId": found.id,
            "PartNumberMarker": after,
            "NextPartNumberMarker": listed[-1][0] if listed else after,
            "MaxParts": limit,
            "IsTruncated": 0 < limit < len(parts),
            "ChecksumAlgorithm": found.upload.checksum_algorithm,
            "Part": [
                {"PartNumber": number, "Size": part.size_bytes, **copy_result(part)}
                for number, part in listed
            ],
        }
        return xml_reply("ListPartsResult", content)

    async def list_uploads(self, request: S3Request) -> Response:
        given, action = request.parameters, "ListBucketMultipartUploads"
        bucket = await self._s3.buckets.open(request.caller, request.bucket, action)
        after = given.get("key-marker", ""), given.get("upload-id-marker") or "~"
        limit = min(request.number("max-uploads", PAGE_SIZE_MAX), PAGE_SIZE_MAX)
        uploads = []
        async for item in self._core.items.scan(KeyRange(_uploads_of(bucket))):
            upload, upload_id = _decode_upload(item.data), item.key.decode()
            if upload.key.startswith(given.get("prefix", "")) and (upload.key, upload_id) > after:
                uploads.append((upload.key, upload_id, upload.begun_at_ms))
        listed = sorted(uploads)[:limit]
        content: Tree = {
            "Bucket": request.bucket,
            "EncodingType": given.get("encoding-type"),
            "NextKeyMarker": shown(request, listed[-1][0]) if listed else None,
            "NextUploadIdMarker": listed[-1][1] if listed else None,
            "MaxUploads": limit,
            "IsTruncated": 0 < limit < len(uploads),
            "Upload": [
                {
                    "Key": shown(request, key),
                    "UploadId": upload_id,
                    "Initiated": time_in_milliseconds(begun_at_ms),
                }
                for key, upload_id, begun_at_ms in listed
            ],
        }
        return xml_reply("ListMultipartUploadsResult", content)

    async def _find(self, request: S3Request, action: str) -> _Open:
        bucket = await self._s3.buckets.open(
            request.caller, request.bucket, action, request.key, request.context
        )
        upload_id, item = request.parameters["uploadId"], None
        if re.fullmatch("[0-9a-f-]{36}", upload_id):
            item = await self._core.items.get(_uploads_of(bucket), upload_id.encode())
        if item is None or (upload := _decode_upload(item.data)).key != request.key:
            raise NoSuchUpload
        return _Open(bucket, upload_id, item.version, upload)

    async def _parts(self, found: _Open) -> dict[int, StoredObject]:
        items = self._core.items.scan(KeyRange(found.parts))
        return {int.from_bytes(item.key): decode_object(item.data) async for item in items}

    def _drop(self, parts: dict[int, StoredObject]) -> list[Change]:
        segments = [segment for part in parts.values() for segment in part.segments]
        return self._s3.contents.drop(segments, may_be_read=False)


def _uploads_of(bucket: BucketEntry) -> str:
    return f"s3/uploads/{bucket.id}"


def _part_key(number: int) -> bytes:
    return number.to_bytes(2)


def _chosen(listed: list[Element], uploaded: dict[int, StoredObject]) -> list[StoredObject]:
    """Takes them out of `uploaded`."""
    if not listed:
        raise MalformedXML("CompleteMultipartUpload needs at least one Part.")
    numbers = [each.integer("PartNumber") or 0 for each in listed]
    if any(before >= after for before, after in pairwise(numbers)):
        raise InvalidPartOrder("The list of parts was not in ascending order.")
    parts = []
    for number, given in zip(numbers, listed, strict=True):
        part = uploaded.pop(number, None)
        if part is None or given.required("ETag").strip('"') != part.etag:
            raise InvalidPart(f"The part {number} was not uploaded, or has another ETag.")
        checksum = part.checksum
        if checksum and given.text(f"Checksum{checksum.algorithm}") not in (None, checksum.value):
            raise InvalidPart(f"The part {number} has another checksum.")
        parts.append(part)
    if any(part.size_bytes < _PART_BYTES_MIN for part in parts[:-1]):
        raise EntityTooSmall(f"Each part but the last needs at least {_PART_BYTES_MIN} bytes.")
    return parts


def _copied_span(request: S3Request, source: StoredObject) -> range:
    text = request.headers.get("x-amz-copy-source-range")
    if text is None:
        return range(source.size_bytes)
    found = re.fullmatch("bytes=([0-9]{1,19})-([0-9]{1,19})", text)
    if not (found and int(found[1]) <= int(found[2]) < source.size_bytes):
        raise InvalidArgument(
            f"The range must read bytes=FIRST-LAST, within the source's {source.size_bytes} bytes."
        )
    return range(int(found[1]), int(found[2]) + 1)
