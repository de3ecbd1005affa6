"""Adds statements to a resource's policy, and removes them. Each service words its refusals."""

from collections.abc import Iterable
from typing import Any

from keepq.auth.policies import as_list
from keepq.base.text import compact_json, parse_object

StatementJson = dict[str, Any]


class PolicyEditor:
    """It keeps what it does not change. Without a policy, it starts from the elements in `new`."""

    def __init__(self, policy: str | None, **new: object) -> None:
        self._document: dict[str, Any] = parse_object(policy) if policy else new
        self.statements: list[StatementJson] = as_list(self._document.get("Statement"))

    def get(self, sid: str) -> StatementJson | None:
        return next((each for each in self.statements if each.get("Sid") == sid), None)

    def put(self, statement: StatementJson) -> None:
        """It comes last, and replaces one that has the same Sid."""
        self.remove(statement["Sid"])
        self.statements.append(statement)

    def remove(self, sid: str) -> bool:
        """False if there was no such statement."""
        was_there = self.get(sid) is not None
        self.statements = [each for each in self.statements if each.get("Sid") != sid]
        return was_there

    def text(self) -> str:
        return compact_json(self._document | {"Statement": self.statements})


def allow_accounts(
    sid: str, account_ids: Iterable[str], actions: Iterable[str], resource_arn: str
) -> StatementJson:
    """The statement that AddPermission makes."""
    partition = resource_arn.split(":")[1]
    roots = (f"arn:{partition}:iam::{account_id}:root" for account_id in account_ids)
    return {
        "Sid": sid,
        "Effect": "Allow",
        "Principal": {"AWS": _one_or_list(roots)},
        "Action": _one_or_list(actions),
        "Resource": resource_arn,
    }


def _one_or_list(values: Iterable[str]) -> str | list[str]:
    distinct = list(dict.fromkeys(values))
    return distinct[0] if len(distinct) == 1 else distinct
