import re
import subprocess
import sys

from tests.examples.test_examples import EXAMPLES


def orders_in(printed):
    """Those that were placed, shipped and confirmed."""
    steps = (r"placing order (\d)", r"shipping order (\d)", r"order (\d) is on its way")
    return ["".join(re.findall(step, printed)) for step in steps]


def test_a_stopped_service_catches_up_on_the_events_that_it_missed():
    run = [sys.executable, EXAMPLES / "microservices" / "run.py"]
    finished = subprocess.run(run, capture_output=True, text=True, timeout=110)
    assert finished.returncode == 0, finished.stdout + finished.stderr

    together, alone, again, summary = finished.stdout.split("\n\n")
    assert orders_in(together) == ["12", "12", "12"]
    assert orders_in(alone) == ["34567", "", ""]
    assert "5 events wait" in alone
    assert orders_in(again) == ["", "34567", "34567"]
    assert summary == "All 7 orders are shipped, with 0 dead letters.\n"
