"""The digests of a body, and those of an object that is joined from parts."""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence

import anycrc

from keepq.services.s3.documents import Checksum, StoredObject
from keepq.services.s3.errors import BadDigest, InvalidDigest
from keepq.wire.s3_signatures import InvalidRequest

HEADER_PREFIX = "x-amz-checksum-"
_NOT_DIGESTS = ("ALGORITHM", "MODE", "TYPE")
CRCS = {
    "CRC32": (anycrc.Model("CRC32"), 4),
    "CRC32C": (anycrc.Model("CRC32C"), 4),
    "CRC64NVME": (anycrc.Model("CRC64-NVME"), 8),
}
"""With the size of each in bytes."""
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
            self._value = CRCS[self.algorithm][0].calc(data, self._value)

    def digest(self) -> bytes:
        if self._hash:
            return self._hash.digest()
        return self._value.to_bytes(CRCS[self.algorithm][1])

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
    (crc, size_bytes), value = CRCS[algorithm], 0
    for part, digest in zip(parts, digests, strict=True):
        value = crc.combine(value, int.from_bytes(digest), part.size_bytes)
    return Checksum(algorithm, b64encode(value.to_bytes(size_bytes)).decode())
