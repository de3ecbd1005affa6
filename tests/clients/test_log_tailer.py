"""awslogs, following a function as it prints."""

import subprocess

import pytest

from tests.clients.support import INSTALLED, lines, wait_until


@pytest.fixture
def config_file(tmp_path):
    (tmp_path / "app.py").write_text(
        "def handler(event, context):\n    print('got', event['Records'][0]['body'])\n"
    )
    return """
[queues.jobs]

[functions.work]
handler = "app.handler"

[[mappings]]
queue = "jobs"
function = "work"
"""


def test_each_line_is_shown_once_as_it_comes(server, sqs, run, client_env, tmp_path):
    def awslogs(command, *arguments):
        program = INSTALLED / "python/bin/awslogs"
        return program, command, "--aws-endpoint-url", server.url, *arguments

    def printed():
        return [line for line in lines(shown) if line.startswith("got")]

    group, shown = "/aws/lambda/work", tmp_path / "shown"
    sqs.send_message(QueueUrl="jobs", MessageBody="one")
    wait_until(lambda: group in run(*awslogs("groups")).stdout)
    follow = awslogs("get", group, "ALL", "--watch", "--no-group", "--no-stream")
    with shown.open("w") as file, subprocess.Popen(follow, env=client_env, stdout=file) as tailer:
        try:
            wait_until(printed)
            sqs.send_message(QueueUrl="jobs", MessageBody="two")
            wait_until(lambda: shown.read_text().count("REPORT") >= 2)
        finally:
            tailer.kill()
    assert printed() == ["got one", "got two"]
    assert "[$LATEST]" in run(*awslogs("streams", group)).stdout
    found = run(*awslogs("get", group, "--filter-pattern", "got -one")).stdout
    assert "got two" in found and "got one" not in found
