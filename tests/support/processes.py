"""Real `keepq` processes."""

import os
import signal
import subprocess
import sys
import tempfile
from urllib.parse import urlsplit

from keepq.testing.server import throwaway_master_key_file
from tests.support.forks import run_forked

KEEPQ = [sys.executable, "-m", "keepq"]
READY = "keepq ready on "


def _environment(arguments, env):
    """A node of a cluster gets a master key, unless `env` says otherwise."""
    env = env or {}
    if "KEEPQ_DATABASE" in env or any(str(each).startswith("--database") for each in arguments):
        env = {"KEEPQ_MASTER_KEY_FILE": str(throwaway_master_key_file())} | env
    return os.environ | env


def run_keepq(*arguments, cwd, env=None):
    """Run a command that is expected to end by itself."""
    done = run_forked(arguments, cwd=cwd, env=_environment(arguments, env))
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


class ServerProcess:
    """`keepq serve`, on a free port unless a flag or `env` gives one."""

    def __init__(self, *flags, cwd, env=None, command="serve", stdin=None):
        self._stderr = tempfile.TemporaryFile("a+")  # noqa: SIM115 (closed by close)
        self.process = subprocess.Popen(
            [*KEEPQ, command, *map(str, flags)],
            cwd=cwd,
            env=_environment(flags, {"KEEPQ_PORT": "0"} | (env or {})),
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            text=True,
        )

    def wait_until_ready(self):
        line = self.process.stdout.readline()
        assert line.startswith(READY), f"keepq did not start: {line}{self.log()}"
        self.url = line.removeprefix(READY).strip()
        self.port = urlsplit(self.url).port

    def client(self, service="sqs", **options):
        from keepq.testing.server import make_client

        return make_client(service, self.url, "us-east-1", **options)

    def log(self):
        self._stderr.seek(0)
        return self._stderr.read()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def terminate(self, number=signal.SIGTERM):
        """Send the signal and return the exit status."""
        self.process.send_signal(number)
        return self.process.wait(timeout=15)

    def close(self):
        self.kill()
        self.process.stdout.close()
        self._stderr.close()
