"""A function's `policy`, which becomes a role that may also read the queues mapped to it."""

from hashlib import sha256
from typing import Any

from msgspec.structs import replace

from keepq.auth.roles import LAMBDA
from keepq.base.address import partition
from keepq.base.text import compact_json
from keepq.config.errors import dotted
from keepq.config.tables import json_text
from keepq.resources.plans import Owner, Specs
from keepq.services.iam.declarations import RoleSpec
from keepq.services.iam.rules import ROLE_NAME

_TRUSTS_LAMBDA = compact_json(
    {
        "Version": "2012-10-17",
        "Statement": [
            {"Effect": "Allow", "Principal": {"Service": LAMBDA}, "Action": "sts:AssumeRole"}
        ],
    }
)
_CONSUME = [
    "sqs:ReceiveMessage",
    "sqs:DeleteMessage",
    "sqs:ChangeMessageVisibility",
    "sqs:GetQueueAttributes",
]


def read_function_policies(specs: Specs, tables: dict[str, Any], owner: Owner) -> None:
    """`specs` already holds the functions of these tables, and the file's mappings."""
    functions, roles = specs.by_kind["function"], specs.by_kind.setdefault("role", {})
    for name, table in tables.items():
        if "policy" in table:
            label = dotted("functions", name)
            where, role_name = f"{label}.policy", _role_name(name)
            policies = {"policy": json_text(where, table["policy"])}
            if statements := _mapping_statements(specs, name):
                policies["mappings"] = compact_json(
                    {"Version": "2012-10-17", "Statement": statements}
                )
            roles[where] = RoleSpec(
                name=role_name, trust_policy=_TRUSTS_LAMBDA, inline_policies=policies
            )
            arn = f"arn:{partition(owner.region)}:iam::{owner.account}:role/{role_name}"
            functions[label] = replace(functions[label], role=arn)


def _mapping_statements(specs: Specs, function: str) -> list[dict[str, Any]]:
    """To declare a mapping is to grant what it needs, as with the file's other routes."""
    mappings = [
        each
        for each in specs.of("mapping").values()
        if each.function_arn.endswith(f":function:{function}")
    ]
    sources = {each.queue_arn for each in mappings}
    filtered_to = {each.filtered_to_arn for each in mappings if each.filtered_to_arn}
    return [
        {"Effect": "Allow", "Action": actions, "Resource": sorted(arns)}
        for actions, arns in ((_CONSUME, sources), (["sqs:SendMessage"], filtered_to))
        if arns
    ]


def _role_name(function: str) -> str:
    """Roles' names ignore case, and are no longer than functions'."""
    name = f"keepq-{function}"
    if name == name.lower() and not ROLE_NAME.broken_by(name):
        return name
    return f"{name[:55]}-{sha256(function.encode()).hexdigest()[:8]}"
