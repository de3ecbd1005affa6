import asyncio
import hashlib

import pytest

from keepq.base.clock import Clock
from keepq.base.limits import Limits
from keepq.services.lambda_.documents import Handler, Upload
from tests.services.lambda_.runtime.support import SERVER_URL, function_of, runner_of, zip_of


@pytest.fixture
def clock():
    return Clock(frozen=True)


@pytest.fixture
def zips():
    return {}


@pytest.fixture
async def runner(clock, zips):
    async def read_zip(sha256):
        return zips[sha256]

    tasks = asyncio.all_tasks()
    runner = runner_of(clock, Limits(max_workers=2), read_zip)
    runner.start(SERVER_URL)
    yield runner
    await runner.stop()
    assert asyncio.all_tasks() - tasks <= {asyncio.current_task()}


@pytest.fixture
def written(tmp_path):
    """Make a function from the source of one file."""

    def write(source, file="app.py", handler="app.handler", **settings):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(source)
        runtime = "python" if file.endswith(".py") else "node"
        return function_of(Handler(runtime, handler, str(tmp_path)), **settings)

    return write


@pytest.fixture
def uploaded(zips):
    def upload(runtime, files, **options):
        data = zip_of(files, **options)
        sha256 = hashlib.sha256(data).hexdigest()
        zips[sha256] = data
        return function_of(Upload(runtime, "app.handler", sha256, len(data)))

    return upload
