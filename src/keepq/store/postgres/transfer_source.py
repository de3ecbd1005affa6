"""Opens a stopped server's SQLite database for a transfer, without changing it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import apsw

from keepq.model.errors import StartupError
from keepq.store.records import DamagedDocument
from keepq.store.sqlite import documents
from keepq.store.sqlite.files import FILE_NAME, lock, require_own_log
from keepq.store.sqlite.migration import check_format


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
            connection.pragma("query_only", True)
            check_format(connection, str(path))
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
