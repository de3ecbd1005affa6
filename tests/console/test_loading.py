import subprocess
import sys


def test_the_console_loads_in_a_process_that_has_imported_none_of_it():
    """Other tests import single pages, which can hide a cycle of imports."""
    subprocess.run([sys.executable, "-c", "import keepq.console.app"], check=True)
