"""A master key for test servers on PostgreSQL, which do not start without one."""

import atexit
import base64
import functools
import os
import tempfile
from pathlib import Path


@functools.cache
def throwaway_master_key_file() -> Path:
    """One for the whole process, so that its servers can share a database."""
    descriptor, name = tempfile.mkstemp(prefix="keepq-", suffix=".key")
    with os.fdopen(descriptor, "wb") as file:
        file.write(base64.b64encode(os.urandom(32)))
    path = Path(name)
    atexit.register(path.unlink, missing_ok=True)
    return path
