"""HTTP without an SDK."""

import json
import socket
from http.client import HTTPConnection, HTTPResponse
from urllib.parse import urlencode
from xml.etree import ElementTree

ACCOUNT = "000000000000"


class Reply:
    def __init__(self, response):
        self.status = response.status
        self.headers = response.headers
        self.body = response.read()

    @property
    def json(self):
        return json.loads(self.body)

    def texts(self, path):
        """Of the XML elements at the end of a path such as `Message/Body`."""
        qualified = "/".join("{*}" + name for name in path.split("/"))
        return [each.text for each in ElementTree.fromstring(self.body).iterfind(f".//{qualified}")]

    def text(self, path):
        [text] = self.texts(path)
        return text

    @property
    def error(self):
        """The status and the Query code, in either protocol."""
        header = self.headers["x-amzn-query-error"]
        return self.status, header.split(";")[0] if header else self.text("Code")


def request(server, method, path="/", body=None, headers=None):
    connection = HTTPConnection("127.0.0.1", server.port, timeout=10)
    try:
        connection.request(method, path, body, headers or {})
        return Reply(connection.getresponse())
    finally:
        connection.close()


def call_json(server, action, body, *, path="/", headers=None):
    sent = {"Content-Type": "application/x-amz-json-1.0", "X-Amz-Target": f"AmazonSQS.{action}"}
    encoded = body if isinstance(body, bytes) else json.dumps(body).encode()
    return request(server, "POST", path, encoded, sent | (headers or {}))


def call_query(server, action, form=None, *, path="/", method="POST", headers=None):
    encoded = urlencode({"Action": action, **(form or {})})
    if method != "POST":
        return request(server, method, f"{path}?{encoded}", None, headers)
    sent = {"Content-Type": "application/x-www-form-urlencoded"}
    return request(server, method, path, encoded, sent | (headers or {}))


def signed(region="us-east-1"):
    scope = f"key/20260101/{region}/sqs/aws4_request"
    return {"Authorization": f"AWS4-HMAC-SHA256 Credential={scope}, Signature=00"}


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=10)


def read_reply(connection):
    response = HTTPResponse(connection)
    response.begin()
    return Reply(response)
