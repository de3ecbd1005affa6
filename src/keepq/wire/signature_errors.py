"""Refusals of a request's credentials. JSON protocols and Query name each one differently."""

from keepq.base.errors import AwsError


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
