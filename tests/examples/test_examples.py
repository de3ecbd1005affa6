"""Each example, run as its make target runs it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.support.postgres import find_program

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name, *flags):
    finished = subprocess.run(
        [sys.executable, EXAMPLES / name / "run.py", *flags],
        env=os.environ | {"AWS_EC2_METADATA_DISABLED": "true"},
        capture_output=True,
        text=True,
        timeout=110,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def test_fifo_concurrency_follows_the_groups_that_can_be_seen():
    printed = run_example("fifo_concurrency", "--quick", "--only=3")

    assert "every group in order" in printed
    # The look-ahead is 200 and the first group has 400: twenty batches of ten go first.
    assert int(re.search(r"group 2 waited .* for (\d+) batches", printed)[1]) >= 20


def test_a_corrupt_image_is_dead_lettered_with_its_exception_and_redriven(tmp_path):
    before, after = run_example("thumbnails", "--output", tmp_path).split("Repairing")

    assert re.findall(r"(\S+): no thumbnail", before) == ["branches.jpg"]
    assert re.findall(r"(\S+) is in the dead-letter queue", before) == ["branches.jpg"]
    assert "OSError: image file is truncated" in before
    assert "app.py" in before
    assert "no thumbnail" not in after
    sizes = []
    for path in (tmp_path / "thumbnails").iterdir():
        with Image.open(path) as thumbnail:
            sizes.append(thumbnail.size)
    assert sizes == [(256, 192)] * 4


@pytest.mark.skipif(find_program("node") is None, reason="Node is not installed")
def test_the_tests_in_node_pass():
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    finished = subprocess.run(
        ["node", "--test", "--test-reporter=tap"],
        cwd=EXAMPLES / "node_tests",
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        timeout=110,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "# pass 2" in finished.stdout
