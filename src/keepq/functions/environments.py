"""Functions' environment variables often hold secrets, so the catalog has them encrypted."""

import msgspec
from msgspec import structs

from keepq.access.master_key import MasterKey
from keepq.model.address import Address
from keepq.model.functions import Program


class Environments:
    def __init__(self, master_key: MasterKey) -> None:
        self._master_key = master_key

    def sealed(self, function: Address, program: Program) -> Program:
        """The program as it may be stored."""
        if not program.environment or isinstance(program.environment, bytes):
            return program
        encoded = msgspec.json.encode(program.environment)
        wrapped = self._master_key.wrap(encoded, _context(function))
        return structs.replace(program, environment=wrapped)

    def variables(self, function: Address, program: Program) -> dict[str, str]:
        """Raises `ServiceUnavailable` on a node that has missed a rotation of the master key."""
        if not isinstance(program.environment, bytes):
            return program.environment
        encoded = self._master_key.unwrap(program.environment, _context(function))
        return msgspec.json.decode(encoded, type=dict[str, str])


def _context(function: Address) -> str:
    return f"environment {function.account} {function.region} {function.name}"
