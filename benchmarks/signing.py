"""Signature Version 4 for one shape of request, at a few microseconds each."""

import hmac
import time
from hashlib import sha256
from urllib.parse import quote

_SIGNED = "content-type;host;x-amz-date;x-amz-target"
CONTENT_TYPE = "application/x-amz-json-1.0"


class Signer:
    def __init__(self, access_key_id: str, secret: str, host: str, path: str) -> None:
        self._access_key_id = access_key_id
        self._secret = secret
        self._canonical_start = f"POST\n{quote(path)}\n\ncontent-type:{CONTENT_TYPE}\nhost:{host}\n"
        self._second = 0

    def headers(self, target: str, body: bytes) -> bytes:
        if (second := int(time.time())) != self._second:
            self._begin_second(second)
        canonical = (
            f"{self._canonical_start}x-amz-date:{self._date}\nx-amz-target:{target}\n\n"
            f"{_SIGNED}\n{sha256(body).hexdigest()}"
        )
        signature = self._mac.copy()
        signature.update(sha256(canonical.encode()).hexdigest().encode())
        return f"X-Amz-Target: {target}\r\n{self._head}{signature.hexdigest()}\r\n".encode()

    def _begin_second(self, second: int) -> None:
        self._second = second
        self._date = date = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(second))
        scope = f"{date[:8]}/us-east-1/sqs/aws4_request"
        key = f"AWS4{self._secret}".encode()
        for part in scope.split("/"):
            key = hmac.digest(key, part.encode(), "sha256")
        self._mac = hmac.new(key, f"AWS4-HMAC-SHA256\n{date}\n{scope}\n".encode(), "sha256")
        self._head = (
            f"X-Amz-Date: {date}\r\nAuthorization: AWS4-HMAC-SHA256 "
            f"Credential={self._access_key_id}/{scope}, SignedHeaders={_SIGNED}, Signature="
        )
