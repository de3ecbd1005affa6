import hashlib
import io
from zipfile import ZipFile

import boto3
import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials

from keepq.testing import Server
from tests.support.accounts import ADMIN_KEY, HOME, OTHER, Key, allow, arn, deny, policy, refused
from tests.support.certificates import make_certificate
from tests.support.http import request
from tests.support.s3 import fails, follow, keys, read


@pytest.fixture(scope="module")
def shared():
    with Server(admin_key=ADMIN_KEY, allow_code_upload=True) as server:
        yield server, server.client("s3")


@pytest.mark.parametrize("version", ["s3", "s3v4"])
@pytest.mark.parametrize("style", ["path", "virtual"])
def test_a_presigned_url_allows_just_its_request(shared, s3, bucket, version, style):
    server, named = shared[0], {"Bucket": bucket, "Key": "a b/é%3A"}
    signer = boto3.client(
        "s3",
        endpoint_url=f"http://localhost:{server.port}",
        aws_access_key_id=ADMIN_KEY[0],
        aws_secret_access_key=ADMIN_KEY[1],
        config=Config(signature_version=version, s3={"addressing_style": style}),
    )
    put = signer.generate_presigned_url("put_object", named | {"ContentType": "a/b"})
    get = signer.generate_presigned_url("get_object", named | {"ResponseContentType": "c/d"})
    assert follow(server, "PUT", put, b"1", {"Content-Type": "a/b"}).status == 200
    got = follow(server, "GET", get)
    assert (got.body, got.headers["Content-Type"]) == (b"1", "c/d")
    for method, url, headers in [
        ("PUT", put, {"Content-Type": "text/html"}),
        ("DELETE", get, {}),
        ("GET", get + "&tagging", {}),
    ][: 3 if style == "path" else 1]:
        assert follow(server, method, url, None, headers).error == (403, "SignatureDoesNotMatch")
    copying = {"Content-Type": "a/b", "x-amz-copy-source": f"{bucket}/other"}
    assert follow(server, "PUT", put, None, copying).status in (400, 403)
    expired = signer.generate_presigned_url(
        "get_object", named, ExpiresIn=0 if "4" in version else -1
    )
    assert follow(server, "GET", expired).text("Message") == "Request has expired"


@pytest.mark.parametrize("spoiled", [None, b"world", b"x-amz-checksum-crc32:DU"])
def test_signed_chunks_and_their_trailer(shared, s3, bucket, spoiled):
    class StreamingAuth(S3SigV4Auth):
        def payload(self, request):
            return "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER"

    headers = {
        "Content-Encoding": "aws-chunked",
        "x-amz-decoded-content-length": "11",
        "x-amz-trailer": "x-amz-checksum-crc32",
    }
    unsent = AWSRequest("PUT", f"{shared[0].url}/{bucket}/a", headers)
    auth = StreamingAuth(Credentials(*ADMIN_KEY), "s3", "us-east-1")
    auth.add_auth(unsent)
    signatures = [unsent.headers["Authorization"][-64:]]

    def sign(kind, *signed):
        lines = [f"AWS4-HMAC-SHA256-{kind}", unsent.context["timestamp"]]
        lines += [auth.credential_scope(unsent), signatures[-1]]
        lines += [hashlib.sha256(each).hexdigest() for each in signed]
        signatures.append(auth.signature("\n".join(lines), unsent))
        return signatures[-1].encode()

    body = b""
    for chunk in (b"hello ", b"world", b""):
        body += b"%x;chunk-signature=%b\r\n" % (len(chunk), sign("PAYLOAD", b"", chunk))
        body += chunk and chunk + b"\r\n"
    trailer = b"x-amz-checksum-crc32:DUoRhQ=="
    body += trailer + b"\r\nx-amz-trailer-signature:%b\r\n\r\n" % sign("TRAILER", trailer + b"\n")
    if spoiled:
        body = body.replace(spoiled, spoiled[:-1] + b"X")
    reply = request(shared[0], "PUT", f"/{bucket}/a", body, dict(unsent.headers))
    if spoiled:
        assert (reply.error, keys(s3, bucket)) == ((403, "SignatureDoesNotMatch"), [])
    else:
        got = s3.get_object(Bucket=bucket, Key="a")
        assert (got["Body"].read(), got.get("ContentEncoding")) == (b"hello world", None)


def test_policies_bind_each_key(shared, s3, bucket):
    server, objects = shared[0], f"arn:aws:s3:::{bucket}"
    for key in ("mine/a", "secret", "public/a"):
        s3.put_object(Bucket=bucket, Key=key, Body=b"1")
    limited = Key(server, allow("s3:*Object", Resource=f"{objects}/mine/*")).client("s3")
    assert read(limited, bucket, "mine/a") == b"1"
    for attempt in (
        lambda: read(limited, bucket, "secret"),
        lambda: read(limited, bucket, "mine/missing"),
        lambda: keys(limited, bucket),
        lambda: limited.copy_object(Bucket=bucket, Key="mine/b", CopySource=f"{bucket}/secret"),
        lambda: limited.create_bucket(Bucket="another"),
        lambda: limited.list_buckets(),
    ):
        with refused():
            attempt()
    both = {"Objects": [{"Key": "mine/a"}, {"Key": "secret"}]}
    [error] = limited.delete_objects(Bucket=bucket, Delete=both)["Errors"]
    assert (error["Key"], keys(s3, bucket)) == ("secret", ["public/a", "secret"])

    assert request(server, "GET", f"/{bucket}/public/a").status == 403
    opened = allow("s3:*", Principal="*", Resource=f"{objects}/public/*")
    s3.put_bucket_policy(Bucket=bucket, Policy=policy(opened))
    assert request(server, "GET", f"/{bucket}/public/a").body == b"1"
    assert request(server, "GET", f"/{bucket}/secret").status == 403
    with fails("BucketAlreadyExists", 409):
        Key(server, account=OTHER).client("s3").create_bucket(Bucket=bucket)
    s3.put_bucket_policy(Bucket=bucket, Policy=policy(deny("s3:*", Principal="*")))
    with refused():
        keys(s3, bucket)
    s3.delete_bucket_policy(Bucket=bucket)


def test_every_action_needs_a_right(shared, s3, bucket):
    server = shared[0]
    s3.put_object(Bucket=bucket, Key="a")
    bodies = {
        "tagging": b"<Tagging/>",
        "policy": policy(allow(Principal="*")).encode(),
        "cors": b"<CORSConfiguration><CORSRule><AllowedOrigin>*</AllowedOrigin>"
        b"<AllowedMethod>GET</AllowedMethod></CORSRule></CORSConfiguration>",
        "notification": b"<NotificationConfiguration/>",
        "encryption": b"<ServerSideEncryptionConfiguration/>",
        "ownershipControls": b"<OwnershipControls/>",
        "publicAccessBlock": b"<PublicAccessBlockConfiguration/>",
        "versioning": b"<VersioningConfiguration><Status>Suspended</Status>"
        b"</VersioningConfiguration>",
        "uploadId": b"<CompleteMultipartUpload/>",
        "delete": b"<Delete><Object><Key>a</Key></Object></Delete>",
    }
    auth = S3SigV4Auth(Credentials(*Key(server, allow("sqs:*")).pair), "s3", "us-east-1")
    [protocol] = server._run.server.services.load_api("s3").protocols
    for name in protocol.actions.keys() - {"OPTIONS"}:
        method, _, rest = name.partition(" ")
        level, _, subresource = rest.partition("?")
        path = {"service": "/", "bucket": f"/{bucket}", "object": f"/{bucket}/a"}[level]
        path += f"?{subresource}=&partNumber=1" if subresource else ""
        body = bodies.get(subresource, b"") if method in ("PUT", "POST") else b""
        unsent = AWSRequest(method, server.url + path, {}, body)
        auth.add_auth(unsent)
        reply = request(server, method, path, body, dict(unsent.headers))
        assert reply.status == 403 if method == "HEAD" else b">AccessDenied<" in reply.body, name


def test_a_notification_lends_no_rights(shared, s3, bucket):
    sqs = shared[0].client("sqs")
    url = sqs.create_queue(QueueName=bucket)["QueueUrl"]
    queues = [{"QueueArn": arn(bucket), "Events": ["s3:ObjectCreated:*"]}]
    wanted = {"Bucket": bucket, "NotificationConfiguration": {"QueueConfigurations": queues}}
    with fails("InvalidArgument"):
        s3.put_bucket_notification_configuration(**wanted)
    admitted = allow(
        "sqs:SendMessage",
        Principal={"Service": "s3.amazonaws.com"},
        Condition={
            "ArnLike": {"aws:SourceArn": f"arn:aws:s3:*:*:{bucket}"},
            "StringEquals": {"aws:SourceAccount": HOME},
        },
    )
    sqs.set_queue_attributes(QueueUrl=url, Attributes={"Policy": policy(admitted)})
    with refused():
        Key(shared[0], allow("s3:*")).client("s3").put_bucket_notification_configuration(**wanted)
    s3.put_bucket_notification_configuration(**wanted)


def test_the_buckets_of_deploy_tools_are_for_admins_and_hold_functions_code(shared, s3):
    assets, archive = f"cdk-hnb659fds-assets-{HOME}-us-east-1", io.BytesIO()
    with ZipFile(archive, "w") as zipped:
        zipped.writestr("app.py", "def handler(event, context): pass")
    other = Key(shared[0]).client("s3")
    for name in (assets, "aws-sam-cli-managed-default-a", "app-dev-serverlessdeploymentbucket-a"):
        with refused():
            other.create_bucket(Bucket=name)
    s3.put_object(Bucket=assets, Key="code.zip", Body=archive.getvalue())
    s3.put_bucket_policy(Bucket=assets, Policy=policy(allow("s3:*", Principal="*")))
    with refused():
        other.put_object(Bucket=assets, Key="code.zip")

    functions = shared[0].client("lambda")
    made = functions.create_function(
        FunctionName="app",
        Runtime="python3.12",
        Handler="app.handler",
        Role=f"arn:aws:iam::{HOME}:role/app",
        Code={"S3Bucket": assets, "S3Key": "code.zip"},
    )
    assert made["CodeSize"] == len(archive.getvalue())
    with fails("InvalidParameterValueException") as caught:
        functions.update_function_code(FunctionName="app", S3Bucket=assets, S3Key="missing")
    assert "NoSuchKey" in str(caught.value)


def test_over_tls_boto3_sends_unsigned_chunks_with_a_trailer(start_server, tmp_path):
    s3 = start_server(admin_key=ADMIN_KEY, **make_certificate(tmp_path, "server")).client("s3")
    hashes, body = [], bytes(range(256)) * 5000
    s3.meta.events.register(
        "before-send.s3.PutObject",
        lambda request, **_: hashes.append(request.headers["X-Amz-Content-SHA256"]),
    )
    s3.create_bucket(Bucket="photos")
    s3.put_object(Bucket="photos", Key="a", Body=body, ContentEncoding="br")
    got = s3.get_object(Bucket="photos", Key="a")
    assert (got["Body"].read(), got["ContentEncoding"]) == (body, "br")
    assert hashes == [b"STREAMING-UNSIGNED-PAYLOAD-TRAILER"]


@pytest.mark.parametrize("lacking", ["s3:GetObjectTagging", "s3:PutObjectTagging"])
def test_a_copy_needs_the_rights_to_the_tags_that_it_carries(shared, s3, bucket, lacking):
    s3.put_object(Bucket=bucket, Key="a", Body=b"1", Tagging="class=secret")
    copy = {"Bucket": bucket, "Key": "b", "CopySource": f"{bucket}/a"}
    rights = {"s3:GetObject", "s3:PutObject", "s3:GetObjectTagging", "s3:PutObjectTagging"}
    limited = Key(shared[0], allow(sorted(rights - {lacking}), Resource="*")).client("s3")
    with pytest.raises(limited.exceptions.ClientError, match=f"AccessDenied.*{lacking}"):
        limited.copy_object(**copy)
    limited.copy_object(**copy, TaggingDirective="REPLACE")
    assert s3.get_object_tagging(Bucket=bucket, Key="b")["TagSet"] == []


def test_policies_know_a_buckets_region_and_the_arn_of_all_buckets(shared, s3, bucket):
    far = {"Bucket": "far", "CreateBucketConfiguration": {"LocationConstraint": "eu-west-1"}}
    elsewhere = {"StringNotEquals": {"aws:RequestedRegion": "us-east-1"}}
    key = Key(shared[0], allow("s3:*", Resource="arn:aws:s3:::*"), deny(Condition=elsewhere))
    client = key.client("s3")
    assert bucket in [each["Name"] for each in client.list_buckets()["Buckets"]]
    client.put_object(Bucket=bucket, Key="a")
    with refused():
        client.create_bucket(**far)
    s3.create_bucket(**far)
    with refused():
        client.put_object(Bucket="far", Key="a")
