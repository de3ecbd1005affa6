"""One table of handlers, run by our loop and by AWS's own."""

import json
import re
import sys

import pytest

from keepq.services.lambda_.documents import Command, Handler
from tests.services.lambda_.runtime.support import function_of, invoke, write_files

pytest.importorskip("awslambdaric")

SOURCE = """
import collections, datetime, enum, logging, sys, time
from decimal import Decimal

Point = collections.namedtuple("Point", "x y")
Level = enum.IntEnum("Level", "LOW")
log = logging.getLogger("app")
log.warning("loading")

def caught():
    try:
        {}["key"]
    except KeyError:
        log.exception("caught")
        print()

def circle():
    items = [Decimal(1)]
    items.append(items)
    return items

def own_format():
    logging.root.handlers[0].setFormatter(logging.Formatter("%(aws_request_id)s %(message)s\\n"))
    log.error("mine")

def fail(error):
    raise error

def handler(event, context):
    return eval(event)
"""
REPLIES = [
    "None",
    "b'\\xff raw'",
    "{'a': [b'bytes', 'é☃', 1.5, True, (1, 2)], b'key': None, 1: 2, None: 3, 1.5: 4, False: 5}",
    "[b'\\xff']",
    "[Decimal('0.1234567890123456789012345'), Decimal('1.10'), Decimal('1E+30'), Decimal('-NaN')]",
    "[float('nan'), float('-inf'), 10**30]",
    "[Point(1, Point(2, 3)), Level.LOW, collections.OrderedDict(a=1)]",
    "{(1, 2): 3}",
    "{1, 2}",
    "bytearray(1)",
    "datetime.date(2020, 1, 1)",
    "circle()",
    "fail(ValueError('é\\ntwo'))",
    "fail(KeyError())",
    "[repr(context.client_context), repr(context.identity), context.w3c(), context.tenant_id]",
    "[type(context).__name__, logging.Formatter.converter is time.gmtime]",
]
LOGS = [
    "[log.log(level, 'at %s', level) for level in (5, 10, 20, 25, 30, 40, 50, 60)]",
    "log.error({'a': Decimal(1)})",
    "log.error('é\\ntwo', extra={'order': 7, 'none': None, 'level': 'mine'})",
    "log.error('%d', 'text') ",
    "fail(ValueError('no'))",
    "context.log('plain\\n')",
    "own_format()",
]
CLIENT_CONTEXT = '{"custom": {"k": 1}, "client": {"app_title": "t"}, "w3c": {"baggage": "b"}}'


def comparable(printed):
    text = re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME", printed.decode(errors="replace"))
    text = re.sub(r"[^\n]*LAMBDA_WARNING[^\n]*\n", "", text)  # About AWS's updates of its runtime.
    text = re.sub(r"(?m)^(START|END|REPORT|INIT_START|\{\"time\")\b.*\n", "", text)
    return re.sub(r"\n+", "\n", text)  # On a pipe, AWS's client ends no record of an exception.


async def both(runner, folder, handler, events, variables):
    variables = variables | {
        "AWS_EXECUTION_ENV": "AWS_Lambda_python{}.{}".format(*sys.version_info)
    }
    theirs = Command((sys.executable, "-m", "awslambdaric", handler), str(folder))
    outcomes = []
    for code in (Handler("python", handler, str(folder)), theirs):
        function = function_of(code, environment=variables)
        options = {"request_id": "r", "client_context": CLIENT_CONTEXT}
        results = {event: await invoke(runner, function, event, **options) for event in events}
        outcomes.append(
            {e: (r.status, r.payload, comparable(r.output_tail)) for e, r in results.items()}
        )
    return outcomes


@pytest.mark.parametrize(
    ("log_format", "level"), [("Text", ""), ("Text", "info"), ("JSON", "TRACE"), ("json", "LOUD")]
)
async def test_replies_errors_and_log_records_are_the_same(runner, tmp_path, log_format, level):
    write_files(tmp_path, {"app.py": SOURCE})
    variables = {"AWS_LAMBDA_LOG_FORMAT": log_format, "AWS_LAMBDA_LOG_LEVEL": level}
    events = ["caught()", *(REPLIES if not level else []), *LOGS]
    ours, theirs = await both(runner, tmp_path, "app.handler", events, variables)
    assert "loading" in ours["caught()"][2]
    # The frames of a record that cannot be formatted are in each client's own files.
    unformatted = [json.loads(each.pop(LOGS[3])[1])["errorMessage"] for each in (ours, theirs)]
    assert unformatted[0] == unformatted[1]
    assert ours == theirs


@pytest.mark.parametrize(
    ("handler", "source"),
    [
        ("lib/app.handler", "import missing_module"),
        ("lib/app.handler", "def handler(:"),
        ("lib.app.handler", ""),
        ("lib.app.handler", "raise KeyError(1)"),
        ("app", ""),
        ("time.handler", ""),
    ],
)
async def test_failures_to_load_are_the_same(runner, tmp_path, handler, source):
    write_files(tmp_path, {"lib/app.py": source})
    ours, theirs = await both(runner, tmp_path, handler, [""], {})
    assert ours[""][0] == "failed"
    assert ours == theirs
