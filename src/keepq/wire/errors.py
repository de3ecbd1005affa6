"""Refusals of a request that never reaches a handler, and the text of an error on the wire."""

from keepq.base.errors import AwsError
from keepq.base.text import forbidden_character

ERROR_TEXT_LENGTH_MAX = 2048


class SerializationException(AwsError):
    query_code = "MalformedInput"


class MalformedQueryString(AwsError):
    pass


class InvalidAction(AwsError):
    json_type = "UnknownOperationException"

    def __init__(self, action: str, note: str = "") -> None:
        super().__init__(f"The action {action} is not valid for this endpoint. {note}".rstrip())


class MalformedHttpRequest(AwsError):
    pass


class IncompleteBody(AwsError):
    pass


class MethodNotAllowed(AwsError):
    status = 405


class RequestEntityTooLarge(AwsError):
    status = 413


class RequestHeaderSectionTooLarge(AwsError):
    status = 431


def fault(error: AwsError) -> str:
    return "Sender" if error.status < 500 else "Receiver"


def representable(text: str) -> str:
    """The text with U+FFFD in place of each character that XML or UTF-8 cannot carry."""
    while character := forbidden_character(text):
        text = text.replace(character, "\ufffd")
    return text


def error_text(text: str) -> str:
    """Errors echo input, so they are cut. The middle goes, because the reason comes last."""
    if len(text) > ERROR_TEXT_LENGTH_MAX:
        kept = ERROR_TEXT_LENGTH_MAX // 2 - 2
        text = f"{text[:kept]}...{text[-kept:]}"
    return representable(text)


class IncompleteSignature(AwsError):
    json_type = "IncompleteSignatureException"


class SignatureDoesNotMatch(AwsError):
    status = 403
    json_type = "InvalidSignatureException"


class InvalidClientTokenId(AwsError):
    status = 403
    json_type = "UnrecognizedClientException"

    def __init__(self) -> None:
        super().__init__("The security token included in the request is invalid.")


class MissingAuthenticationToken(AwsError):
    status = 403
    json_type = "MissingAuthenticationTokenException"

    def __init__(self) -> None:
        super().__init__("Request is missing Authentication Token")
