"""What one deploy reads from other stacks: exports, outputs and stored values."""

import re
from collections.abc import Callable
from functools import cached_property

from keepq.base.address import Address, parse_arn
from keepq.services.cloudformation.errors import Place, TemplateError, shown, suggestion
from keepq.services.cloudformation.neighbours import Neighbours, exported, look_up

CDK_BOOTSTRAP_PARAMETER = re.compile(r"/cdk-bootstrap/[^/]+/version")
CDK_BOOTSTRAP_VERSION = "99"
"""keepq needs no bootstrap, so it passes for one that is newer than any app asks for."""

_MASK = "****"
_SECRET_LENGTH_MIN = 4
"""Masking anything shorter would garble messages, and so give it away."""


class Lookups:
    """`neighbours_of` gives the stacks in the region of an address."""

    def __init__(self, home: Address, neighbours_of: Callable[[Address], Neighbours]) -> None:
        self.imports: set[str] = set()
        self.secrets: set[str] = set()
        self._home, self._neighbours_of = home, neighbours_of
        self._neighbours = neighbours_of(home)
        self._own_exports: dict[str, str] = {}

    @cached_property
    def stored_values(self) -> dict[tuple[str, str], str]:
        return self._neighbours.stored_values(but=self._home.name)

    @cached_property
    def _exporters(self) -> dict[str, str]:
        return self._neighbours.exporters(but=self._home.name)

    def add_export(self, name: str, value: str, place: Place) -> None:
        if owner := self._home.name if name in self._own_exports else self._exporters.get(name):
            problem = f"Export with name {shown(name)} is already exported by stack {owner}."
            raise TemplateError(place, problem)
        self._own_exports[name] = value

    def export(self, name: str, place: Place) -> str:
        if name in self._own_exports:  # It is a nested stack's.
            return self._own_exports[name]
        if name not in self._exporters:
            advice = suggestion(name, self._exporters) or " Deploy the stack that has it first."
            raise TemplateError(place, f"No export named {shown(name)} found.{advice}")
        self.imports.add(name)
        return exported(self._neighbours.contents(self._exporters[name]))[name]

    def output(self, stack: str, name: str, region: str, role_arn: str, place: Place) -> str:
        """Unlike an import, it does not keep the other stack from changing."""
        if role_arn and f":{self._home.account}:role/" not in role_arn:
            raise TemplateError(place, "keepq reads no output of another account's stack.")
        if arn := parse_arn(stack, "cloudformation"):
            stack = arn.name.removeprefix("stack/").partition("/")[0]
        region = region or self._home.region
        neighbours = self._neighbours_of(self._home._replace(region=region))
        if stack not in neighbours.stacks:
            advice = suggestion(stack, neighbours.stacks) or " Deploy it first."
            problem = f"there is no stack {shown(stack)} in {shown(region)}.{advice}"
            raise TemplateError(place, problem)
        outputs = neighbours.contents(stack).outputs
        if name not in outputs:
            problem = f"the stack {stack} has no output {shown(name)}.{suggestion(name, outputs)}"
            raise TemplateError(place, problem)
        return outputs[name].value

    def stored_value(self, service: str, key: str) -> str | None:
        if service == "ssm" and CDK_BOOTSTRAP_PARAMETER.fullmatch(key):
            return CDK_BOOTSTRAP_VERSION
        value = look_up(self.stored_values, service, key)
        if value is not None and service != "ssm":
            self.secrets.add(value)
        return value

    def masked(self, text: str) -> str:
        for secret in sorted(self.secrets, key=len, reverse=True):
            if len(secret) >= _SECRET_LENGTH_MIN:
                text = text.replace(secret, _MASK).replace(shown(secret), _MASK)
        return text
