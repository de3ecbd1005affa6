"""The MD5 digests that SDKs compare with their own."""

from hashlib import md5

from keepq.base.messages import MessageAttribute
from keepq.base.text import utf8

_TEXT_MARK = b"\x01"
_BINARY_MARK = b"\x02"


def body_md5(body: str) -> str:
    return md5(body.encode(), usedforsecurity=False).hexdigest()


def attributes_md5(attributes: dict[str, MessageAttribute]) -> str:
    digest = md5(usedforsecurity=False)
    for name in sorted(attributes):
        attribute = attributes[name]
        digest.update(_with_length(utf8(name)) + _with_length(utf8(attribute.data_type)))
        if attribute.string_value:
            digest.update(_TEXT_MARK + _with_length(utf8(attribute.string_value)))
        else:
            digest.update(_BINARY_MARK + _with_length(attribute.binary_value or b""))
    return digest.hexdigest()


def _with_length(data: bytes) -> bytes:
    return len(data).to_bytes(4, "big") + data
