"""The one record of an invocation, from which logs, `keepq dev` and tests all report."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from keepq.base.address import Address

OUTPUT_BYTES_MAX = 256 * 1024


class EventSource(NamedTuple):
    """A queue whose messages a function is given."""

    queue: Address
    queue_id: int


@dataclass(eq=False, kw_only=True, slots=True)
class InvocationRecord:
    """It is filled in as the invocation goes on."""

    function: Address
    version: str
    request_id: str
    source: EventSource | None
    event: bytes
    started_at_ms: int
    status: Literal["running", "succeeded", "failed", "throttled", "stopped"] = "running"
    reply: bytes = b""
    """After a failure, Lambda's JSON with errorType and errorMessage."""
    never_ran: bool = False
    """It failed before the handler took the event."""
    duration_ms: float = 0
    """With the start of its process, if it needed one."""
    output: bytearray = field(default_factory=bytearray)
    """The end of what it printed. It is kept only while there is an observer."""

    def add_output(self, printed: bytes) -> None:
        self.output += printed
        del self.output[:-OUTPUT_BYTES_MAX]


class Observer:
    """Is told of this node's invocations, on the event loop. It must not wait or raise."""

    def began(self, record: InvocationRecord) -> None:
        pass

    def printed(self, record: InvocationRecord, printed: bytes) -> None:
        """What a process prints between invocations goes with the one that has ended."""

    def ended(self, record: InvocationRecord) -> None:
        pass
