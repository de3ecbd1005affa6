CREATE TABLE item_partition (
    id INTEGER PRIMARY KEY,
    name TEXT UNIQUE,  -- NULL once it has expired, until it is swept.
    item_count INTEGER NOT NULL,
    size_bytes INTEGER NOT NULL,
    expires_at INTEGER
) STRICT;

CREATE INDEX item_partition_by_expiry ON item_partition (expires_at) WHERE expires_at IS NOT NULL;

-- The value comes last, so that the other columns are read without it.
CREATE TABLE item (
    partition_id INTEGER NOT NULL,
    key BLOB NOT NULL,
    version INTEGER NOT NULL,
    size_bytes INTEGER NOT NULL,
    expires_at INTEGER,
    expendable INTEGER NOT NULL,
    key_id INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (partition_id, key)
) STRICT;

CREATE INDEX item_by_expiry ON item (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX item_expendable ON item (version) WHERE expendable;

-- Items in the range with a lower version are gone. The sweep moves its start on as it erases them.
CREATE TABLE item_removal (
    id INTEGER PRIMARY KEY,
    partition_id INTEGER NOT NULL,
    version INTEGER NOT NULL,
    start_key BLOB NOT NULL,
    end_key BLOB NOT NULL
) STRICT;

CREATE INDEX item_removal_by_end ON item_removal (partition_id, end_key);
