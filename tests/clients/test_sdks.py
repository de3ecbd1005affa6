"""Each story is written in its SDK's own language, and makes its own checks."""

import pytest

from tests.clients.support import INSTALLED, PYTHON, SOURCES


@pytest.mark.parametrize("story", ["Batches", "Heartbeats", "BinaryAttributes", "TypedErrors"])
def test_go(run, story):
    done = run(INSTALLED / "go/stories", "-test.v", f"-test.run=^Test{story}$")
    assert f"--- PASS: Test{story}" in done.stdout


@pytest.mark.parametrize(
    "story",
    [
        "batches",
        "heartbeats",
        "binaryAttributes",
        "numbersKeepTheirChecksum",
        "asyncBatchManager",
        "typedErrors",
    ],
)
def test_java(run, story):
    classes = f"{INSTALLED}/java:{INSTALLED}/java/lib/*"
    run("java", "-XX:TieredStopAtLevel=1", "-cp", classes, "Stories", story)


@pytest.mark.parametrize("story", ["batches", "heartbeats", "binaryAttributes", "typedErrors"])
def test_node(run, story):
    run("node", INSTALLED / "node/stories.js", story)


@pytest.mark.parametrize("config_file", ["limits.purge_interval_seconds = 60"], ids=["aws_purges"])
@pytest.mark.parametrize("story", ["life_cycle", "fifo_and_dead_letters", "errors"])
def test_botocore_that_speaks_query(run, story):
    run(INSTALLED / "query/bin/python", SOURCES / "query/stories.py", story)


@pytest.mark.parametrize("story", ["retries_and_late_acknowledgement", "fifo"])
def test_aiobotocore(run, story):
    run(PYTHON, SOURCES / "python/aiobotocore_stories.py", story)


def test_the_extended_client_passes_5_mb_by_reference(run):
    run(PYTHON, SOURCES / "python/large_payload.py")
