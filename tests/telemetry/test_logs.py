import subprocess
import sys


def test_logged_text_can_neither_forge_a_line_nor_drive_the_terminal():
    code = r"""
import logging
from keepq.telemetry.logs import log_to_stderr
log_to_stderr()
text = "a\nFORGED \x1b[2J\u202e"
logging.getLogger("keepq.http").info("name %s", text, exc_info=ValueError(text))
"""
    log = subprocess.check_output([sys.executable, "-c", code], stderr=subprocess.STDOUT, text=True)
    record, *exception = log.splitlines()
    assert record.endswith(r"Z INFO name a\nFORGED \x1b[2J\u202e")
    assert exception == ["  ValueError: a", r"  FORGED \x1b[2J\u202e"]
