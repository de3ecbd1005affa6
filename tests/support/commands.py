"""Runs real command processes."""

import json
import os
import subprocess
from contextlib import contextmanager
from subprocess import PIPE

import pytest

from tests.support.forks import run_forked
from tests.support.processes import KEEPQ


def only_on(deployment):
    return pytest.mark.parametrize("deployment", [deployment])


class Commands:
    def __init__(self, url, directory, key=None):
        key_id, secret = key or ("", "")
        self._directory = directory
        self._env = os.environ | {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": key_id,
            "AWS_SECRET_ACCESS_KEY": secret,
        }

    @contextmanager
    def start(self, *arguments, **streams):
        streams = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE} | streams
        command = [*KEEPQ, *arguments]
        with subprocess.Popen(command, cwd=self._directory, env=self._env, **streams) as process:
            try:
                yield process
            except BaseException:  # Or leaving the block would wait for it.
                process.kill()
                raise

    def run(self, *arguments, stdin=b"", status=0):
        """Its standard output and error."""
        done = run_forked(arguments, cwd=self._directory, env=self._env, stdin=stdin)
        assert done.returncode == status, done.stderr.decode()
        return done.stdout.decode(), done.stderr.decode()

    def rows(self, *arguments, **options):
        output, _ = self.run(*arguments, "--json", **options)
        return [json.loads(line) for line in output.splitlines()]

    def complaint(self, *arguments, **options):
        _, errors = self.run(*arguments, status=1, **options)
        (line,) = errors.splitlines()
        return line


def lines_of(bodies, **members):
    return "".join(json.dumps({"Body": body, **members}) + "\n" for body in bodies).encode()
