import hashlib
import os
import zlib
from base64 import b64encode
from datetime import timedelta

import pytest

from tests.support.http import request
from tests.support.s3 import MIB, fails, follow, keys, read


@pytest.mark.parametrize("size", [0, 1, MIB // 2, MIB + 1])
def test_an_object_comes_back_as_it_was_put(s3, bucket, size):
    body = os.urandom(size)
    put = s3.put_object(
        Bucket=bucket, Key="a", Body=body, ContentType="x/y", Metadata={"m": "1"}, Tagging="t=2"
    )
    got = s3.get_object(Bucket=bucket, Key="a")
    assert got["Body"].read() == body
    assert put["ETag"] == got["ETag"] == f'"{hashlib.md5(body).hexdigest()}"'
    assert got["ChecksumCRC32"] == b64encode(zlib.crc32(body).to_bytes(4)).decode()
    head = s3.head_object(Bucket=bucket, Key="a")
    assert (head["ContentLength"], head["ContentType"], head["Metadata"]) == (
        size,
        "x/y",
        {"m": "1"},
    )
    tags = s3.get_object_tagging(Bucket=bucket, Key="a")["TagSet"]
    assert tags == [{"Key": "t", "Value": "2"}]


def test_keys_are_never_normalised(s3, bucket):
    odd = ["../../etc/passwd", "/a//b/", "a b+c%3A?#&", "é😀", "\x01\r", "<x>", "k" * 1024]
    for key in odd:
        s3.put_object(Bucket=bucket, Key=key, Body=key.encode())
    assert keys(s3, bucket) == sorted(odd, key=str.encode)
    assert [read(s3, bucket, key).decode() for key in odd] == odd
    with fails("KeyTooLongError"):
        s3.put_object(Bucket=bucket, Key="k" * 1025)


def test_ranges_and_conditions(s3, bucket):
    body = os.urandom(MIB + 10)
    etag = s3.put_object(Bucket=bucket, Key="a", Body=body)["ETag"]
    for asked, expected in {
        "1-3": body[1:4],
        "5-": body[5:],
        "-4": body[-4:],
        f"{MIB - 2}-{2 * MIB}": body[MIB - 2 :],
        "3-1": body,
        "0-1,3-4": body,
    }.items():
        assert read(s3, bucket, "a", Range=f"bytes={asked}") == expected, asked
    modified = s3.head_object(Bucket=bucket, Key="a")["LastModified"]
    for code, options in [
        ("InvalidRange", {"Range": "bytes=-0"}),
        ("InvalidRange", {"Range": f"bytes={len(body)}-"}),
        ("PreconditionFailed", {"IfMatch": "other"}),
        ("PreconditionFailed", {"IfUnmodifiedSince": modified - timedelta(seconds=1)}),
        ("304", {"IfNoneMatch": etag.strip('"')}),
        ("304", {"IfModifiedSince": modified}),
    ]:
        with fails(code):
            read(s3, bucket, "a", **options)
    for options in ({"IfNoneMatch": "*"}, {"IfMatch": "other"}):
        with fails("PreconditionFailed", 412):
            s3.put_object(Bucket=bucket, Key="a", Body=b"new", **options)
    s3.put_object(Bucket=bucket, Key="a", Body=b"new", IfMatch=etag)
    assert read(s3, bucket, "a") == b"new"


def test_copy_and_delete(s3, bucket):
    s3.put_object(Bucket=bucket, Key="a é", Body=b"1", Metadata={"m": "1"})
    source = {"Bucket": bucket, "Key": "a é"}
    s3.copy_object(Bucket=bucket, Key="b", CopySource=source)
    s3.copy_object(Bucket=bucket, Key="c", CopySource=source, MetadataDirective="REPLACE")
    with fails("InvalidRequest"):
        s3.copy_object(**source, CopySource=source)
    s3.delete_object(**source)
    assert read(s3, bucket, "b") == b"1"
    assert [s3.head_object(Bucket=bucket, Key=key)["Metadata"] for key in "bc"] == [{"m": "1"}, {}]
    with fails("NoSuchKey", 404):
        read(s3, bucket, "a é")
    with fails("BucketNotEmpty", 409):
        s3.delete_bucket(Bucket=bucket)
    versions = s3.list_object_versions(Bucket=bucket)["Versions"]
    named = [{"Key": each["Key"], "VersionId": each["VersionId"]} for each in versions]
    reply = s3.delete_objects(Bucket=bucket, Delete={"Objects": [*named, {"Key": "missing"}]})
    assert [each["Key"] for each in reply["Deleted"]] == ["b", "c", "missing"]
    s3.delete_bucket(Bucket=bucket)
    with fails("NoSuchBucket", 404):
        read(s3, bucket, "b")


@pytest.mark.parametrize("action", ["list_objects_v2", "list_objects"])
def test_listings_page_through_keys_and_common_prefixes(s3, bucket, action):
    for key in ["o", "p/a", "p/b/1", "p/b/2", "p/c d", "p/e/1", "p/f", "q"]:
        s3.put_object(Bucket=bucket, Key=key)
    pages = s3.get_paginator(action).paginate(
        Bucket=bucket, Prefix="p/", Delimiter="/", PaginationConfig={"PageSize": 2}
    )
    assert [
        [each["Key"] for each in page.get("Contents", [])]
        + [each["Prefix"] for each in page.get("CommonPrefixes", [])]
        for page in pages
    ] == [["p/a", "p/b/"], ["p/c d", "p/e/"], ["p/f"]]


def test_multipart_upload(s3, bucket):
    bodies = [os.urandom(5 * MIB), b"end"]
    named = {"Bucket": bucket, "Key": "a"}
    upload = s3.create_multipart_upload(
        **named, ChecksumAlgorithm="CRC32", ChecksumType="FULL_OBJECT"
    )["UploadId"]
    named["UploadId"] = upload

    def part(number, body):
        etag = s3.upload_part(**named, PartNumber=number, Body=body)["ETag"]
        return {"PartNumber": number, "ETag": etag}

    def complete(*parts):
        return s3.complete_multipart_upload(**named, MultipartUpload={"Parts": parts})

    replaced, last, extra = part(1, b"replaced"), part(2, bodies[1]), part(3, b"unused")
    first = part(1, bodies[0])
    assert [each["Size"] for each in s3.list_parts(**named)["Parts"]] == [5 * MIB, 3, 6]
    assert s3.list_multipart_uploads(Bucket=bucket)["Uploads"][0]["UploadId"] == upload
    for code, parts in {
        "InvalidPart": (replaced, last),
        "InvalidPartOrder": (last, first),
        "EntityTooSmall": (last, extra),
    }.items():
        with fails(code):
            complete(*parts)
    assert keys(s3, bucket) == []
    md5 = hashlib.md5(b"".join(hashlib.md5(each).digest() for each in bodies)).hexdigest()
    assert complete(first, last)["ETag"] == complete(first, last)["ETag"] == f'"{md5}-2"'
    got = s3.get_object(Bucket=bucket, Key="a")
    assert got["Body"].read() == b"".join(bodies)
    assert got["ChecksumCRC32"] == b64encode(zlib.crc32(b"".join(bodies)).to_bytes(4)).decode()
    assert read(s3, bucket, "a", Range="bytes=-5") == b"".join(bodies)[-5:]
    with fails("NoSuchUpload", 404):
        s3.abort_multipart_upload(**named)


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        # The check values of the CRC catalogue.
        ("x-amz-checksum-crc32c", b64encode(bytes.fromhex("e3069283")), None),
        ("x-amz-checksum-crc64nvme", b64encode(bytes.fromhex("ae8b14860a799888")), None),
        ("x-amz-checksum-sha1", b64encode(hashlib.sha1(b"123456789").digest()), None),
        ("x-amz-checksum-crc32", "AAAAAA==", "BadDigest"),
        ("content-md5", b64encode(bytes(16)), "BadDigest"),
        ("content-md5", "short", "InvalidDigest"),
        ("x-amz-content-sha256", "0" * 64, "XAmzContentSHA256Mismatch"),
        ("x-amz-content-sha256", "STREAMING-UNSIGNED-PAYLOAD-TRAILER", "IncompleteBody"),
        ("x-amz-meta-large", "x" * 2048, "MetadataTooLarge"),
        ("x-amz-acl", "public-read", "AccessControlListNotSupported"),
    ],
)
def test_a_body_is_held_to_its_headers(shared, s3, bucket, name, value, code):
    reply = request(shared[0], "PUT", f"/{bucket}/a", b"123456789", {name: value})
    assert reply.error == (400, code) if code else reply.status == 200
    assert keys(s3, bucket) == ([] if code else ["a"])


def test_an_upload_past_the_limit_is_refused_before_its_body(shared, bucket):
    headers = {"Content-Length": str(5 * 1024**3 + 1), "Expect": "100-continue"}
    assert request(shared[0], "PUT", f"/{bucket}/a", None, headers).error == (400, "EntityTooLarge")


def test_only_cors_rules_let_another_site_in_and_no_page_runs(shared, s3, bucket):
    server, page = shared[0], {"Origin": "http://app.test"}
    s3.put_object(Bucket=bucket, Key="a", Body=b"<script></script>", ContentType="text/html")
    url = s3.generate_presigned_url("put_object", {"Bucket": bucket, "Key": "b"})
    asking = {"Access-Control-Request-Method": "PUT", "Access-Control-Request-Headers": "x-a"}
    assert follow(server, "OPTIONS", url, None, page | asking).status == 403
    assert follow(server, "PUT", url, b"1", page).error == (403, "AccessDenied")
    rule = {"AllowedOrigins": ["http://*.test"], "AllowedMethods": ["PUT"], "AllowedHeaders": ["*"]}
    s3.put_bucket_cors(Bucket=bucket, CORSConfiguration={"CORSRules": [rule]})
    assert s3.get_bucket_cors(Bucket=bucket)["CORSRules"] == [rule]
    allowed = follow(server, "OPTIONS", url, None, page | asking).headers
    assert allowed["Access-Control-Allow-Headers"] == "x-a"
    put = follow(server, "PUT", url, b"1", page)
    assert (put.status, put.headers["Access-Control-Allow-Origin"]) == (200, "http://app.test")
    for refused in (
        follow(server, "PUT", url, b"1", {"Origin": "http://app.example"}),
        follow(server, "GET", url, None, page),
        follow(server, "PUT", url, None, page | {"x-amz-copy-source": f"{bucket}/a"}),
        follow(server, "PUT", url.replace("/b?", "?policy&"), b"{}", page),
        follow(server, "PUT", url, b"1", {"Host": "rebound.example"}),
    ):
        assert refused.error == (403, "AccessDenied")
    served = request(server, "GET", "/a", None, {"Host": f"{bucket}.localhost"})
    assert served.body == b"<script></script>"
    assert served.headers["Content-Security-Policy"].startswith("sandbox;")


def test_what_terraform_reads_of_a_bucket_and_what_is_refused(shared, s3, bucket):
    for name, code in {
        "policy": "NoSuchBucketPolicy",
        "cors": "NoSuchCORSConfiguration",
        "website": "NoSuchWebsiteConfiguration",
        "lifecycle_configuration": "NoSuchLifecycleConfiguration",
        "replication": "ReplicationConfigurationNotFoundError",
        "tagging": "NoSuchTagSet",
    }.items():
        with fails(code, 404):
            getattr(s3, f"get_bucket_{name}")(Bucket=bucket)
    assert s3.get_bucket_acl(Bucket=bucket)["Grants"][0]["Grantee"]["Type"] == "CanonicalUser"
    assert "Status" not in s3.get_bucket_versioning(Bucket=bucket)
    assert s3.get_bucket_location(Bucket=bucket)["LocationConstraint"] is None
    assert bucket in [each["Name"] for each in s3.list_buckets()["Buckets"]]
    block = {"PublicAccessBlockConfiguration": {"BlockPublicAcls": True}}
    s3.put_public_access_block(Bucket=bucket, **block)
    assert s3.get_public_access_block(Bucket=bucket).items() >= block.items()
    with fails("NotImplemented", 501):
        s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    with fails("NotImplemented", 501):
        s3.put_bucket_website(Bucket=bucket, WebsiteConfiguration={})
    with fails("AccessDenied"):
        s3.list_objects_v2(Bucket=bucket, ExpectedBucketOwner="111111111111")
    s3.create_bucket(Bucket="health")
    assert request(shared[0], "GET", "/health").json == {"status": "up"}
    with fails("InvalidBucketName"):
        s3.create_bucket(Bucket="Upper_Case")
    for xml in (b"<Tagging>", b"<Other/>", b'<!DOCTYPE a [<!ENTITY b "c">]><Tagging/>'):
        assert request(shared[0], "PUT", f"/{bucket}?tagging", xml).error == (400, "MalformedXML")


def test_no_odd_parameter_or_header_of_any_action_is_a_server_error(shared, s3, bucket):
    server = shared[0]
    parameters = "prefix delimiter marker max-keys continuation-token start-after encoding-type"
    parameters += " partNumber max-parts key-marker response-expires x-amz-meta-a x-amz-tagging"
    headers = "range if-range if-match if-modified-since x-amz-copy-source x-amz-tagging"
    headers += " x-amz-trailer x-amz-checksum-algorithm x-amz-checksum- content-type origin"
    for method, path in [
        ("PUT", "/a?"),
        ("GET", "/a?"),
        ("GET", "?list-type=2"),
        ("GET", "?uploads"),
        ("POST", "/a?uploads"),
    ]:
        for odd in ("", "%00%0d%0a", "%ff", "%F0%9F%98%80", "-1", "9" * 5000):
            for name in parameters.split():
                reply = request(server, method, f"/{bucket}{path}&{name}={odd}")
                assert reply.status < 500, (method, path, name, odd)
        for odd in ("", "\xff", "%ff=%00/%00", "bytes=0-" + "9" * 5000, "1 Jan 99999999999 0:0"):
            for name in headers.split():
                reply = request(server, method, f"/{bucket}{path}", None, {name: odd})
                assert reply.status < 500, (method, path, name, odd)
