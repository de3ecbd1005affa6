-- What one commit did to the young messages of one backlog. They are in no other table, and are
-- not part of its message_count. The `journal` package describes both.
CREATE TABLE journal (
    id INTEGER PRIMARY KEY,
    checksum INTEGER NOT NULL,  -- Of the id and the changes. Each payload has a check of its own.
    changes BLOB NOT NULL,
    payloads BLOB NOT NULL
) STRICT;

-- Deduplication keys in the order of their arrival, many to a row.
CREATE TABLE deduplication_log (
    id INTEGER PRIMARY KEY,
    expires_at INTEGER NOT NULL,
    entries BLOB NOT NULL
) STRICT;
