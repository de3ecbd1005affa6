"""Throw-away PostgreSQL and PgBouncer servers on loopback, from the installed binaries."""

import asyncio
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import asyncpg
import psutil

from tests.support.waiting import eventually

USER = "tester"
NOT_DURABLE = {"fsync": "off", "full_page_writes": "off"}
"""Settings for a server that nobody crashes or times."""
_PATIENCE_S = 30
_SESSION_POOL = {
    "pool_mode": "session",
    "default_pool_size": 60,
    "server_round_robin": 0,
    # DISCARD ALL would also drop the plans of functions.
    "server_reset_query": "DEALLOCATE ALL; UNLISTEN *; RESET ALL; SELECT pg_advisory_unlock_all()",
}
_RESET = """
    DO $$
    DECLARE
        name text;
    BEGIN
        PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND pid <> pg_backend_pid()
            AND state <> 'idle' AND query NOT LIKE 'DEALLOCATE ALL%';
        IF to_regclass('keepq.store') IS NULL THEN
            RETURN;
        END IF;
        FOR name IN SELECT tablename FROM pg_tables
            WHERE schemaname = 'keepq' AND tablename NOT IN ('format', 'store')
        LOOP
            EXECUTE format('DELETE FROM keepq.%I', name);
        END LOOP;
        UPDATE keepq.store SET revision = 0, secret = sha256(secret);
        PERFORM setval('keepq.message_sequence', 1, false);
    END $$
"""


def find_program(name):
    """Debian keeps the server's programs off the PATH, in a directory for each version."""
    versions = Path("/usr/lib/postgresql").glob("*/bin")
    newest_first = sorted(versions, key=lambda path: float(path.parent.name), reverse=True)
    places = [*os.get_exec_path(), *map(str, newest_first), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(places))


def sql(url, query, *arguments):
    """The rows of one statement. It runs in a thread, so the caller may have an event loop."""

    async def fetch():
        connection = await asyncpg.connect(url, timeout=_PATIENCE_S, statement_cache_size=0)
        try:
            return await connection.fetch(query, *arguments)
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, fetch()).result()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class _Daemon:
    """A child process with a directory and a port. `with` starts it, and removes all of it."""

    _STOP_SIGNAL = signal.SIGTERM

    def __init__(self, password, parent_directory=None):
        self.password = password
        self.port = _free_port()
        self.process = None
        self.directory = Path(tempfile.mkdtemp(prefix="keepq-postgres-", dir=parent_directory))
        self._run_options = {"cwd": self.directory, "env": {"LC_ALL": "C", "PGPASSWORD": password}}
        if os.geteuid() == 0:  # Neither program runs as root.
            nobody = pwd.getpwnam("nobody")
            self._run_options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self._hand_over(self.directory)

    def __enter__(self):
        try:
            self._prepare()
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception):
        self.close()

    def url(self, database="postgres"):
        return f"postgresql://{USER}:{self.password}@127.0.0.1:{self.port}/{database}"

    def write(self, name, text):
        """Make a file that only the server's user can read, and return its path."""
        path = self.directory / name
        path.write_text(text)
        path.chmod(0o600)
        self._hand_over(path)
        return path

    def log(self):
        return (self.directory / "log").read_text()

    def start(self):
        with (self.directory / "log").open("a") as log:
            self.process = psutil.Popen(
                self._command(), stdout=log, stderr=log, **self._run_options
            )
        eventually(self._is_ready)

    def stop(self):
        if self.process is not None and self.process.poll() is None:
            self.process.send_signal(self._STOP_SIGNAL)
            self.process.wait(_PATIENCE_S)

    def restart(self):
        self.stop()
        self.start()

    def kill(self):
        """End all its processes at once, with no goodbye to clients."""
        self.process.suspend()  # Or it would fork more, or tell its children to say goodbye.
        children = self.process.children()
        for process in [*children, self.process]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        eventually(lambda: not any(map(_is_alive, children)))

    def close(self):
        if self.process is not None and self.process.poll() is None:
            self.kill()
        self._release()
        shutil.rmtree(self.directory)

    def _release(self):
        """Give back what a killed server holds outside its directory."""

    def _hand_over(self, path):
        os.chown(path, self._run_options.get("user", -1), self._run_options.get("group", -1))

    def _is_ready(self):
        assert self.process.poll() is None, self.log()
        try:
            return bool(sql(self.url(), "SELECT 1"))
        except (OSError, asyncpg.CannotConnectNowError, asyncpg.PostgresConnectionError):
            return False


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Postgres(_Daemon):
    """A server with PostgreSQL's default settings, but for `settings`. `USER` is a superuser."""

    _STOP_SIGNAL = signal.SIGINT  # A fast shutdown, which does not wait for clients to leave.

    def __init__(self, settings=None, *, parent_directory=None, standby_of=None, synchronous=True):
        super().__init__(
            standby_of.password if standby_of else secrets.token_hex(12), parent_directory
        )
        self.settings = dict(settings or {})
        self.data = self.directory / "data"
        self._primary = standby_of
        self._synchronous = synchronous
        self._programs = Path(find_program("initdb")).resolve().parent
        self._spare_databases = []
        self._known_types = {}
        self._session_pool = None

    def create_database(self):
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex}"  # A promoted standby has its primary's databases too.
        sql(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url):
        sql(self.url(), f"DROP DATABASE IF EXISTS {url.rpartition('/')[2]} WITH (FORCE)")

    @contextmanager
    def lend_database(self):
        """The URL of a database with no data. Its schema is reused, so leave that as it is."""
        url = self._spare_databases.pop() if self._spare_databases else self.create_database()
        self._known_types.setdefault(url.rpartition("/")[2], {})
        yield url
        sql(self._session_pool.in_front_of(url) if self._session_pool else url, _RESET)
        self._spare_databases.append(url)

    @contextmanager
    def keeping_sessions_warm(self):
        """Within it, this process reuses the sessions and types of lent databases.

        A new session compiles keepq's functions and asyncpg looks up its types, which is most of
        what a short test would cost. PgBouncer keeps the sessions. It gives each client one to
        itself, so keepq is told that it has a direct connection, and takes the same paths.
        """
        from keepq.store.postgres import connections

        connect, look_up = asyncpg.connect, asyncpg.Connection._introspect_types
        is_behind_pooler = connections._behind_pooler

        def rerouted(dsn=None, **options):
            if options.get("port") == self.port and options["database"] in self._known_types:
                options["port"] = pool.port
            return connect(dsn, **options)

        async def unless_rerouted(connection):
            return connection._addr[1] != pool.port and await is_behind_pooler(connection)

        async def remembered(connection, oids, timeout_s):
            is_lent = connection._addr[1] == pool.port
            known = self._known_types[connection._params.database] if is_lent else {}
            if (key := frozenset(oids)) not in known:
                types, statement = await look_up(connection, oids, timeout_s)
                known[key] = types, SimpleNamespace(name=statement.name)
            return known[key]

        with (
            PgBouncer(self, _SESSION_POOL) as pool,
            patch.object(asyncpg, "connect", rerouted),
            patch.object(asyncpg.Connection, "_introspect_types", remembered),
            patch.object(connections, "_behind_pooler", unless_rerouted),
        ):
            self._session_pool = pool
            yield

    def standby(self, *, synchronous=True):
        """Another server, for `with`. Every commit here waits for a synchronous one."""
        parent = self.directory.parent
        return Postgres(
            self.settings, parent_directory=parent, standby_of=self, synchronous=synchronous
        )

    def wait_for_standby(self):
        """Until it has all that is committed now."""
        [(written,)] = sql(self.url(), "SELECT pg_current_wal_lsn()")
        caught_up = "SELECT 1 FROM pg_stat_replication WHERE flush_lsn >= $1"
        eventually(lambda: sql(self.url(), caught_up, written))

    def dump(self, url):
        """Returns a function that puts keepq's schema back as it is now."""
        file = f"{uuid.uuid4().hex}.dump"

        def run(program, *flags):
            command = [self._programs / program, f"--dbname={url}", *flags]
            subprocess.run(command, check=True, **self._run_options)

        run("pg_dump", "--format=custom", "--schema=keepq", f"--file={file}")
        return lambda: run("pg_restore", "--clean", "--single-transaction", file)

    def promote(self):
        assert sql(self.url(), "SELECT pg_promote()")[0][0]

    def cpu_s(self):
        """Of all its processes, including those that have ended."""
        total_s = 0.0
        for process in [self.process, *self.process.children()]:
            with suppress(psutil.NoSuchProcess):
                times = process.cpu_times()
                total_s += times.user + times.system + times.children_user + times.children_system
        return total_s

    def __enter__(self):
        super().__enter__()
        if self._primary is not None and self._synchronous:
            try:
                self._primary._wait_for_commits_on_standby()
            except BaseException:
                self.close()
                raise
        return self

    def _wait_for_commits_on_standby(self):
        sql(self.url(), "ALTER SYSTEM SET synchronous_standby_names = '*'")
        sql(self.url(), "SELECT pg_reload_conf()")
        in_step = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"
        eventually(lambda: sql(self.url(), in_step))

    def _prepare(self):
        if self._primary is None:
            # SCRAM would add milliseconds to each of the tests' many connections.
            password = f"--pwfile={self.write('password', self.password)}"
            self._run("initdb", "--auth=md5", password, "--encoding=UTF8", "--locale=C")
        else:
            source = ["--host=127.0.0.1", f"--port={self._primary.port}"]
            self._run("pg_basebackup", *source, "--write-recovery-conf", "--checkpoint=fast")

    def _run(self, program, *flags):
        common = [f"--pgdata={self.data}", f"--username={USER}", "--no-sync"]
        done = subprocess.run(
            [self._programs / program, *common, *flags],
            capture_output=True,
            text=True,
            **self._run_options,
        )
        assert done.returncode == 0, done.stderr

    def _command(self):
        settings = self.settings | {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "dynamic_shared_memory_type": "mmap",  # In its directory, so a kill leaves none.
        }
        flags = [f"--{name}={value}" for name, value in settings.items()]
        return [self._programs / "postgres", "-D", self.data, *flags]

    def _release(self):
        lock_file = self.data / "postmaster.pid"
        lines = lock_file.read_text().splitlines() if lock_file.exists() else []
        if len(lines) > 6:  # The seventh has the key and id of its System V memory segment.
            subprocess.run(["ipcrm", "-m", lines[6].split()[1]], check=True)


class PgBouncer(_Daemon):
    """In transaction mode, in front of every database of a server."""

    def __init__(self, postgres, settings=None):
        super().__init__(postgres.password)
        self._postgres = postgres
        self._settings = settings or {}

    def in_front_of(self, database_url):
        return self.url(database_url.rpartition("/")[2])

    def _prepare(self):
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "md5",
            "auth_file": self.write("users", f'"{USER}" "{self.password}"\n'),
            "pool_mode": "transaction",
            # Few connections, taken in turn, expose any reliance on a session's state.
            "default_pool_size": 4,
            "server_round_robin": 1,
        } | self._settings
        lines = [
            "[databases]",
            f"* = host=127.0.0.1 port={self._postgres.port}",
            "[pgbouncer]",
            *(f"{name} = {value}" for name, value in settings.items()),
        ]
        self.write("pgbouncer.ini", "\n".join(lines) + "\n")

    def _command(self):
        return [find_program("pgbouncer"), self.directory / "pgbouncer.ini"]
