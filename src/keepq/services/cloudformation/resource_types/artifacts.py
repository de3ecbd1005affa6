"""Where the code of a function or a layer is: in a bucket, in the template or on this machine."""

import asyncio
import hashlib
import io
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from zipfile import ZipFile, ZipInfo

from keepq.services.cloudformation.errors import shown
from keepq.services.cloudformation.resource_types.base import Resource, Unsupported
from keepq.services.cloudformation.templates.sam import LOCAL_BUCKET
from keepq.services.lambda_ import shapes
from keepq.services.lambda_.api.uploads import checked_size, zip_of


class StoredZip(NamedTuple):
    sha256: str
    size_bytes: int
    unzipped_bytes: int = 0


def local_path(resource: Resource, key: str) -> Path | None:
    """The folder or zip that a property such as Code stands for, in one of the server's files."""
    folder, location = resource.stack.folder, resource.properties.get(key)
    if folder is None or not isinstance(location, str | dict):
        return None
    if isinstance(location, str):  # As `aws cloudformation package` takes it.
        named = location
    elif location.get("S3Bucket") == LOCAL_BUCKET:
        named = str(location.get("S3Key"))
    elif "S3Key" not in location:
        return None
    elif "aws:asset:path" in resource.metadata:
        named = str(resource.metadata["aws:asset:path"])
    else:
        # CDK's staged assets, and the zips of `serverless package`, lie beside the template.
        name = PurePosixPath(str(location["S3Key"])).name
        beside = (f"asset.{name.removesuffix('.zip')}", f"asset.{name}", name)
        found = next((each for each in beside if name and _exists(folder / each)), None)
        if found is None:
            return None
        named = found
    resource.get(key, object)
    if not _exists(folder / named):
        raise resource.error(key, f"there is no folder or zip {shown(named)} beside the template.")
    return (folder / named).resolve()


async def stored_zip(resource: Resource, key: str) -> StoredZip:
    """Keep the zip that the property names as a blob. It goes unless a document needs it."""
    if path := local_path(resource, key):
        return await _store(resource, key, await asyncio.to_thread(path.read_bytes))
    if isinstance(resource.properties.get(key), str):
        advice = "a local path must be uploaded first, as `aws cloudformation package` does."
        raise resource.error(key, advice)
    code, stack = resource.require(key, shapes.Code), resource.stack
    if stack.folder and code.s3_bucket and not stack.services.has_bucket(code.s3_bucket):
        raise Unsupported(f"its code is in the bucket {shown(code.s3_bucket)}, which is not here")
    if stack.is_preview and stack.folder is None:
        return StoredZip(hashlib.sha256(repr(code).encode()).hexdigest(), 0)
    with resource.blaming(key):
        archive, _ = await zip_of(stack.services.lambda_, stack.caller, code)
    return await _store(resource, key, archive)


async def stored_source(resource: Resource, key: str, file_name: str, source: str) -> StoredZip:
    archive = io.BytesIO()
    with ZipFile(archive, "w") as writer:
        writer.writestr(ZipInfo(file_name), source)  # With no date, so the digest stays the same.
    return await _store(resource, key, archive.getvalue())


async def _store(resource: Resource, key: str, archive: bytes) -> StoredZip:
    with resource.blaming(key):
        unzipped_bytes = await checked_size(resource.logical_id, archive)
    sha256 = (await asyncio.to_thread(hashlib.sha256, archive)).hexdigest()
    if not resource.stack.is_preview:
        await resource.stack.services.core.store.blob_write(sha256, archive)
    return StoredZip(sha256, len(archive), unzipped_bytes)


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:
        return False
