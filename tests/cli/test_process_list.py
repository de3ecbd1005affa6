import subprocess
import sys

import pytest

HIDE = """
import sys
from keepq.cli.process_list import hide_argument
hide_argument(sys.argv[1].partition("=")[2])
print(open("/proc/self/cmdline").read().split("\\0")[3:-1], sys.argv[1:])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux says where the arguments are.")
def test_a_value_is_blanked_for_others_only():
    arguments = ["--database=password=x", "--port"]
    shown = subprocess.check_output([sys.executable, "-c", HIDE, *arguments], text=True)
    assert shown == f"{['--database=**********', '--port']} {arguments}\n"
