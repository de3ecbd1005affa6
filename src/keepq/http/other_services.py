"""Answers a call to an AWS service that keepq does not have, in a form that its SDK can read."""

from xml.sax.saxutils import escape

import msgspec

from keepq.http.messages import Request, Response
from keepq.wire.errors import error_text

_CODE = "UnsupportedService"
_REST_XML_SERVICES = ("route53", "cloudfront")
_NAME_CHARACTERS_MAX = 64
_ADVICE = "To send handlers' calls elsewhere, give its URL under [endpoints] in keepq.toml."
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n"
_DATA, _HEADERS, _SETTINGS, _GOAWAY = 0, 1, 4, 7
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_STATUS_400 = b"\x8c"  # In HPACK's static table.


def refusal_for(service: str, request: Request) -> Response:
    """`service` is the name that the request was signed for. No SDK retries this."""
    if service == "apigateway" and _is_search_of_serverless(request):
        return Response(200, b"application/json", b'{"item":[]}')
    message = error_text(
        f"keepq does not have the service {service[:_NAME_CHARACTERS_MAX]}. {_ADVICE}"
    )
    content_type = request.headers.get(b"content-type", b"")
    if protocol := request.headers.get(b"smithy-protocol"):
        body = b"\xa2" + b"".join(map(_cbor_text, ("__type", _CODE, "message", message)))
        return Response(400, b"application/cbor", body, [(b"smithy-protocol", protocol)])
    if content_type.startswith(b"application/x-www-form") or service in _REST_XML_SERVICES:
        error = f"<Error><Type>Sender</Type><Code>{_CODE}</Code>"
        error += f"<Message>{escape(message)}</Message></Error>"
        xml = f"<ErrorResponse>{error}</ErrorResponse>"
        if service == "ec2":
            xml = f"<Response><Errors>{error}</Errors></Response>"
        return Response(400, b"text/xml", xml.encode())
    body = msgspec.json.encode({"__type": _CODE, "message": message})
    if not content_type.startswith(b"application/x-amz-json"):
        content_type = b"application/json"
    return Response(400, content_type, body, [(b"x-amzn-errortype", _CODE.encode())])


def _is_search_of_serverless(request: Request) -> bool:
    """After a deploy it looks for its API, to tag it. It goes on if there is none, but not if it
    is refused. Anyone else who lists APIs should learn that keepq lacks them.
    """
    asked = request.scope["method"], request.scope["path"], request.scope["query_string"]
    return asked == ("GET", "/restapis", b"limit=500")


def http2_refusal() -> bytes:
    """A whole conversation, for the JavaScript SDK, which speaks only HTTP/2 to Kinesis."""
    message = f"keepq has no service that is called over HTTP/2, as Kinesis is. {_ADVICE}"
    frames = [
        (_SETTINGS, 0, 0, b""),
        (_SETTINGS, _ACK, 0, b""),
        (_HEADERS, _END_HEADERS, 1, _STATUS_400),
        (_DATA, _END_STREAM, 1, msgspec.json.encode({"__type": _CODE, "message": message})),
        (_GOAWAY, 0, 0, (1).to_bytes(4) + bytes(4)),
    ]
    return b"".join(
        len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload
        for kind, flags, stream, payload in frames
    )


def _cbor_text(text: str) -> bytes:
    encoded = text.encode()
    return b"\x79" + len(encoded).to_bytes(2) + encoded
