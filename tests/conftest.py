import gc
import os
import re
import signal
from collections import Counter
from contextlib import ExitStack, closing
from functools import cache

import pytest
from botocore.hooks import EventAliaser

from tests.support.endpoint import Endpoint
from tests.support.metrics import Watched
from tests.support.postgres import NOT_DURABLE, PgBouncer, Postgres, find_program
from tests.support.processes import ServerProcess
from tests.support.waiting import findable

TEST_PACKAGES = "postgresql pgbouncer nodejs curl chromium-headless-shell firefox-esr"

# The default of 700 spends a tenth of the run on searching botocore's models for cycles.
gc.set_threshold(50_000)
# Every new client would work out the same event names again, for a sixth of its cost.
EventAliaser._alias_event_name = staticmethod(cache(EventAliaser(None)._alias_event_name))
# A shell starts background jobs with SIGINT ignored, and the tests' commands would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if any test is skipped")


def pytest_configure(config):
    config.addinivalue_line("markers", "sqlite_only: what it checks does not depend on the store")


def pytest_collection_modifyitems(items):
    def repeats_sqlite(item):
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        on_postgres = any(isinstance(value, str) and value == "postgres" for value in values)
        return on_postgres and item.get_closest_marker("sqlite_only")

    items[:] = [item for item in items if not repeats_sqlite(item)]


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in reasons.items():
        terminalreporter.line(f"{count} tests: {reason}", yellow=True)
    if any(re.search("not installed|needs Node", reason) for reason in reasons):
        terminalreporter.line(f"To run them on Debian: sudo apt install {TEST_PACKAGES}", bold=True)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


def _skip_without(program, package):
    if find_program(program) is None:
        pytest.skip(f"{package} is not installed")


@pytest.fixture(scope="session", autouse=True)
def _harmless_environment():
    """No test can reach AWS, or pick up the settings of whoever runs it."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "KEEPQ_", "PG")):
                patch.delenv(name)
        patch.setenv("AWS_ACCESS_KEY_ID", "testing")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("no_proxy", "*")
        yield


@pytest.fixture(scope="session")
def postgres():
    """One server for all the tests of a process. Those that stop one use `start_postgres`."""
    _skip_without("initdb", "PostgreSQL")
    _skip_without("pgbouncer", "PgBouncer")
    with Postgres(NOT_DURABLE) as postgres, postgres.keeping_sessions_warm():
        yield postgres


@pytest.fixture
def cleanup():
    """Closes a test's servers, last first, so that nodes stop before their databases."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def new_database(postgres, cleanup):
    """Make empty databases on the shared server, and return their URLs."""

    def create():
        url = postgres.create_database()
        cleanup.callback(postgres.drop_database, url)
        return url

    return create


@pytest.fixture
def borrow_database(postgres, cleanup):
    """Much cheaper than `new_database`, for tests that change nothing but keepq's data."""
    return lambda: cleanup.enter_context(postgres.lend_database())


@pytest.fixture
def database_url(new_database):
    return new_database()


@pytest.fixture
def start_postgres(cleanup):
    """Start servers for this test alone, with PostgreSQL's settings as keywords."""
    _skip_without("initdb", "PostgreSQL")
    return lambda **settings: cleanup.enter_context(Postgres(settings))


@pytest.fixture
def pgbouncer(postgres, cleanup):
    return cleanup.enter_context(PgBouncer(postgres))


@pytest.fixture
def store_kind():
    """Folders whose tests also run on "postgres" override this."""
    return "sqlite"


@pytest.fixture
def store_options(request, store_kind):
    """Turns a test's `data` directory, or None, into the options that choose a server's store.

    On PostgreSQL each directory stands for a database, and None for a new one.
    """
    if store_kind == "sqlite":
        return lambda data: {"data": data}
    borrow = request.getfixturevalue("borrow_database")
    database_for = cache(lambda data: borrow())
    return lambda data: {"database": borrow() if data is None else database_for(data)}


@pytest.fixture
def store_flags(store_options):
    """The same choice, for `serve`."""
    return lambda data: [f"--{name}={value}" for name, value in store_options(data).items()]


@pytest.fixture
def started_servers():
    return []


@pytest.fixture
def start_server(store_options, started_servers, cleanup):
    """Start servers in threads, with the options of `keepq.testing.Server`."""
    from keepq.testing import Server

    def start(data=None, **options):
        server = cleanup.enter_context(Server(**store_options(data), **options))
        started_servers.append(server)
        return cleanup.enter_context(findable(server))

    return start


@pytest.fixture
def endpoint(start_server, started_servers):
    """It closes before the servers stop, so that they wait for no invocation."""
    with closing(Endpoint(servers=started_servers)) as endpoint:
        yield endpoint


@pytest.fixture
def start_watched(start_server):
    return lambda **options: Watched(start_server(frozen=True, allow_code_upload=True, **options))


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def sqs(server):
    return server.client("sqs")


@pytest.fixture
def serve(tmp_path, cleanup):
    """Start `keepq serve` processes, which have `tmp_path` as their working directory."""

    def start(*flags, env=None):
        process = ServerProcess(*flags, cwd=tmp_path, env=env)
        cleanup.callback(process.close)
        process.wait_until_ready()
        return process

    return start
