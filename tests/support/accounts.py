"""Keys of several accounts, and the policies that tests give them."""

import json
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

ADMIN_KEY = ("AKIDADMINOFTHETESTS", "secret/of+the/admin/of/the/tests")

HOME = "000000000000"
OTHER = "111111111111"
CONSUME = ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]


def arn(name, account=HOME):
    return f"arn:aws:sqs:us-east-1:{account}:{name}"


def allow(action="*", **elements):
    return {"Effect": "Allow", "Action": action, "Resource": "*", **elements}


def deny(action="*", **elements):
    return allow(action, **elements) | {"Effect": "Deny"}


def policy(*statements):
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


def set_policy(sqs, url, *statements):
    text = policy(*statements) if statements else ""
    sqs.set_queue_attributes(QueueUrl=url, Attributes={"Policy": text})


@contextmanager
def refused():
    with pytest.raises(ClientError) as caught:
        yield caught
    assert caught.value.response["Error"]["Code"] in ("AccessDenied", "AccessDeniedException")
    assert caught.value.response["ResponseMetadata"]["HTTPStatusCode"] == 403


def request(server, key, service, method, path, body=b"", headers=None):
    """The status and body of the reply. With `key` None, the request is not signed."""
    unsent = AWSRequest(method, server.url + path, headers, body)
    if key is not None:
        SigV4Auth(Credentials(*key), service, "us-east-1").add_auth(unsent)
    try:
        reply = urlopen(Request(unsent.url, body or None, dict(unsent.headers), method=method))
    except HTTPError as error:
        reply = error
    with reply:
        return reply.status, reply.read()


class Key:
    def __init__(self, server, *statements, account=HOME, admin=False):
        self._server = server
        asked = {"Account": account, "Admin": admin}
        if statements:
            asked["Policy"] = policy(*statements)
        made = json.loads(self._as_admin("POST", "", json.dumps(asked).encode()))
        self.pair = made["AccessKeyId"], made["SecretAccessKey"]
        self.arn = f"arn:aws:iam::{account}:user/{self.pair[0]}"

    def client(self, service="sqs", **options):
        key_id, secret = self.pair
        return self._server.client(
            service, aws_access_key_id=key_id, aws_secret_access_key=secret, **options
        )

    def revoke(self):
        self._as_admin("DELETE", f"/{self.pair[0]}")

    def _as_admin(self, method, suffix, body=b""):
        path, headers = "/_keepq/api/access-keys" + suffix, {"Content-Type": "application/json"}
        status, reply = request(self._server, ADMIN_KEY, "keepq", method, path, body, headers)
        assert status == 200, reply
        return reply
