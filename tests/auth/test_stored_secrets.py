"""Endpoints' URLs and commands' arguments are in no file, backup or dump, even after 0.1.0."""

from base64 import b64decode, b64encode
from contextlib import closing

import apsw
import pytest

from keepq.testing import Server
from tests.support.accounts import request
from tests.support.endpoint import Endpoint
from tests.support.functions import invoke
from tests.support.postgres import sql
from tests.support.processes import run_keepq
from tests.support.samples import (
    ADMIN_KEY,
    FOLDER,
    MASTER_KEY,
    copy_directory,
    load_dump,
    sample_server,
)

SAMPLE = FOLDER / "format-1"
SAMPLES_URL = b"never-called"


def stored_bodies(url):
    return b"".join(row[0] for row in sql(url, "SELECT body FROM keepq.document"))


def files_of(data):
    return b"".join(path.read_bytes() for path in data.glob("keepq.db*"))


def backup_of(server, key):
    status, backup = request(server, key, "keepq", "POST", "/_keepq/api/backup")
    assert status == 200 and backup.startswith(b"SQLite")
    return backup


def test_they_are_stored_encrypted_and_used_whole(
    start_keyed_server, store_options, admin_key, cleanup, tmp_path
):
    endpoint = cleanup.enter_context(closing(Endpoint()))
    config, data = tmp_path / "keepq.toml", tmp_path / "data"
    config.write_text(f"""
        [functions.hook]
        url = "{endpoint.url}?token=hunter2"
        [functions.f]
        command = ["sh", "-c", "echo $0", "hunter2"]
    """)
    revisions = []
    for _ in range(2):
        with_file = start_keyed_server(data=data, config=config)
        client = with_file.client("lambda")
        revisions.append([each["RevisionId"] for each in client.list_functions()["Functions"]])
        assert b"\nhunter2\n" in b64decode(invoke(client, LogType="Tail")["LogResult"])
        client.invoke(FunctionName="hook", InvocationType="Event", Payload='{"Records": []}')
        endpoint.next().reply()
        url = store_options(data).get("database")
        stored = stored_bodies(url) if url else files_of(data) + backup_of(with_file, admin_key)
        assert b'"command"' in stored and b"hunter2" not in stored
        with_file.stop()
    assert revisions[0] == revisions[1]


@pytest.fixture
def old_directory(tmp_path):
    """Of 0.1.0, with an older URL in its free pages."""
    data = copy_directory(SAMPLE, tmp_path)
    with closing(apsw.Connection(str(data / "keepq.db"))) as connection:
        connection.execute("CREATE TABLE gone AS SELECT ?; DROP TABLE gone", [SAMPLES_URL * 9_000])
    assert files_of(data).count(SAMPLES_URL) > 8_000
    return data


@pytest.mark.parametrize("store_kind", ["sqlite"])
def test_an_upgrade_leaves_none_in_the_file_if_need_be_at_a_later_start(
    store_kind, old_directory, tmp_path, monkeypatch, caplog
):
    with monkeypatch.context() as patch:
        patch.setattr("keepq.store.sqlite.migration._SPARE_BYTES", 2**60)
        with sample_server(SAMPLE, tmp_path, data=old_directory):
            assert "could not be rewritten" in caplog.text
    assert SAMPLES_URL in files_of(old_directory)

    with sample_server(SAMPLE, tmp_path, data=old_directory) as server:
        assert SAMPLES_URL not in files_of(old_directory) + backup_of(server, ADMIN_KEY)
    with closing(apsw.Connection(str(old_directory / "keepq.db"))) as connection:
        assert connection.execute("SELECT vacuum_due FROM store").get == 0
        assert connection.pragma("auto_vacuum") == 2


def check_the_samples_endpoint_is_called(server):
    failure = invoke(server.client("lambda"), FunctionName="declared")["Payload"]
    assert "Connection refused" in failure["errorMessage"]


@pytest.mark.parametrize("store_kind", ["postgres"])
def test_a_node_without_the_file_encrypts_them_too(store_kind, database_url, tmp_path):
    load_dump(SAMPLE, database_url)
    assert SAMPLES_URL in stored_bodies(database_url)
    with node_without_file(database_url, tmp_path) as server:
        assert SAMPLES_URL not in stored_bodies(database_url)
        check_the_samples_endpoint_is_called(server)


@pytest.mark.parametrize("store_kind", ["postgres"])
def test_migrate_encrypts_them_on_the_way(store_kind, old_directory, database_url, tmp_path):
    command = ("migrate", "--from", old_directory, "--to", database_url, "--master-key-file", "key")
    (tmp_path / "key").write_bytes(b64encode(bytes(32)))
    assert "is not the one that this data" in run_keepq(*command, cwd=tmp_path).stderr

    (tmp_path / "key").write_bytes(MASTER_KEY)
    done = run_keepq(*command, cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    assert SAMPLES_URL not in stored_bodies(database_url)
    with node_without_file(database_url, tmp_path) as server:
        check_the_samples_endpoint_is_called(server)


def node_without_file(url, scratch):
    (scratch / "master.key").write_bytes(MASTER_KEY)
    return Server(database=url, master_key_file=scratch / "master.key", admin_key=ADMIN_KEY)
