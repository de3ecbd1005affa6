import shutil

import apsw
import pytest

from keepq.store.sqlite.database import open_database
from tests.support.disks import query
from tests.support.samples import FOLDER, copy_directory

SCHEMA = "SELECT type, name, sql FROM sqlite_schema ORDER BY name"


@pytest.mark.parametrize("sample", sorted(FOLDER.glob("format-*")), ids=lambda path: path.name)
def test_a_migrated_schema_equals_a_fresh_one(sample, tmp_path):
    migrated, fresh = copy_directory(sample, tmp_path), tmp_path / "fresh"
    for directory in (migrated, fresh):
        open_database(directory).close()
    for statement in (SCHEMA, "PRAGMA user_version", "PRAGMA auto_vacuum", "PRAGMA journal_mode"):
        assert query(migrated, statement) == query(fresh, statement)


def test_a_crash_at_any_statement_of_a_migration_loses_nothing(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("keepq.store.sqlite.migration._PROGRESS_EVERY_S", 0)
    monkeypatch.setattr("keepq.store.sqlite.migration._STEPS_BETWEEN_LOOKS", 100)
    data, crashes = copy_directory(FOLDER / "format-1", tmp_path), []
    everything = "SELECT message_id, data FROM message JOIN payload ON id = payload_id ORDER BY 1"
    before = query(data, everything)

    def copy_files(*_):
        crashes.append(shutil.copytree(data, tmp_path / f"crash-{len(crashes)}"))
        return True

    def watch(connection):
        connection.exec_trace = copy_files
        connection.set_wal_hook(lambda *_: copy_files() and apsw.SQLITE_OK)  # Just after a commit.

    with monkeypatch.context() as patch, caplog.at_level("INFO"):
        patch.setattr(apsw, "connection_hooks", [watch])
        open_database(data).close()
    assert "from storage format 1 to" in caplog.text and "s so far" in caplog.text

    assert len(crashes) > 10
    for crashed in crashes:
        open_database(crashed).close()
        assert query(crashed, everything) == before
        assert query(crashed, SCHEMA) == query(data, SCHEMA)
