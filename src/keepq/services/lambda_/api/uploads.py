"""Takes the zip of a function or a layer, from the request or from a bucket, and checks it."""

import asyncio
import hashlib
import io
from zipfile import ZipFile

from keepq.base.address import Caller
from keepq.base.errors import (
    AccessDenied,
    AwsError,
    InvalidParameterValue,
)
from keepq.services.lambda_ import shapes
from keepq.services.lambda_.api.configurations import (
    unsupported,
)
from keepq.services.lambda_.errors import (
    RequestEntityTooLargeException,
)
from keepq.services.lambda_.runtime.zips import check_zip, log_links_left_out
from keepq.services.lambda_.service import Functions

_ZIP_BYTES_MAX = 50 * 1024 * 1024


async def zip_of(functions: Functions, caller: Caller, code: shapes.Code) -> tuple[bytes, str]:
    """With its SHA-256, which is its key in the store."""
    if code.image_uri:
        raise unsupported("container images")
    archive = code.zip_file
    if code.s3_bucket or code.s3_key:
        if archive is not None or not (code.s3_bucket and code.s3_key):
            raise InvalidParameterValue("Give either ZipFile, or both S3Bucket and S3Key.")
        if code.s3_object_version not in (None, "", "null"):
            raise InvalidParameterValue("keepq's buckets have no versions. Omit S3ObjectVersion.")
        archive = await _read_object(functions, caller, code.s3_bucket, code.s3_key)
    if archive is None:
        raise InvalidParameterValue("Please provide a source for function code.")
    digest = await asyncio.to_thread(hashlib.sha256, archive)
    return archive, digest.hexdigest()


async def _read_object(functions: Functions, caller: Caller, bucket: str, key: str) -> bytes:
    try:
        return await functions.object_reader()(caller, bucket, key, _ZIP_BYTES_MAX)
    except AwsError as error:
        if error.status >= 500 or isinstance(error, AccessDenied):
            raise
        raise InvalidParameterValue(
            f"Error occurred while GetObject. S3 Error Code: {error.query_code}."
            f" S3 Error Message: {error.message}"
        ) from None


async def checked_size(name: str, archive: bytes) -> int:
    """The unzipped size of a zip that is safe to unpack."""
    if len(archive) > _ZIP_BYTES_MAX:
        raise RequestEntityTooLargeException(
            f"Zipped size must be smaller than {_ZIP_BYTES_MAX} bytes"
        )
    try:
        log_links_left_out(name, await asyncio.to_thread(check_zip, archive))
    except ValueError as error:
        raise InvalidParameterValue(str(error)) from None
    return await asyncio.to_thread(_unzipped_bytes, archive)


def _unzipped_bytes(archive: bytes) -> int:
    with ZipFile(io.BytesIO(archive)) as opened:
        return sum(entry.file_size for entry in opened.infolist())
