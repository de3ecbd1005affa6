"""How often standard queues do, on purpose, what AWS's may do by chance."""

from msgspec import Struct


class Misbehaviour(Struct, frozen=True, kw_only=True):
    """Each rate is from 0 to 1."""

    seed: int
    duplicates: float = 0
    """The share of messages that come back once after their delete."""
    reordering: float = 0
    """The share of messages that let later ones go first."""
    empty_polls: float = 0
    """The share of short polls that find nothing."""

    def __str__(self) -> str:
        return (
            f"seed = {self.seed}, duplicates = {self.duplicates},"
            f" reordering = {self.reordering}, empty_polls = {self.empty_polls}"
        )
