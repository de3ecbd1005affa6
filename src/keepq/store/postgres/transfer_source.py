"""Opens a stopped server's SQLite database for a transfer, without changing it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import apsw

from keepq.base.errors import StartupError
from keepq.store.records import DamagedDocument
from keepq.store.sqlite import documents
from keepq.store.sqlite.database import open_database
from keepq.store.sqlite.files import FILE_NAME, lock, require_own_log
from keepq.store.sqlite.migration import check_format

_FORMAT_1_AS_2 = """
    CREATE TEMP VIEW backlog AS
        SELECT *, 0 AS retention_before_cut_ms, 0 AS cut_sequence, NULL AS discard
        FROM main.backlog"""
_NEW_IN_FORMAT_2 = ("outage", "discard_source", "discard_count", "discarded")


@contextmanager
def opened_source(directory: Path) -> Iterator[apsw.Connection]:
    """It holds the server's lock, so that none starts meanwhile. Raises `StartupError`."""
    path = directory / FILE_NAME
    try:
        if not path.is_file() or not path.stat().st_size:
            raise StartupError(f"there is no {FILE_NAME} in {directory}. Name a data directory.")
        has_log = path.with_name(f"{FILE_NAME}-wal").exists()
        # Only a connection that could write can take the lock.
        with closing(apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READWRITE)) as connection:
            # A server that was killed leaves a log, which is read but stays as it is.
            lock(connection, keep_log=has_log)
            require_own_log(connection, path)
            check_format(connection, str(path))
            if connection.pragma("user_version") == 1:
                _show_as_format_2(connection)
            connection.pragma("query_only", True)
            documents.read(connection, 0)  # Their checksums stay behind, so check them now.
            yield connection
    except DamagedDocument as error:
        raise StartupError(f"{path} is damaged. {error.message}") from None
    except apsw.BusyError:
        raise StartupError(f"a keepq server is using {directory}. Stop it first.") from None
    except (apsw.NotADBError, apsw.CorruptError) as error:
        raise StartupError(f"{path} is damaged or is not a keepq database ({error}).") from None
    except apsw.Error as error:
        raise StartupError(
            f"cannot read and lock {path} ({error}). Run as the user who owns it."
        ) from None
    except PermissionError:
        raise StartupError(f"cannot read {path}. Run as the user who owns it.") from None


def _show_as_format_2(connection: apsw.Connection) -> None:
    """With temporary tables, so that the earlier keepq can still open the file."""
    connection.execute(_FORMAT_1_AS_2)
    with closing(open_database(None)) as empty:
        for table in _NEW_IN_FORMAT_2:
            definition = empty.execute("SELECT sql FROM sqlite_schema WHERE name = ?", (table,)).get
            connection.execute(definition.replace("CREATE TABLE", "CREATE TEMP TABLE"))
