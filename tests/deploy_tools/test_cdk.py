import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deploy_tools.conftest import QUIET

pytestmark = pytest.mark.timeout(900)

EXAMPLE = Path(__file__).parents[2] / "examples" / "cdk"
DEPLOY = "cdk deploy --require-approval=never"
SYNTHESIZED = "--app=cdk.out"
"""For an app that has not changed, which saves loading CDK's library again."""


def test_the_example_deploys_without_a_bootstrap_and_runs_three_at_once():
    command = [sys.executable, EXAMPLE / "run.py", "--messages=1500"]
    done = subprocess.run(command, env=os.environ | QUIET, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for line in ("sent 1,500 messages", "ConcurrentExecutions is 3.", "Nothing is left."):
        assert line in done.stdout


def test_bootstrap_deploy_diff_hotswap_watch_and_destroy(tools):
    shutil.copytree(EXAMPLE, tools.folder, dirs_exist_ok=True)
    tools.run("cdk bootstrap")
    tools.run(f"{DEPLOY} {SYNTHESIZED}")
    consumer = tools.outputs("Backlog")["ConsumerName"]
    assert "handled" in tools.invoke(consumer)
    assert "no changes" in tools.run(f"{DEPLOY} {SYNTHESIZED}")

    tools.edit("app.py", "seconds(120)", "seconds(90)")
    difference = tools.run("cdk diff --fail", status=1)
    assert "Timeout" in difference
    assert "Could not create a change set" not in difference
    tools.run(f"{DEPLOY} {SYNTHESIZED}")
    assert tools.client("lambda").get_function_configuration(FunctionName=consumer)["Timeout"] == 90

    tools.edit("consumer/index.py", "handled", "swapped")
    assert "hotswapped" in tools.run(f"{DEPLOY} --hotswap")
    assert "swapped" in tools.invoke(consumer)

    watch = tools.start("cdk watch")
    tools.wait_until(lambda: "Total time" in tools.output())
    tools.edit("consumer/index.py", "swapped", "watched")
    tools.wait_until(lambda: "watched" in tools.invoke(consumer))
    tools.wait_until(lambda: "START RequestId" in tools.output())
    tools.stop(watch)

    tools.run(f"cdk destroy --force {SYNTHESIZED}")
    tools.assert_nothing_is_left(but_stacks=["CDKToolkit"])
