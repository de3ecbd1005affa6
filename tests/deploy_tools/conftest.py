"""Real deploy tools and a server with keys. `make test-deploy-tools` installs and confines them."""

import os
import signal
import subprocess
import time
from contextlib import suppress

import pytest

from tests.support.accounts import ADMIN_KEY
from tests.support.processes import KEEPQ

KEYS = {"KEEPQ_ADMIN_ACCESS_KEY_ID": ADMIN_KEY[0], "KEEPQ_ADMIN_SECRET_ACCESS_KEY": ADMIN_KEY[1]}
QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "CDK_DISABLE_CLI_TELEMETRY": "true",
    "CDK_DISABLE_VERSION_CHECK": "true",
    "JSII_SILENCE_WARNING_DEPRECATED_NODE_VERSION": "1",
    "SAM_CLI_TELEMETRY": "0",
    "SLS_TELEMETRY_DISABLED": "1",
    "SLS_NOTIFICATIONS_MODE": "off",
    "NO_COLOR": "1",
}


@pytest.fixture(scope="session", autouse=True)
def _only_loopback():
    links = subprocess.check_output(["ip", "-oneline", "link", "show", "up"], text=True)
    if [line.split()[1] for line in links.splitlines()] != ["lo:"]:
        pytest.fail("These tools must reach nothing but loopback. Run `make test-deploy-tools`.")


class Tools:
    """Runs each through `keepq exec`, in a project's folder, with an empty home."""

    def __init__(self, server, folder, cleanup):
        self.server, self.folder, self._cleanup = server, folder / "project", cleanup
        self.folder.mkdir()
        (folder / "home").mkdir()
        (folder / "home" / ".cdk.json").write_text('{"notices": false}')
        own = {"HOME": str(folder / "home"), "KEEPQ_ENDPOINT": server.url, "PYTHONUNBUFFERED": "1"}
        self.environment = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8"} | own | KEYS | QUIET
        self._log = folder / "output.txt"

    def start(self, command):
        with self._log.open("w") as log:
            process = subprocess.Popen(
                [*KEEPQ, "exec", "--endpoint", self.server.url, "--", *command.split()],
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._cleanup.callback(self.stop, process)
        return process

    def stop(self, process):
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def run(self, command, status=0):
        assert self.start(command).wait(300) == status, self.output() + self.server.log()
        return self.output()

    def output(self):
        return self._log.read_text()

    def wait_until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, self.output() + self.server.log()
            time.sleep(0.2)

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def client(self, service):
        return self.server.client(
            service, aws_access_key_id=ADMIN_KEY[0], aws_secret_access_key=ADMIN_KEY[1]
        )

    def outputs(self, name):
        [stack] = self.client("cloudformation").describe_stacks(StackName=name)["Stacks"]
        return {each["OutputKey"]: each["OutputValue"] for each in stack["Outputs"]}

    def invoke(self, function):
        reply = self.client("lambda").invoke(FunctionName=function, Payload='{"Records": []}')
        return reply["Payload"].read().decode()

    def assert_handled(self, outputs, line):
        self.client("sqs").send_message(QueueUrl=outputs["QueueUrl"], MessageBody="coffee")
        self.wait_for_log(outputs, line)

    def wait_for_log(self, outputs, line):
        logs, group = self.client("logs"), f"/aws/lambda/{outputs['FunctionName']}"

        def is_logged():
            with suppress(logs.exceptions.ResourceNotFoundException):
                return line in str(logs.filter_log_events(logGroupName=group)["events"])

        self.wait_until(is_logged)

    def assert_nothing_is_left(self, but_stacks=()):
        stacks = self.client("cloudformation").describe_stacks()["Stacks"]
        assert [each["StackName"] for each in stacks] == list(but_stacks)
        assert "QueueUrls" not in self.client("sqs").list_queues()
        assert self.client("lambda").list_functions()["Functions"] == []
        assert self.client("lambda").list_event_source_mappings()["EventSourceMappings"] == []
        assert self.client("sns").list_topics()["Topics"] == []
        assert self.client("events").list_rules()["Rules"] == []
        assert self.client("scheduler").list_schedules()["Schedules"] == []
        roles = [each["RoleName"] for each in self.client("iam").list_roles()["Roles"]]
        assert [name for name in roles if not name.startswith("cdk-")] == []
        assert "Traceback" not in self.server.log()


@pytest.fixture
def tools(serve, tmp_path, cleanup):
    return Tools(serve("--allow-code-upload", env=KEYS), tmp_path, cleanup)
