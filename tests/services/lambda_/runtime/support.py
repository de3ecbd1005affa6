import io
import json
import stat
import uuid
import zipfile
from types import SimpleNamespace

import psutil

from keepq.auth.credentials import Credentials
from keepq.base.address import Address
from keepq.services.lambda_.documents import Program, Runnable
from keepq.services.lambda_.runtime.runner import Runner
from keepq.telemetry.counters import CounterTable, FunctionCounters
from keepq.telemetry.output import Output, Printed

SERVER_URL = "http://127.0.0.1:9"


def function_of(code, name="work", **settings):
    address = Address("000000000000", "eu-west-1", name)
    arn = f"arn:aws:lambda:eu-west-1:000000000000:function:{name}"
    program = Program(code=code, **{"timeout_s": 20, **settings})
    return Runnable(address=address, function_id=1, version="$LATEST", arn=arn, program=program)


async def invoke(runner, function, event=None, **options):
    options.setdefault("request_id", str(uuid.uuid4()))
    return await runner.invoke(function, json.dumps(event).encode(), **options)


async def reply(runner, function, event=None, **options):
    result = await invoke(runner, function, event, **options)
    assert result.status == "succeeded", result
    return json.loads(result.payload)


async def error(runner, function, event=None, **options):
    result = await invoke(runner, function, event, **options)
    assert result.status == "failed", result
    return json.loads(result.payload)


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def zip_of(files=(), links=(), mode=0o644):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for kind, entries in ((stat.S_IFLNK, links), (stat.S_IFREG, files)):
            for name, content in dict(entries).items():
                entry = zipfile.ZipInfo(name)
                entry.external_attr = (kind | mode) << 16
                archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return data.getvalue()


class KeptOutput(Output):
    def __init__(self, clock):
        super().__init__(clock)
        self._records = []
        self.listeners.append(self._records.append)

    def lines(self, function):
        return [
            SimpleNamespace(request_id=record.request_id, text=text)
            for record in self._records
            if isinstance(record, Printed) and record.stream.function == function
            for text in record.lines
        ]


def runner_of(clock, limits, read_zip=None):
    return Runner(
        clock,
        limits,
        counters=CounterTable(FunctionCounters),
        output=KeptOutput(clock),
        read_zip=read_zip,
        read_program=lambda function: function.program,
        read_variables=lambda function, program: program.environment,
        issue_credentials=_any_credentials,
    )


def _any_credentials(function):
    return Credentials("id", "secret", "token", expires_at_ms=2**62)
