"""The `[misbehaviour]` table."""

import secrets

from keepq.base.limits import Misbehaviour
from keepq.config.tables import Table, given

_RATES = ("duplicates", "reordering", "empty_polls")
_SEEDS = range(2**63 - 1)
_DRAWN_SEEDS = 1_000_000
"""Few enough digits to type."""


def misbehaviour_keys(value: object) -> dict[str, float]:
    """The keys that the table sets, checked."""
    table = Table("misbehaviour", value, ("seed", *_RATES))
    rates = {name: table.number(name, 0, 1) for name in _RATES}
    return given(seed=table.whole_number("seed", _SEEDS), **rates)


def misbehaviour_of(keys: dict[str, float]) -> Misbehaviour | None:
    rates = {name: keys[name] for name in _RATES if keys.get(name)}
    seed = int(keys.get("seed", secrets.randbelow(_DRAWN_SEEDS)))
    return Misbehaviour(seed=seed, **rates) if rates else None
