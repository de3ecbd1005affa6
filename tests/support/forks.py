"""Runs `keepq` commands in forks of a process that has already imported them.

Those imports are most of what a command costs. Each fork has its own arguments, directory,
variables and streams. The interpreter's settings are shared, so a test of the locale, of a PYTHON*
variable or of what is imported needs `subprocess`.
"""

import atexit
import functools
import gc
import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib import import_module
from tempfile import TemporaryFile

_PRELOADED = [
    *("asyncpg", "botocore.auth", "botocore.httpsession", "botocore.session"),
    *("pydantic.type_adapter", "keepq.server"),
]
_TIMEOUT_S = 60


def run_forked(arguments, *, cwd, env, stdin=b""):
    """As `subprocess.run` with captured bytes."""
    input_end, feed_end = os.pipe()
    status_end, report_end = os.pipe()
    with (
        TemporaryFile("w+") as request,
        TemporaryFile() as stdout,
        TemporaryFile() as stderr,
        os.fdopen(status_end) as status,
    ):
        json.dump([[*map(str, arguments)], str(cwd), {k: str(v) for k, v in env.items()}], request)
        request.seek(0)
        files = [request.fileno(), report_end, input_end, stdout.fileno(), stderr.fileno()]
        socket.send_fds(_forker(), [b"."], files)
        os.close(input_end)
        os.close(report_end)
        with suppress(BrokenPipeError), os.fdopen(feed_end, "wb") as feed:
            feed.write(stdin)
        returncode = int(status.read())
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(arguments, returncode, stdout.read(), stderr.read())


@functools.cache
def _forker():
    """It ends when the socket closes."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", __file__, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
        )
    atexit.register(process.communicate)
    atexit.register(ours.close)
    return ours


def _fork_on_request(requests):
    commands = pkgutil.iter_modules(import_module("keepq.cli").__path__, "keepq.cli.")
    for name in [*_PRELOADED, *(module.name for module in commands)]:
        import_module(name)
    gc.freeze()  # Or each fork would copy every page as it exits.
    while files := socket.recv_fds(requests, 1, 5)[1]:
        child = os.fork()
        if child == 0:
            requests.close()
            _become_keepq(*files)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        with suppress(BrokenPipeError):
            os.write(files[1], str(status).encode())
        for file in files:
            os.close(file)


def _become_keepq(request_file, report_file, *streams):
    signal.alarm(_TIMEOUT_S)
    os.close(report_file)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    with os.fdopen(request_file) as request:
        sys.argv[1:], directory, variables = json.load(request)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(variables)
    time.tzset()
    sys.exit(import_module("keepq.cli").main())


if __name__ == "__main__":
    _fork_on_request(socket.socket(fileno=int(sys.argv[1])))
