import subprocess

import pytest

from tests.support.processes import ServerProcess
from tests.support.waiting import eventually

CONFIG = """
[queues.jobs]
[functions.work]
handler = "app.handler"
{}
[[mappings]]
queue = "jobs"
function = "work"
"""


class Dev(ServerProcess):
    """`keepq dev`, with a developer who types and reads."""

    def __init__(self, folder, *flags):
        super().__init__(*flags, cwd=folder, command="dev", stdin=subprocess.PIPE)
        self._read_characters = 0

    def shows(self, text):
        """Waits for it, and returns all that came since the last text that was waited for."""
        start = self._read_characters
        try:
            eventually(lambda: text in self.log()[start:])
        except AssertionError:
            pytest.fail(f"{text!r} never came after:\n{self.log()[start:]}")
        self._read_characters = self.log().index(text, start) + len(text)
        return self.log()[start : self._read_characters]

    def type(self, line):
        print(line, file=self.process.stdin, flush=True)

    def send(self, body):
        self.sqs.send_message(QueueUrl="jobs", MessageBody=body)


@pytest.fixture
def start_dev(tmp_path, cleanup):
    def start(*flags, settings=""):
        (tmp_path / "keepq.toml").write_text(CONFIG.format(settings))
        dev = Dev(tmp_path, *flags)
        cleanup.callback(dev.process.stdin.close)
        cleanup.callback(dev.close)
        dev.wait_until_ready()
        dev.sqs = dev.client()
        return dev

    return start
