-- Running time is the timeline less its outages. Retention is measured in it.

-- Each stretch of the timeline in which no server ran.
CREATE TABLE outage (
    running_at INTEGER PRIMARY KEY,
    downtime_ms INTEGER NOT NULL  -- Of this outage and all before it.
) STRICT;

-- Messages up to cut_sequence arrived under a longer retention.
ALTER TABLE backlog ADD COLUMN retention_before_cut_ms INTEGER NOT NULL DEFAULT 0;
ALTER TABLE backlog ADD COLUMN cut_sequence INTEGER NOT NULL DEFAULT 0;
-- JSON: whose messages those of an abandoned backlog become, and why. With NULL they are erased.
ALTER TABLE backlog ADD COLUMN discard BLOB;

-- Each commit that writes adds one, so that a start can tell whether a log continues this file.
ALTER TABLE store ADD COLUMN commits INTEGER NOT NULL DEFAULT 1;

ALTER TABLE store ADD COLUMN discarded_bytes INTEGER NOT NULL DEFAULT 0;

CREATE TABLE discard_source (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    account TEXT NOT NULL,
    region TEXT NOT NULL,
    name TEXT NOT NULL,
    kept_bytes INTEGER NOT NULL,
    UNIQUE (kind, account, region, name)
) STRICT;

CREATE INDEX discard_source_by_size ON discard_source (kept_bytes);

CREATE TABLE discard_count (
    id INTEGER PRIMARY KEY,
    source_id INTEGER NOT NULL,
    reason TEXT NOT NULL,
    cause TEXT NOT NULL,
    target_arn TEXT NOT NULL,  -- Empty for none.
    purged INTEGER NOT NULL DEFAULT 0,  -- Its messages are gone for every call, until swept.
    kept INTEGER NOT NULL DEFAULT 0,
    kept_bytes INTEGER NOT NULL DEFAULT 0,
    lost INTEGER NOT NULL DEFAULT 0,
    lost_until INTEGER NOT NULL DEFAULT 0,  -- In running time.
    last_sequence INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE INDEX discard_count_by_source ON discard_count (source_id, reason, cause, target_arn);
CREATE INDEX discard_count_purged ON discard_count (id) WHERE purged;
CREATE INDEX discard_count_empty ON discard_count (lost_until) WHERE kept = 0;

CREATE TABLE discarded (
    source_id INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    count_id INTEGER NOT NULL,
    discarded_at INTEGER NOT NULL,  -- In running time, as is erase_at.
    erase_at INTEGER,  -- An expired message's own limit. The server's applies when reading.
    discarded_wall_ms INTEGER NOT NULL,
    message_id TEXT NOT NULL,
    payload_id INTEGER NOT NULL,
    payload_bytes INTEGER NOT NULL,
    sent_at INTEGER NOT NULL,
    group_id TEXT,
    deduplication_id TEXT,
    claim_number INTEGER NOT NULL,
    receives INTEGER NOT NULL,
    earlier_receives INTEGER NOT NULL,
    first_received_at INTEGER,
    dead_letter_source_arn TEXT,
    failure_id INTEGER,
    PRIMARY KEY (source_id, sequence)
) STRICT, WITHOUT ROWID;

CREATE INDEX discarded_by_age ON discarded (discarded_at);
CREATE INDEX discarded_by_erasure ON discarded (erase_at) WHERE erase_at IS NOT NULL;

-- Format 1 held endpoints' URLs and commands' arguments in clear, and a file keeps what was deleted.
ALTER TABLE store ADD COLUMN vacuum_due INTEGER NOT NULL DEFAULT 0;
UPDATE store SET vacuum_due = EXISTS (
    SELECT 1 FROM document WHERE kind = 'function'
    UNION ALL SELECT 1 FROM removal WHERE kind = 'function'
);
