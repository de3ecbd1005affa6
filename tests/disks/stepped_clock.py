"""`keepq`, with a wall clock that is off by the seconds in the file that WALL_CLOCK_FILE names."""

import os
import runpy
import time
from pathlib import Path


def shift_wall_clock(seconds_now):
    real_time_ns = time.time_ns
    time.time_ns = lambda: real_time_ns() + int(seconds_now() * 1e9)
    time.time = lambda: time.time_ns() / 1e9


if __name__ == "__main__":
    shift_wall_clock(lambda: int(Path(os.environ["WALL_CLOCK_FILE"]).read_text()))
    runpy.run_module("keepq", run_name="__main__")
