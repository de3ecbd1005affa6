"""Reads the policy documents of roles, queues, topics and buckets."""

from typing import Any

from keepq.auth.policies import as_list
from keepq.base.text import compact_json, parse_object
from keepq.services.cloudformation.resource_types.base import Resource

_UNKNOWN = {"${": "policy variables", ":iam::cloudfront:user/": "CloudFront"}
"""What keepq's policies refuse, by the text that gives it away."""


def document(resource: Resource, key: str = "PolicyDocument", given: Any = None) -> str | None:
    """As JSON text. None if nothing is left of it. `given` is for a key within a property.

    An Allow that keepq cannot read is left out, since that only grants less. A Deny is refused.
    """
    if given is None:
        given = resource.require(key, Any)
    try:
        policy = _with_text(parse_object(given if isinstance(given, str) else compact_json(given)))
    except ValueError:
        raise resource.error(key, "use a map, or a JSON object as text.") from None
    statements, kept = as_list(policy.get("Statement")), []
    for number, statement in enumerate(statements):
        text = compact_json(statement)
        unknown = next((name for sign, name in _UNKNOWN.items() if sign in text), None)
        if unknown and isinstance(statement, dict) and statement.get("Effect") == "Allow":
            resource.ignore(f"{key}.Statement[{number}]", f"keepq does not have {unknown}")
        else:
            kept.append(statement)
    if len(kept) == len(statements):
        return compact_json(policy)
    return compact_json(policy | {"Statement": kept}) if kept else None


def resource_policy(resource: Resource, *, binds_plain_http: bool = True) -> str:
    """CDK's enforceSSL, and its like, would surprise whoever uses keys without TLS."""
    stack, policy = resource.stack, document(resource) or '{"Statement":[]}'
    is_plain = stack.base_url.startswith("http://") and stack.services.core.authorizer.has_keys()
    if binds_plain_http and is_plain and "aws:securetransport" in policy.lower():
        resource.warn(
            "aws:SecureTransport is false for clients of this plain HTTP endpoint, other than"
            " handlers. If it should admit them, use --tls-cert."
        )
    return policy


def _with_text(value: Any) -> Any:
    """In YAML, an account's id is a number unless it is in quotes."""
    if isinstance(value, dict):
        return {key: _with_text(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_text(each) for each in value]
    return str(value) if type(value) is int else value
