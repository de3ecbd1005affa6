"""Tells S3's requests from the others by their heads, and finds the bucket that one names.

A bucket's path can look like a queue's URL, so the path alone decides last.
"""

import re
from collections.abc import Callable
from urllib.parse import urlsplit

from keepq.http.messages import Request
from keepq.http.settings import HttpSettings
from keepq.wire import sigv4
from keepq.wire.errors import MalformedQueryString

_UNDER_LOCALHOST = re.compile(r"(.+?)(?:\.s3(?:\.[a-z0-9-]+)?)?\.localhost\.?(?::[0-9]*)?")
_ENDPOINT = re.compile(r"(s3|sqs)(\.[a-z]{2,4}(-[a-z]+){1,2}-[0-9]{1,2})?")


def _bucket_in_host(request: Request, settings: HttpSettings) -> str | None:
    """From `BUCKET.localhost`, unless that is one of the server's own names."""
    found = _UNDER_LOCALHOST.fullmatch(request.host.lower())
    if found is None or _ENDPOINT.fullmatch(found[1]):
        return None
    own_names = (urlsplit(settings.public_url or "").netloc, *settings.allowed_hosts)
    name = f"{found[1]}.localhost"
    return None if any(own.lower().partition(":")[0] == name for own in own_names) else found[1]


def is_for_s3(settings: HttpSettings, bucket_exists: Callable[[str], bool], head: Request) -> bool:
    """For a head without X-Amz-Target. It also sets the request's `s3_path`."""
    scope, headers = head.scope, head.headers
    if scope["method"] == "POST":
        is_upload_form = headers.get(b"content-type", b"").startswith(b"multipart/form-data")
        if not (scope["query_string"] or is_upload_form):
            return False
    bucket = _bucket_in_host(head, settings)
    path = head.s3_path = (b"/" + bucket.encode("latin-1") if bucket else b"") + scope["raw_path"]
    if path.startswith(b"/_keepq"):
        return False
    try:
        parameters = head.url_parameters
    except MalformedQueryString:
        parameters = {}
    if "Action" in parameters:
        return False
    authorization = headers.get(b"authorization", b"")
    if credential := sigv4.parse_credential(authorization, parameters):
        return credential.service == "s3"
    if "AWSAccessKeyId" in parameters or authorization.startswith(b"AWS "):
        return True
    # No bucket's name may take a load balancer's check away.
    return path != b"/health" and bucket_exists(path[1:].partition(b"/")[0].decode("latin-1"))
