"""Runs a Python handler against the Runtime API. It needs only the standard library."""

import importlib
import json
import logging
import os
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPConnection, HTTPMessage
from importlib.machinery import SourceFileLoader
from types import SimpleNamespace
from typing import Any

Handler = Callable[[Any, "LambdaContext"], Any]


class RuntimeFault(Exception):
    """A failure that Lambda names itself, instead of after an exception's class."""

    def __init__(self, name: str, message: str, trace: list[str] | None = None) -> None:
        super().__init__(message)
        self.error_type = f"Runtime.{name}"
        self.trace = trace or []


class LambdaContext:
    def __init__(self, headers: HTTPMessage) -> None:
        self.aws_request_id = headers["Lambda-Runtime-Aws-Request-Id"]
        self.invoked_function_arn = headers["Lambda-Runtime-Invoked-Function-Arn"]
        self.function_name = os.environ.get("AWS_LAMBDA_FUNCTION_NAME")
        self.function_version = os.environ.get("AWS_LAMBDA_FUNCTION_VERSION")
        self.memory_limit_in_mb = os.environ.get("AWS_LAMBDA_FUNCTION_MEMORY_SIZE")
        self.log_group_name = os.environ.get("AWS_LAMBDA_LOG_GROUP_NAME")
        self.log_stream_name = os.environ.get("AWS_LAMBDA_LOG_STREAM_NAME")
        self.identity = SimpleNamespace(cognito_identity_id=None, cognito_identity_pool_id=None)
        self.client_context = client_context(headers["Lambda-Runtime-Client-Context"])
        self.tenant_id = None
        self._deadline_ms = int(headers["Lambda-Runtime-Deadline-Ms"])

    def get_remaining_time_in_millis(self) -> int:
        return max(0, self._deadline_ms - int(time.time() * 1000))

    def log(self, message: object) -> None:
        sys.stdout.write(str(message))


def client_context(text: str | None) -> SimpleNamespace | None:
    sent = json.loads(text or "null")
    if not isinstance(sent, dict):
        return None
    client = sent.get("client")
    if isinstance(client, dict):
        known = "installation_id app_title app_version_name app_version_code app_package_name"
        client = SimpleNamespace(**{name: client.get(name) for name in known.split()})
    return SimpleNamespace(custom=sent.get("custom"), env=sent.get("env"), client=client)


class LogFormat(logging.Formatter):
    request_id = ""

    def format(self, record: logging.LogRecord) -> str:
        second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        moment = f"{second}.{int(record.msecs):03d}Z"
        return f"[{record.levelname}]\t{moment}\t{self.request_id}\t{super().format(record)}"


def notice_every_edit(since_ns: int) -> None:
    """Python trusts a .pyc file whose source has the same size and second as it had.

    A source that has changed since `since_ns` is known by the nanosecond of that change instead.
    Older ones, such as the libraries, keep the .pyc files that they came with.
    """

    def path_stats(self: SourceFileLoader, path: str) -> dict[str, float]:
        source = os.stat(path)  # noqa: PTH116 (pathlib is slow to import)
        stamp = source.st_ctime_ns if source.st_ctime_ns > since_ns else source.st_mtime
        return {"mtime": stamp, "size": source.st_size}

    SourceFileLoader.path_stats = path_stats  # type: ignore[method-assign]


def load_handler(name: str) -> Handler:
    module_name, _, function_name = name.replace("/", ".").rpartition(".")
    if not module_name or not function_name:
        raise RuntimeFault("MalformedHandlerName", f"Bad handler '{name}': not module.function")
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        message = f"Unable to import module '{module_name}': {error}"
        raise RuntimeFault("ImportModuleError", message) from None
    except SyntaxError as error:
        place = f'  File "{error.filename}" Line {error.lineno}\n    {error.text}'
        message = f"Syntax error in module '{module_name}': {error}"
        raise RuntimeFault("UserCodeSyntaxError", message, [place]) from None
    handler: Handler | None = getattr(module, function_name, None)
    if handler is None:
        message = f"Handler '{function_name}' missing on module '{module_name}'"
        raise RuntimeFault("HandlerNotFound", message)
    return handler


def call(handler: Handler, payload: bytes, context: LambdaContext) -> bytes:
    try:
        event = json.loads(payload or b"{}")
    except (ValueError, RecursionError) as error:
        raise RuntimeFault("UnmarshalError", f"Unable to unmarshal input: {error}") from None
    reply = handler(event, context)
    if isinstance(reply, bytes):
        return reply
    try:
        text = json.dumps(reply, default=decimal_as_number, ensure_ascii=False)
    except Exception as error:
        raise RuntimeFault("MarshalError", f"Unable to marshal response: {error}") from None
    return text.encode(errors="backslashreplace")  # For a lone surrogate, that is JSON's escape.


def decimal_as_number(value: object) -> int | float:
    """DynamoDB's numbers are Decimals, and Lambda lets a handler return them."""
    from decimal import Decimal

    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


def report(error: Exception, request_id: str) -> bytes:
    """Print the error, and return Lambda's document for it."""
    if isinstance(error, RuntimeFault):
        error_type, trace = error.error_type, error.trace
    else:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if frame.filename != __file__]
        error_type, trace = type(error).__name__, traceback.format_list(theirs)
    with suppress(OSError, ValueError):  # The handler may have closed it.
        print(f"[ERROR] {error_type}: {error}", file=sys.stderr)
        if trace:
            print("Traceback (most recent call last):\n", *trace, sep="", end="", file=sys.stderr)
    document = {
        "errorMessage": str(error),
        "errorType": error_type,
        "requestId": request_id,
        "stackTrace": trace,
    }
    return json.dumps(document).encode()


def main() -> int:
    # A byte here tells the server that a crash is the handler's, so that it must not try again.
    receipts = int(sys.argv.pop())
    os.set_inheritable(receipts, False)
    notice_every_edit(since_ns=int(sys.argv.pop()))
    api = HTTPConnection(os.environ["AWS_LAMBDA_RUNTIME_API"], timeout=None)

    def post(path: str, body: bytes) -> None:
        api.request("POST", f"/2018-06-01/runtime/{path}", body)
        api.getresponse().read()

    api.connect()  # Before the handler's folder can shadow a module that this needs.
    log_format = LogFormat()
    logging.basicConfig(stream=sys.stdout, level=os.environ.get("AWS_LAMBDA_LOG_LEVEL", "WARNING"))
    logging.getLogger().handlers[0].setFormatter(log_format)
    sys.path.insert(0, os.environ["LAMBDA_TASK_ROOT"])
    try:
        handler = load_handler(os.environ["_HANDLER"])
    except Exception as error:
        post("init/error", report(error, ""))
        return 1

    while True:
        api.request("GET", "/2018-06-01/runtime/invocation/next")
        invocation = api.getresponse()
        payload = invocation.read()
        os.write(receipts, b".")
        context = LambdaContext(invocation.headers)
        request_id = log_format.request_id = context.aws_request_id
        os.environ["_X_AMZN_TRACE_ID"] = invocation.headers["Lambda-Runtime-Trace-Id"]
        try:
            outcome, reply = "response", call(handler, payload, context)
        except Exception as error:
            outcome, reply = "error", report(error, request_id)
        post(f"invocation/{request_id}/{outcome}", reply)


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
