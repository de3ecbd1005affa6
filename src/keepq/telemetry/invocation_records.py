"""The one record of an invocation, from which logs, `keepq dev` and tests all report."""

import json
import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from keepq.base.address import Address

OUTPUT_BYTES_MAX = 256 * 1024
_NODE_ERROR = re.compile(r'\{"errorType":.*')
_NODE_RUNTIME_FRAME = re.compile(r"\s+at .*(/programs/node_|node:internal/|new Promise \(<)")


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
    handler_ms: float | None = None
    """Without that start, as in its REPORT line. None if it has no such line."""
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


def readable(output: bytes | bytearray) -> str:
    """Lambda's runtimes keep a traceback on one line, and Node's writes it as JSON."""
    text = re.sub(r"\r\n?", "\n", output.decode(errors="replace")).replace("\xa0", " ")
    return _NODE_ERROR.sub(_stack_of, text)


def _stack_of(error: re.Match[str]) -> str:
    try:
        stack = json.loads(error[0])["stack"]
        return "\n".join(line for line in stack if not _NODE_RUNTIME_FRAME.match(line))
    except (ValueError, RecursionError, KeyError, TypeError):
        return error[0]
