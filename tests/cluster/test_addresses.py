"""Connection strings as people paste them, and the starts that must be refused."""

import asyncio
import socket

import pytest

from keepq.base.errors import StartupError
from keepq.store.postgres.address import parse_address
from keepq.store.postgres.database import Database
from tests.support.postgres import sql
from tests.support.processes import run_keepq


def passed(text):
    return parse_address(text).parameters


async def first_value(url, query):
    database = await Database.open(url)
    try:
        return (await database.fetch(query))[0][0]
    finally:
        await database.close()


@pytest.mark.parametrize("password", ["p@ss", "a/b?c#d", "a:b,c", "100%", "a+b c", "[é]&x=1"])
def test_a_password_needs_no_escaping(password):
    text = f"postgres://me:{password}@db:6432/app?application_name=a@b"
    assert passed(text) == {
        "user": "me",
        "password": password,
        "dbname": "app",
        "application_name": "a@b",
        "host": "db",
        "port": "6432",
        "sslmode": "prefer",
    }
    assert parse_address(text).hosts == (("db", 6432),)


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("postgresql://a:1,[::1]:2,c/app", [("a", 1), ("::1", 2), ("c", None)]),
        ("postgresql+asyncpg://%2Frun%2Fpg/app", [("/run/pg", None)]),
        ("jdbc:postgresql:///app?host=a,b&port=7", [("a", 7), ("b", 7)]),
        (" host = a,b port=1,2 dbname=app\r\n", [("a", 1), ("b", 2)]),
        ("dbname=app", [(None, None)]),
    ],
)
def test_hosts_are_read_in_every_form(text, hosts):
    assert list(parse_address(text).hosts) == hosts


def test_words_may_be_quoted_and_escaped():
    assert passed(r"user=me password='it\'s two'")["password"] == "it's two"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("mysql://me:hunter2@db/app", "postgresql://"),
        ("postgres://me:hunter2@db/app?sslmod=require", "sslmod. Remove it. Did you mean sslmode"),
        ("postgres://me:hunter2/app", "name:port"),
        ("postgres://me:hunter2@db:99999/app", "65535"),
        ("postgres://me:hunter2@db?target_session_attrs=standby", "read-write"),
        ("postgres://db?sslmode=disable&channel_binding=require", "needs TLS"),
        ("host=db password=my hunter2=x", "after the password"),
    ],
)
def test_a_refusal_gives_the_reason_and_not_the_password(text, reason):
    with pytest.raises(StartupError, match=reason) as refusal:
        parse_address(text)
    assert "hunter2" not in str(refusal.value)


async def test_a_providers_string_works_past_a_silent_and_a_closed_host(database_url):
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hosts = "".join(f"127.0.0.1:{each.getsockname()[1]}," for each in (silent, closed))
        url = database_url.replace("@", "@" + hosts) + (
            "?sslmode=prefer&connect_timeout=600&channel_binding=prefer&pgbouncer=true"
            "&target_session_attrs=read-write&options=-c%20work_mem%3D7MB"
        )
        assert await first_value(url, "SHOW work_mem") == "7MB"


async def test_nodes_that_start_together_migrate_once(database_url):
    starts = [first_value(database_url, "SELECT count(*) FROM keepq.format") for _ in range(5)]
    assert await asyncio.gather(*starts) == [1] * 5


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize(
    ("setting", "unsafe", "safe"),
    [
        ("synchronous_commit", "off", "on"),
        ("default_transaction_isolation", "serializable", "read committed"),
    ],
)
def test_unsafe_defaults_are_overridden(request, database_url, pooled, setting, unsafe, safe):
    sql(database_url, f"ALTER DATABASE {database_url.split('/')[-1]} SET {setting} = '{unsafe}'")
    url = request.getfixturevalue("pgbouncer").in_front_of(database_url) if pooled else database_url
    assert asyncio.run(first_value(url, f"SHOW {setting.removeprefix('default_')}")) == safe


def test_a_newer_format_is_refused(database_url):
    asyncio.run(first_value(database_url, "UPDATE keepq.format SET version = 999 RETURNING 1"))
    with pytest.raises(StartupError, match=r"format 999.*newer keepq"):
        asyncio.run(Database.open(database_url))


def test_a_database_that_is_not_utf8_is_refused(postgres, cleanup):
    sql(postgres.url(), "CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    cleanup.callback(postgres.drop_database, postgres.url("latin"))
    with pytest.raises(StartupError, match="LATIN1"):
        asyncio.run(Database.open(postgres.url("latin")))


@pytest.mark.parametrize("flags", [["--database"], ["--workers=2", "--database"], ["--data"]])
def test_a_failed_start_is_one_line_without_the_password(postgres, tmp_path, flags):
    url = postgres.url().replace(postgres.password, "hunter2")
    result = run_keepq("serve", "--port=0", *flags, url, cwd=tmp_path)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert ("Give it to --database" if flags == ["--data"] else "Check the user") in line
    assert "hunter2" not in line
