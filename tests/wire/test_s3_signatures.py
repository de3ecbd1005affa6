"""The signatures are those of the example in S3's API reference."""

import pytest

from keepq.base.errors import AwsError
from keepq.wire.s3_signatures import ChunkSignatures, Payload
from keepq.wire.sigv4 import Credential, Signature

SEED = b"106e2a8a18243abcf37539882f36619c00e2dfc72633413f02d3b74544bfeb8e"
BODY = b"\r\n".join(
    [
        b"10000;chunk-signature=b474d8862b1487a5145d686f57f013e54db672cee1c953b3010fb58501ef5aa2",
        b"a" * 65536,
        b"400;chunk-signature=1c1344b170168f8e65b41376b44b20fe354e373826ccbbe2c1d40a8cae51e5c7",
        b"a" * 1024,
        b"0;chunk-signature=2ca2aba2005185cf7159c6277faf83795951dd77a3a99e6e65d5c9f85863f992",
        b"x-amz-checksum-crc32c:sOO8/Q==",
        b"x-amz-trailer-signature:d81f82fc3505edab99d459891051a732e8730629a2e4a59689829ca17fe2e435",
        b"\r\n",
    ]
)


async def decoded(body, piece_bytes):
    async def pieces():
        for start in range(0, len(body), piece_bytes):
            yield body[start : start + piece_bytes]

    credential = Credential("example", "20130524", "us-east-1", "s3")
    seed = Signature(SEED, credential, (), "20130524T000000Z", 0, None)
    signatures = ChunkSignatures(seed, "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY")
    headers = {b"x-amz-content-sha256": b"STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER"}
    payload = Payload(pieces(), headers, lambda: signatures)
    return b"".join([piece async for piece in payload]), payload.trailers


@pytest.mark.parametrize("piece_bytes", [7, 100_000])
async def test_signed_chunks_are_read_however_they_arrive(piece_bytes):
    trailers = {b"x-amz-checksum-crc32c": b"sOO8/Q=="}
    assert await decoded(BODY, piece_bytes) == (b"a" * 66560, trailers)


@pytest.mark.parametrize("end", [b"aaa", b"400;", b"0;chunk-signature=2", b"x-amz-c", b"x-amz-t"])
async def test_a_body_that_is_cut_short_is_refused(end):
    with pytest.raises(AwsError):
        await decoded(BODY.partition(end)[0], 100_000)
