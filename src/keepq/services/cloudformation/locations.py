"""Reads a template from where a request or another template says that it is. No URL is fetched."""

import asyncio
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from keepq.base.address import Caller
from keepq.base.errors import AwsError
from keepq.services.cloudformation.errors import ValidationError, shown
from keepq.services.cloudformation.templates.parsing import TEMPLATE_BYTES_MAX

if TYPE_CHECKING:
    from keepq.services.registry import Services

_BUCKET_IN_HOST = re.compile(
    r"(.+?)\.(s3([.-][a-z0-9.-]+)?\.amazonaws\.com(\.cn)?|(s3(\.[a-z0-9-]+)?\.)?localhost)"
)


class NotHere(ValidationError):
    pass


async def read_url(services: "Services", caller: Caller, url: str) -> str:
    """A URL only names an object in one of this server's buckets, whatever its host."""
    try:
        data = await services.s3.read(caller, *_object_at(url), TEMPLATE_BYTES_MAX)
    except (AwsError, ValueError) as error:
        if isinstance(error, AwsError) and error.status >= 500:
            raise
        raise NotHere(
            "TemplateURL must name an object in one of this server's buckets, since keepq fetches"
            f" no URL. {shown(error)}"
        ) from None
    return _decoded(data)


async def read_file(path: Path) -> str:
    def read() -> bytes:
        with path.open("rb") as file:
            return file.read(TEMPLATE_BYTES_MAX + 1)

    try:
        data = await asyncio.to_thread(read)
    except (OSError, ValueError) as error:
        raise NotHere(f"the file cannot be read: {shown(error)}.") from None
    if len(data) > TEMPLATE_BYTES_MAX:
        raise ValidationError(f"The template is over {TEMPLATE_BYTES_MAX} bytes. Split it.")
    return _decoded(data)


def _decoded(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise ValidationError("The template is not UTF-8 text. Save it as that.") from None


def _object_at(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    path = unquote(parts.path).removeprefix("/")
    if parts.scheme == "s3":
        return parts.netloc, path
    if found := _BUCKET_IN_HOST.fullmatch(parts.hostname or ""):
        return found[1], path
    bucket, _, key = path.partition("/")
    return bucket, key
