import pytest

from keepq.wire.sigv4 import parse_credential

SCOPE = "AKID/20260101/eu-west-1/sqs/aws4_request"
PARSED = ("AKID", "20260101", "eu-west-1", "sqs")


def test_scope_comes_from_the_header_or_a_presigned_url():
    header = f"AWS4-HMAC-SHA256 Credential={SCOPE}, SignedHeaders=host, Signature=00"
    assert parse_credential(header.encode(), {}) == PARSED
    assert parse_credential(b"", {"X-Amz-Credential": SCOPE}) == PARSED


@pytest.mark.parametrize("scope", ["", "AKID", SCOPE.replace("eu-west-1", "evil.example:1#")])
def test_malformed_scope_is_no_credential(scope):
    header = f"AWS4-HMAC-SHA256 Credential={scope}"
    assert parse_credential(header.encode(), {"X-Amz-Credential": scope}) is None
