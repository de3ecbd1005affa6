"""Why an enabled mapping takes no messages, and its pauses while its function cannot start."""

from typing import Literal, NamedTuple

from keepq.base.text import excerpt
from keepq.services.lambda_.documents import Failure

_PAUSE_FIRST_MS = 1_000
_PAUSE_LONGEST_MS = 10_000
_OWN_ERROR_TYPES = ("Runtime.", "Sandbox.", "Endpoint.")


class BlockedReason(NamedTuple):
    reason: Literal[
        "cannot-start", "filter", "key-disabled", "missing", "no-concurrency", "no-right"
    ]
    cause: str
    """It follows "because"."""
    fix: str


class Pauses:
    """After a failed start, one batch tries again after each pause. Time is an argument."""

    def __init__(self) -> None:
        self._pause_ms = 0
        self._next_try_at_ms = 0.0
        self._is_trying = False

    @property
    def failing(self) -> bool:
        return self._pause_ms > 0

    def left_ms(self, now_ms: float) -> float:
        return max(0, self._next_try_at_ms - now_ms)

    def try_again(self, now_ms: float, *, known_within_ms: int) -> None:
        """If it has not failed within that time, it has started."""
        self._is_trying = True
        self._next_try_at_ms = now_ms + known_within_ms

    def has_started(self, now_ms: float) -> bool:
        return self._is_trying and not self.left_ms(now_ms)

    def fail(self, now_ms: float) -> None:
        """Batches that started together fail together, and that counts once."""
        if self._is_trying or not self.failing:
            self._pause_ms = min(self._pause_ms * 2 or _PAUSE_FIRST_MS, _PAUSE_LONGEST_MS)
            self._next_try_at_ms = now_ms + self._pause_ms
            self._is_trying = False


def cannot_start(function: str, failure: Failure) -> BlockedReason:
    """It goes to the log, so it leaves out the text of an exception, which may hold a secret."""
    detail = failure.error_type
    if failure.error_type.startswith(_OWN_ERROR_TYPES):
        message = failure.message
        if message.startswith("RequestId: "):
            message = message.partition(" Error: ")[2]
        detail += f": {message}"
    detail = " ".join(excerpt(detail).split())
    if failure.error_type.startswith("Endpoint."):
        cause = f"the endpoint of {function} cannot be reached ({detail})"
        return BlockedReason("cannot-start", cause, "Start the endpoint, or correct its URL.")
    cause = f"the function {function} cannot start ({detail})"
    fix = f"Repair the function. `keepq logs {function}` shows what it printed."
    return BlockedReason("cannot-start", cause, fix)
