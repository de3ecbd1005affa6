"""The global condition keys, and which kinds of caller have them.

A key that is missing is not one that is false: it fails `Bool`, and so would make a Deny miss.
"""

from collections.abc import Mapping
from datetime import UTC, datetime

from keepq.auth.conditions import ConditionContext
from keepq.base.address import Caller

_HEADER_CHARACTERS_MAX = 1_024
"""Headers are the only facts whose length the caller chooses freely."""


def caller_context(caller: Caller, principal_arn: str, now_ms: int) -> ConditionContext:
    """`principal_arn` is the caller's, in the resource's partition."""
    single = _of_call(caller, now_ms) | _of_principal(caller, principal_arn)
    # A mapping has no token, but on AWS it would have just assumed its function's role.
    issued_at_ms = now_ms if _is_mapping(caller) else caller.issued_at_ms
    if issued_at_ms is not None:
        single["aws:tokenissuetime"] = _iso_time(issued_at_ms)
        single["aws:multifactorauthpresent"] = "false"
    return {key: [value] for key, value in single.items() if value}


def tag_context(prefix: str, tags: Mapping[str, str]) -> dict[str, list[str]]:
    """Condition keys ignore case and tags do not, so one key can have several values."""
    facts: dict[str, list[str]] = {}
    for key, value in tags.items():
        facts.setdefault(prefix + key.lower(), []).append(value)
    return facts


def _of_call(caller: Caller, now_ms: int) -> dict[str, str | None]:
    origin = caller.origin
    source_account = caller.account if origin.source_arn else None
    return {
        "aws:currenttime": _iso_time(now_ms),
        "aws:epochtime": str(now_ms // 1000),
        "aws:securetransport": str(origin.secure).lower(),
        "aws:sourceip": origin.ip,
        "aws:useragent": _user_agent(caller)[:_HEADER_CHARACTERS_MAX],
        "aws:referer": (origin.referer or "")[:_HEADER_CHARACTERS_MAX],
        "aws:viaawsservice": str(origin.via is not None).lower(),
        "aws:calledvia": origin.via,
        "aws:calledviafirst": origin.via,
        "aws:calledvialast": origin.via,
        "aws:sourcearn": origin.source_arn,
        "aws:sourceaccount": source_account,
        "aws:sourceowner": source_account,
    }


def _of_principal(caller: Caller, arn: str) -> dict[str, str | None]:
    if caller.kind == "anonymous":
        return {
            "aws:principaltype": "Anonymous",
            "aws:principalaccount": "anonymous",
            "aws:userid": "anonymous",
        }
    if caller.kind == "service":
        # On AWS it is in an account of Amazon's, so it must not pass for one of the topic's.
        return {
            "aws:principaltype": "Service",
            "aws:principalaccount": arn,
            "aws:userid": arn,
            "aws:principalisawsservice": "true",
            "aws:principalservicename": arn,
            "aws:principalservicenameslist": arn,
        }
    is_key = caller.kind == "key"
    return {
        "aws:principaltype": "User" if is_key else "AssumedRole",
        "aws:principalaccount": caller.account,
        "aws:userid": caller.principal_id,
        "aws:principalisawsservice": "false",
        "aws:principalarn": arn,
        "aws:username": arn.rpartition("/")[2] if is_key else None,
        "lambda:sourcefunctionarn": None if is_key else caller.arn,
    }


def _user_agent(caller: Caller) -> str:
    if caller.kind == "service":
        return caller.arn
    return "lambda.amazonaws.com" if _is_mapping(caller) else caller.origin.user_agent or ""


def _is_mapping(caller: Caller) -> bool:
    return caller.kind == "function" and caller.issued_at_ms is None


def _iso_time(at_ms: int) -> str:
    return datetime.fromtimestamp(at_ms // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
