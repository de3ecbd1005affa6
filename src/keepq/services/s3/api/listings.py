"""The three ways to list a bucket. Each object is its only version."""

from base64 import b64decode, urlsafe_b64encode
from urllib.parse import quote

from keepq.http.messages import Response
from keepq.services.fanout.routes import time_in_milliseconds
from keepq.services.s3.api.requests import Routes, S3Request, xml_reply
from keepq.services.s3.errors import InvalidArgument
from keepq.services.s3.rules import checked_key
from keepq.services.s3.service import S3
from keepq.wire.query_protocol import Tree

PAGE_SIZE_MAX = 1000


class ListingHandlers:
    def __init__(self, s3: S3) -> None:
        self._s3 = s3

    def routes(self) -> Routes:
        return {"GET bucket": self.list_objects, "GET bucket?versions": self.list_versions}

    async def list_objects(self, request: S3Request) -> Response:
        given = request.parameters
        if given.get("list-type") != "2":
            marker = given.get("marker", "")
            content, last, _ = await self._page(request, "ListBucket", marker, "Contents", {})
            content |= {"Marker": shown(request, marker), "NextMarker": shown(request, last)}
            return xml_reply("ListBucketResult", content)
        token, start_after = given.get("continuation-token"), given.get("start-after")
        after = start_after or "" if token is None else _key_in(token)
        content, last, count = await self._page(request, "ListBucket", after, "Contents", {})
        content |= {
            "KeyCount": count,
            "StartAfter": shown(request, start_after),
            "ContinuationToken": token,
            "NextContinuationToken": last and urlsafe_b64encode(last.encode()).decode(),
        }
        return xml_reply("ListBucketResult", content)

    async def list_versions(self, request: S3Request) -> Response:
        marker = request.parameters.get("key-marker", "")
        version: Tree = {"VersionId": "null", "IsLatest": True}
        content, last, _ = await self._page(
            request, "ListBucketVersions", marker, "Version", version
        )
        content |= {
            "KeyMarker": shown(request, marker),
            "NextKeyMarker": shown(request, last),
            "NextVersionIdMarker": last and "null",
        }
        return xml_reply("ListVersionsResult", content)

    async def _page(
        self, request: S3Request, action: str, after: str, element: str, extra: Tree
    ) -> tuple[Tree, str | None, int]:
        """With the last entry if there are more, and the number of entries."""
        given, s3 = request.parameters, self._s3
        bucket = await s3.buckets.open(
            request.caller, request.bucket, action, context=request.context
        )
        prefix, delimiter = checked_key(given.get("prefix", "")), given.get("delimiter", "")
        max_keys = request.number("max-keys", PAGE_SIZE_MAX)
        entries, is_truncated = await s3.objects.listing(
            bucket,
            prefix=prefix,
            delimiter=delimiter,
            after=checked_key(after),
            limit=min(max_keys, PAGE_SIZE_MAX),
        )
        has_owner = given.get("list-type") != "2" or given.get("fetch-owner") == "true"
        content: Tree = {
            "Name": request.bucket,
            "Prefix": shown(request, prefix),
            "Delimiter": shown(request, delimiter) or None,
            "MaxKeys": max_keys,
            "EncodingType": given.get("encoding-type"),
            "IsTruncated": is_truncated,
            element: [
                {
                    "Key": shown(request, key),
                    **extra,
                    "LastModified": time_in_milliseconds(stored.modified_at_ms // 1000 * 1000),
                    "ETag": f'"{stored.etag}"',
                    "Size": stored.size_bytes,
                    "Owner": {"ID": bucket.address.account} if has_owner else None,
                    "StorageClass": "STANDARD",
                }
                for key, stored in entries
                if stored
            ],
            "CommonPrefixes": [
                {"Prefix": shown(request, key)} for key, stored in entries if not stored
            ],
        }
        return content, entries[-1][0] if is_truncated else None, len(entries)


def shown(request: S3Request, key: str | None) -> str | None:
    encoding = request.parameters.get("encoding-type")
    if encoding not in (None, "url"):
        raise InvalidArgument("Invalid Encoding Method specified in Request")
    return quote(key) if key and encoding else key


def _key_in(token: str) -> str:
    try:
        if key := b64decode(token, altchars=b"-_", validate=True).decode():
            return key
    except ValueError:
        pass
    raise InvalidArgument("The continuation token provided is incorrect")
