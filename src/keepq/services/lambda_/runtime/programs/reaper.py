"""Cleans up after the server, however it ends. Its only argument is a folder to remove.

A line `+N` on standard input names a process group to kill, and `-N` takes that back. It acts
on a blank line or at the end of the input, which comes when the server dies.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress


def main() -> None:
    # A supervisor may signal all of the server's processes at once, and this one must go last.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    groups = set()
    for line in sys.stdin:
        if line.startswith("+"):
            groups.add(int(line[1:]))
        elif line.startswith("-"):
            groups.discard(int(line[1:]))
        else:
            break
    for group in groups:
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    shutil.rmtree(sys.argv[1], ignore_errors=True)


if __name__ == "__main__":
    main()
