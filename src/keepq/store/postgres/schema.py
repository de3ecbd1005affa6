"""The SQL that this keepq installs, and the fence that keeps it off a database of another format.

`migrations/` holds the tables. Its files are numbered by format, and run once each. `functions/`
holds today's functions and their types, which replace the database's whenever they differ. A change
that the running nodes of an earlier release could not live with needs a new format.
"""

import hashlib
import re
from functools import cache
from importlib import resources


def _scripts(folder: str) -> dict[str, str]:
    files = (resources.files("keepq.store.postgres") / folder).iterdir()
    scripts = {file.name: file.read_text("utf-8") for file in files if file.name.endswith(".sql")}
    return dict(sorted(scripts.items()))


def _format_of(name: str) -> int:
    return int(name.partition("_")[0])


MIGRATIONS = [(_format_of(name), script) for name, script in _scripts("migrations").items()]
FORMAT = MIGRATIONS[-1][0]

_BY_NAME = _scripts("functions")
_FIRST, _LAST = _BY_NAME.pop("foundations.sql"), _BY_NAME.pop("tuning.sql")
FUNCTIONS = [_FIRST, *_BY_NAME.values(), _LAST]
FUNCTIONS_DIGEST = hashlib.sha256("".join(FUNCTIONS).encode()).hexdigest()

FENCE = f"keepq.format_{FORMAT}"
"""A view that every statement names, and so locks. An upgrade drops it, which waits for the
statements that are running, and makes all later ones fail."""

_QUERY_START = re.compile(r"\s*(?:(WITH)\b|(?=SELECT|INSERT|UPDATE|DELETE))")


@cache
def fenced(sql: str) -> str:
    start = _QUERY_START.match(sql)
    if start is None:
        return sql
    return f"WITH fence AS (TABLE {FENCE}){',' if start[1] else ''} {sql[start.end() :]}"
