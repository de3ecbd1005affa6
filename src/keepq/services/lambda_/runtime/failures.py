"""Lambda's error documents for the failures that a runtime cannot report itself."""

import re
import signal

import msgspec
from msgspec import structs

from keepq.services.lambda_.documents import PAYLOAD_BYTES_MAX, Result

REPLY_BYTES_MAX = PAYLOAD_BYTES_MAX + 100
_IMPORT_ERRORS = ("Runtime.ImportModuleError", "ModuleNotFoundError", "ImportError")
_SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")
_IN_A_MODULE = re.compile(
    r"\.py, line \d+\)"
    r"|at (wrapSafe|internalCompileFunction|compileSourceTextModule|ModuleLoader.moduleStrategy) "
)
"""Python's message names the file, and Node's stack has its loader."""


def failed(error_type: str, message: str) -> Result:
    document = {"errorType": error_type, "errorMessage": message}
    return Result(status="failed", payload=msgspec.json.encode(document))


def never_ran(failure: Result) -> Result:
    return structs.replace(failure, never_ran=True)


def is_syntax_error_in_code(failure: Result) -> bool:
    """As against one in data, which `JSON.parse` and `eval` report under the same name."""
    if failure.status != "failed":
        return False
    try:
        error = msgspec.json.decode(failure.payload, type=dict)
    except (msgspec.DecodeError, RecursionError):
        return False
    if error.get("errorType") not in _SYNTAX_ERRORS:
        return False
    return bool(_IN_A_MODULE.search(str(error)))


def with_advice(failure: Result, advice: str) -> Result:
    """An error about a missing module gets the advice after its message."""
    try:
        error = msgspec.json.decode(failure.payload, type=dict)
    except (msgspec.DecodeError, RecursionError):
        return failure
    if not advice or error.get("errorType") not in _IMPORT_ERRORS:
        return failure
    error["errorMessage"] = f"{error.get('errorMessage')}. {advice}"
    return structs.replace(failure, payload=msgspec.json.encode(error))


def aborted(error_type: str, request_id: str, cause: str) -> Result:
    return failed(error_type, f"RequestId: {request_id} Error: {cause}")


def timed_out(request_id: str, seconds: float, *, phase: str = "Task") -> Result:
    return aborted("Sandbox.Timedout", request_id, f"{phase} timed out after {seconds:.2f} seconds")


def exited(request_id: str, status: int) -> Result:
    """A negative status is the signal that ended the process."""
    if status == 0:
        cause = "without providing a reason"
    elif status > 0:
        cause = f"with error: exit status {status}"
    else:
        name = (signal.strsignal(-status) or str(-status)).partition(":")[0]
        cause = f"with error: signal: {name.lower()}"
    return aborted("Runtime.ExitError", request_id, f"Runtime exited {cause}")


def out_of_memory(request_id: str) -> Result:
    return aborted("Runtime.OutOfMemory", request_id, "Runtime exited with error: signal: killed")


def reply_too_large() -> Result:
    return failed(
        "Function.ResponseSizeTooLarge",
        f"Response payload size exceeded maximum allowed payload size ({REPLY_BYTES_MAX} bytes).",
    )
