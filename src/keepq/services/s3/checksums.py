"""The digests of a body, and those of an object that is joined from parts."""

import hashlib
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from fastcrc import crc32, crc64

from keepq.services.s3.documents import Checksum, StoredObject
from keepq.services.s3.errors import BadDigest, InvalidDigest
from keepq.wire.s3_signatures import InvalidRequest

HEADER_PREFIX = "x-amz-checksum-"
_NOT_DIGESTS = ("ALGORITHM", "MODE", "TYPE")


class _Crc(NamedTuple):
    update: Callable[[bytes, int], int]
    size_bytes: int
    polynomial: int
    """With its bits reversed."""


CRCS = {
    "CRC32": _Crc(zlib.crc32, 4, 0xEDB88320),
    "CRC32C": _Crc(crc32.iscsi, 4, 0x82F63B78),
    "CRC64NVME": _Crc(crc64.nvme, 8, 0x9A6C9329AC4BC9B5),
}
ALGORITHMS = (*CRCS, "SHA1", "SHA256", "SHA512", "MD5")


class Digest:
    def __init__(self, algorithm: str) -> None:
        self.algorithm = algorithm
        self._value = 0
        self._hash = None if algorithm in CRCS else hashlib.new(algorithm, usedforsecurity=False)

    def update(self, data: bytes) -> None:
        if self._hash:
            self._hash.update(data)
        else:
            self._value = CRCS[self.algorithm].update(data, self._value)

    def digest(self) -> bytes:
        if self._hash:
            return self._hash.digest()
        return self._value.to_bytes(CRCS[self.algorithm].size_bytes)

    def checksum(self) -> Checksum:
        return Checksum(self.algorithm, b64encode(self.digest()).decode())


def known_algorithm(name: str) -> str:
    if name.upper() not in ALGORITHMS:
        raise InvalidRequest(f"The checksum {name} is not one of {', '.join(ALGORITHMS)}.")
    return name.upper()


def stated_checksum(headers: Mapping[bytes, bytes]) -> Checksum | None:
    stated = [
        Checksum(known_algorithm(algorithm), value.decode("latin-1"))
        for name, value in headers.items()
        if name.startswith(HEADER_PREFIX.encode())
        and (algorithm := name[len(HEADER_PREFIX) :].decode("latin-1").upper()) not in _NOT_DIGESTS
    ]
    if len(stated) > 1:
        raise InvalidRequest("Expecting a single x-amz-checksum- header.")
    return stated[0] if stated else None


def stated_md5(headers: Mapping[bytes, bytes]) -> bytes | None:
    if b"content-md5" not in headers:
        return None
    try:
        digest = b64decode(headers[b"content-md5"], validate=True)
    except ValueError:
        digest = b""
    if len(digest) != 16:
        raise InvalidDigest("The Content-MD5 you specified was invalid.")
    return digest


def mismatch(algorithm: str) -> BadDigest:
    return BadDigest(f"The {algorithm} you specified did not match the calculated checksum.")


def joined_etag(parts: Sequence[StoredObject]) -> str:
    md5 = Digest("MD5")
    md5.update(bytes.fromhex("".join(part.etag for part in parts)))
    return f"{md5.digest().hex()}-{len(parts)}"


def joined_checksum(parts: Sequence[StoredObject], algorithm: str, kind: str) -> Checksum:
    """`kind` is FULL_OBJECT or COMPOSITE. Each part has a checksum of that algorithm."""
    digests = [b64decode(part.checksum.value) for part in parts if part.checksum]
    if kind == "COMPOSITE":
        whole = Digest(algorithm)
        whole.update(b"".join(digests))
        return Checksum(algorithm, f"{whole.checksum().value}-{len(parts)}")
    # A CRC is a remainder, so appending n bits multiplies the CRC so far by x to the n.
    crc, value = CRCS[algorithm], 0
    for part, digest in zip(parts, digests, strict=True):
        value = _product(crc, value, _x_to_the(crc, 8 * part.size_bytes)) ^ int.from_bytes(digest)
    return Checksum(algorithm, b64encode(value.to_bytes(crc.size_bytes)).decode())


def _product(crc: _Crc, left: int, right: int) -> int:
    product = 0
    for bit in reversed(range(8 * crc.size_bytes)):
        if left >> bit & 1:
            product ^= right
        right = right >> 1 ^ (crc.polynomial if right & 1 else 0)
    return product


@lru_cache(maxsize=256)
def _x_to_the(crc: _Crc, exponent: int) -> int:
    if exponent <= 1:
        return 1 << (8 * crc.size_bytes - 1 - exponent)
    root = _x_to_the(crc, exponent // 2)
    square = _product(crc, root, root)
    return _product(crc, square, _x_to_the(crc, 1)) if exponent % 2 else square
