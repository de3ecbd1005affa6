-- Deduplication keys in the order of their arrival, many to a row.
CREATE TABLE deduplication_log (
    id INTEGER PRIMARY KEY,
    expires_at INTEGER NOT NULL,
    entries BLOB NOT NULL
) STRICT;
