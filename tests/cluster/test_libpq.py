"""Connection settings mean what they mean to libpq, or something stricter, or are refused."""

import os

import pytest

from keepq.base.errors import StartupError
from keepq.store.postgres.address import parse_address
from tests.cluster.test_addresses import first_value, passed
from tests.support.certificates import make_certificate
from tests.support.postgres import NOT_DURABLE, Postgres

IS_ENCRYPTED = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def test_the_string_comes_before_the_service_and_that_before_the_variables(home, monkeypatch):
    service = "\ufeff[other]\r\nport=1\r\n[main]\r\n# Ours\r\nuser=file\r\nsslmode=verify-full\r\n"
    (home / ".pg_service.conf").write_text(service + "host=a,b\r\npassword=100%\r\n")
    variables = {"SERVICE": "main", "USER": "variable", "SSLMODE": "disable", "PORT": "7"}
    for name, value in (variables | {"OPTIONS": "-c a=b"}).items():
        monkeypatch.setenv(f"PG{name}", value)
    assert passed("user=string") == {
        "user": "string",
        "dbname": "string",
        "sslmode": "verify-full",
        "password": "100%",
        "host": "a,b",
        "port": "7",
        "options": "-c a=b",
    }
    assert parse_address("postgresql://").hosts == (("a", 7), ("b", 7))
    with pytest.raises(StartupError, match="defines the service mian"):
        parse_address("service=mian")


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("PGREQUIREAUTH", "scram-sha-256"),
        ("PGREQUIREPEER", "postgres"),
        ("PGGSSENCMODE", "require"),
        ("PGSSLCERTMODE", "require"),
        ("PGSSLMODE", "verify_full"),
        ("PGTARGETSESSIONATTRS", "standby"),
    ],
)
def test_a_variable_that_cannot_be_honoured_is_refused(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(StartupError, match=variable):
        parse_address("host=db")


def test_no_switch_weakens_the_mode(monkeypatch):
    assert passed("sslmode=verify-ca ssl=true")["sslmode"] == "verify-ca"
    monkeypatch.setenv("PGREQUIRESSL", "1")
    assert passed("host=db")["sslmode"] == "require"


def test_each_host_has_its_own_line_of_a_private_password_file(home):
    file = home / ".pgpass"
    file.write_text("a:1:*:me:wrong port\r\na:5432:*:me:co\\:lon\\\\\r\n*:*:app:*:other\r\n")
    address = parse_address("host=a,b hostaddr=127.0.0.1,127.0.0.2 user=me dbname=app")
    for mode, passwords in [(0o600, ["co:lon\\", "other"]), (0o640, ["", ""])]:
        file.chmod(mode)
        assert [address.password_for(host) for host in address.hosts] == passwords


@pytest.fixture
def encrypting(postgres, home, cleanup):
    """Its certificate, `server.pem`, names 127.0.0.1 and not localhost."""
    files = make_certificate(home, "server")
    server = Postgres(NOT_DURABLE | {"ssl": "on"})
    server.settings["ssl_cert_file"] = server.write("pem", files["tls_cert"].read_text())
    server.settings["ssl_key_file"] = server.write("key", files["tls_key"].read_text())
    return cleanup.enter_context(server)


async def test_the_server_is_checked_as_strictly_as_any_setting_asks(encrypting, home, monkeypatch):
    right, wrong = encrypting.url(), encrypting.url().replace("127.0.0.1", "localhost")
    root, stranger = home / "server.pem", make_certificate(home, "stranger")

    async def refused(url, reason):
        with pytest.raises(StartupError, match=reason):
            await first_value(url, IS_ENCRYPTED)

    assert not await first_value(f"{right}?sslmode=allow", IS_ENCRYPTED)
    assert await first_value(f"{wrong}?sslmode=verify-ca&sslrootcert={root}", IS_ENCRYPTED)
    await refused(f"{right}?sslmode=require&sslrootcert={stranger['tls_cert']}", "verify failed")
    await refused(f"{right}?sslmode=verify-full", "Give sslrootcert")
    await refused(f"{right}?sslmode=require&channel_binding=require", "meets channel_binding")
    stranger["tls_key"].chmod(0o644)
    await refused(f"{right}?sslcert={stranger['tls_cert']}&sslkey={stranger['tls_key']}", "chmod")

    monkeypatch.setenv("HOME", "/" + "x" * 300)  # Not even root can look into it.
    for query in ("", "?sslmode=require"):
        assert await first_value(right + query, IS_ENCRYPTED)

    monkeypatch.setenv("PGSSLROOTCERT", "system")
    await refused(right, "verify failed")
    monkeypatch.setenv("PGSSLMODE", "verify-full")
    monkeypatch.setenv("PGSSLROOTCERT", str(root))
    assert await first_value(f"{right}?channel_binding=require", IS_ENCRYPTED)
    await refused(f"{wrong}?channel_binding=require", "not valid for 'localhost'")
