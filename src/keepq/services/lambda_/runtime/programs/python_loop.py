"""Runs a Python handler against the Runtime API, with the standard library of Python 3.8 or later.

It imports little, since a module that it has loaded hides the handler's own of the same name.
"""

from __future__ import annotations

import importlib
import json
import os
import socket
import sys
import traceback
from collections.abc import Callable

# As a package, this script imports its neighbours under names that no handler's module has.
__path__ = [os.path.dirname(__file__)]
__package__ = __name__

from .python_context import LambdaContext
from .python_imports import notice_every_edit, set_search_path
from .python_logs import log_error, set_up_logging
from .python_replies import ReplyEncoder


class RuntimeFault(Exception):
    """A failure that Lambda names itself, instead of after an exception's class."""

    def __init__(self, name: str, message: str, trace: list[str] | None = None) -> None:
        super().__init__(message)
        self.error_type = f"Runtime.{name}"
        self.trace = trace or []


class RuntimeApi:
    """Not http.client, which loads `email` and `ssl`, and which tracing libraries patch."""

    def __init__(self, address: str) -> None:
        host, port = address.split(":")
        self._socket = socket.socket()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.connect((host, int(port)))
        self._replies = self._socket.makefile("rb")

    def call(self, method: str, path: str, body: bytes = b"") -> tuple[dict[str, str], bytes]:
        head = f"{method} /2018-06-01/runtime/{path} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        self._socket.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        if not self._replies.readline():
            raise ConnectionError("The server has closed the Runtime API")
        headers = {}
        while line := self._replies.readline().strip():
            name, _, value = line.decode().partition(": ")
            headers[name] = value
        return headers, self._replies.read(int(headers["Content-Length"]))


def load_handler(name: str) -> Callable[..., object]:
    try:
        module_name, function_name = name.rsplit(".", 1)
    except ValueError as error:
        raise RuntimeFault("MalformedHandlerName", f"Bad handler '{name}': {error}") from None
    if module_name.partition(".")[0] in sys.builtin_module_names:
        message = f"Cannot use built-in module {module_name} as a handler module"
        raise RuntimeFault("BuiltInModuleConflict", message)
    try:
        module = importlib.import_module(module_name.replace("/", "."))
    except ImportError as error:
        message = f"Unable to import module '{module_name}': {error}"
        raise RuntimeFault("ImportModuleError", message) from None
    except SyntaxError as error:
        place = f'  File "{error.filename}" Line {error.lineno}\n    {error.text}'
        message = f"Syntax error in module '{module_name}': {error}"
        raise RuntimeFault("UserCodeSyntaxError", message, [place]) from None
    try:
        handler: Callable[..., object] = getattr(module, function_name)
    except AttributeError:
        message = f"Handler '{function_name}' missing on module '{module_name}'"
        raise RuntimeFault("HandlerNotFound", message) from None
    return handler


def call(
    handler: Callable[..., object], payload: bytes, context: LambdaContext, encoder: ReplyEncoder
) -> bytes:
    try:
        event = json.loads(payload or b"{}")
    except (ValueError, RecursionError) as error:
        raise RuntimeFault("UnmarshalError", f"Unable to unmarshal input: {error}") from None
    reply = handler(event, context)
    if isinstance(reply, bytes):
        return reply
    try:
        return encoder.encode(reply)
    except Exception as error:
        raise RuntimeFault("MarshalError", f"Unable to marshal response: {error}") from None


def report(error: Exception, request_id: str, encoder: ReplyEncoder) -> bytes:
    """Log the error, and return Lambda's document for it."""
    if isinstance(error, RuntimeFault):
        error_type, trace = error.error_type, error.trace
    else:
        # As tuples, frames lose the marks under the failing expression, as they do on Lambda.
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [(f.filename, f.lineno or 0, f.name, f.line) for f in frames]
        theirs = [frame for frame in theirs if frame[0] != __file__]
        error_type, trace = type(error).__name__, traceback.format_list(theirs)
    log_error(error_type, str(error), request_id, trace)
    document = {
        "errorMessage": str(error),
        "errorType": error_type,
        "requestId": request_id,
        "stackTrace": trace,
    }
    return encoder.encode(document)


def refuse_breakpoint(*arguments: object, **options: object) -> None:
    """With no terminal, pdb would end the handler with a bare BdbQuit."""
    raise RuntimeError(
        "breakpoint() stops only under `keepq dev`. Remove it, or set PYTHONBREAKPOINT=0."
    )


def main() -> int:
    # A byte here tells the server that a crash is the handler's, so that it must not try again.
    receipts = int(sys.argv.pop())
    os.set_inheritable(receipts, False)
    settings = json.loads(sys.argv.pop())
    runtime = settings["runtime"] or "python{}.{}".format(*sys.version_info)
    os.environ["AWS_EXECUTION_ENV"] = f"AWS_Lambda_{runtime}"
    encoder = ReplyEncoder(ensure_ascii=runtime in {f"python3.{minor}" for minor in range(12)})
    api = RuntimeApi(os.environ["AWS_LAMBDA_RUNTIME_API"])
    logs = set_up_logging()
    debugging = None
    if descriptor := os.environ.pop("KEEPQ_DEBUGGER_FD", None):
        from .python_debugging import Debugging

        debugging = Debugging(int(descriptor))
    elif not os.environ.get("PYTHONBREAKPOINT"):
        sys.breakpointhook = refuse_breakpoint
    notice_every_edit(settings["server_started_at_ns"])
    code = os.environ["LAMBDA_TASK_ROOT"]
    set_search_path(code, settings["layers"], runtime, settings["supplied_packages"])
    try:
        handler = load_handler(os.environ["_HANDLER"])
    except Exception as error:
        api.call("POST", "init/error", report(error, "", encoder))
        return 1

    while True:
        headers, payload = api.call("GET", "invocation/next")
        os.write(receipts, b".")
        context = LambdaContext(headers)
        if debugging is not None:
            debugging.context = context
        request_id = logs.request_id = context.aws_request_id
        os.environ["_X_AMZN_TRACE_ID"] = headers["Lambda-Runtime-Trace-Id"]
        try:
            outcome, reply = "response", call(handler, payload, context, encoder)
        except Exception as error:
            outcome, reply = "error", report(error, request_id, encoder)
        api.call("POST", f"invocation/{request_id}/{outcome}", reply)


def exit_status() -> int:
    try:
        return main()
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    return 1


if __name__ == "__main__":
    os._exit(exit_status())  # An ordinary exit would wait for the handler's threads.
