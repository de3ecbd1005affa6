"""Answers a call to an AWS service that keepq does not have, in a form that its SDK can read."""

from xml.sax.saxutils import escape

import msgspec

from keepq.http.messages import Request, Response
from keepq.wire.errors import error_text

_CODE = "UnsupportedService"
_REST_XML_SERVICES = ("route53", "cloudfront")
_NAME_CHARACTERS_MAX = 64


def refusal_for(service: str, request: Request, request_id: str) -> Response:
    """`service` is the name that the request was signed for. No SDK retries this."""
    message = error_text(
        f"keepq does not have the service {service[:_NAME_CHARACTERS_MAX]}. To send handlers'"
        " calls elsewhere, give its URL under [endpoints] in keepq.toml."
    )
    content_type = request.headers.get(b"content-type", b"")
    if protocol := request.headers.get(b"smithy-protocol"):
        body = b"\xa2" + b"".join(map(_cbor_text, ("__type", _CODE, "message", message)))
        return Response(400, b"application/cbor", body, [(b"smithy-protocol", protocol)])
    if content_type.startswith(b"application/x-www-form") or service in _REST_XML_SERVICES:
        error = f"<Error><Type>Sender</Type><Code>{_CODE}</Code>"
        error += f"<Message>{escape(message)}</Message></Error>"
        if service == "ec2":
            xml = (
                f"<Response><Errors>{error}</Errors><RequestID>{request_id}</RequestID></Response>"
            )
        else:
            xml = f"<ErrorResponse>{error}<RequestId>{request_id}</RequestId></ErrorResponse>"
        return Response(400, b"text/xml", xml.encode())
    body = msgspec.json.encode({"__type": _CODE, "message": message})
    if not content_type.startswith(b"application/x-amz-json"):
        content_type = b"application/json"
    return Response(400, content_type, body, [(b"x-amzn-errortype", _CODE.encode())])


def _cbor_text(text: str) -> bytes:
    encoded = text.encode()
    return b"\x79" + len(encoded).to_bytes(2) + encoded
