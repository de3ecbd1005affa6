-- Times are milliseconds on the store's timeline, but for sent_at and first_received_at, which are
-- only shown and come from the wall clock.

CREATE TABLE store (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    secret BLOB NOT NULL,
    revision INTEGER NOT NULL,
    last_sequence INTEGER NOT NULL,
    -- One moment on the timeline, on the wall clock and in the machine's uptime.
    saved_at INTEGER,
    saved_wall_ms INTEGER,
    saved_uptime_ms INTEGER,
    saved_boot_id TEXT
) STRICT;

INSERT INTO store (only_row, secret, revision, last_sequence) VALUES (1, randomblob(32), 0, 0);

-- Each change takes the next revision. A document's id is the revision that created it.
CREATE TABLE document (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    account TEXT NOT NULL,
    region TEXT NOT NULL,
    name TEXT NOT NULL,
    version INTEGER NOT NULL UNIQUE,
    backlog_id INTEGER,
    body BLOB NOT NULL,
    checksum INTEGER NOT NULL,  -- SQLite does not check its pages.
    UNIQUE (kind, account, region, name)
) STRICT;

-- Recent removals, so that a copy of the catalog can catch up without reading all of it.
CREATE TABLE removal (
    revision INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    account TEXT NOT NULL,
    region TEXT NOT NULL,
    name TEXT NOT NULL
) STRICT;

-- Large bytes that documents refer to, in chunks so that no commit is long.
CREATE TABLE blob (
    key TEXT PRIMARY KEY,
    size_bytes INTEGER NOT NULL,
    needed_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE blob_chunk (
    key TEXT NOT NULL,
    offset_bytes INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (key, offset_bytes)
) STRICT;

CREATE TABLE blob_need (
    document_id INTEGER NOT NULL,
    key TEXT NOT NULL,
    PRIMARY KEY (document_id, key)
) STRICT, WITHOUT ROWID;

CREATE TABLE backlog (
    id INTEGER PRIMARY KEY,
    version INTEGER,  -- The owning document's. NULL once abandoned, until it is swept.
    message_count INTEGER NOT NULL
) STRICT;

CREATE INDEX backlog_abandoned ON backlog (id) WHERE version IS NULL;

-- Apart from the message's row, so that a receive or a dead-letter move never rewrites a body.
-- Failure notes are payloads too.
CREATE TABLE payload (
    id INTEGER PRIMARY KEY,
    key_id INTEGER NOT NULL,
    data BLOB NOT NULL
) STRICT;

CREATE TABLE message (
    backlog_id INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    message_id TEXT NOT NULL,
    payload_id INTEGER NOT NULL,
    payload_bytes INTEGER NOT NULL,
    sent_at INTEGER NOT NULL,
    enqueued_at INTEGER NOT NULL,  -- Retention counts from here.
    visible_at INTEGER,  -- NULL for a FIFO message that waits only for its queue's delay.
    group_id TEXT,
    deduplication_id TEXT,
    claim_number INTEGER NOT NULL,
    claimed_at INTEGER,
    visibility_changed INTEGER NOT NULL,  -- Since the latest claim.
    receives INTEGER NOT NULL,  -- In this backlog.
    earlier_receives INTEGER NOT NULL,  -- Before it was dead-lettered.
    first_received_at INTEGER,
    dead_letter_source_arn TEXT,
    failure_id INTEGER,
    PRIMARY KEY (backlog_id, sequence)
) STRICT, WITHOUT ROWID;

-- The last two columns let hidden messages be counted from the index alone.
CREATE INDEX message_by_visibility
    ON message (backlog_id, visible_at, sequence, enqueued_at, claimed_at)
    WHERE visible_at IS NOT NULL;

CREATE INDEX message_by_age ON message (backlog_id, enqueued_at);

CREATE INDEX message_by_group
    ON message (backlog_id, group_id, sequence)
    WHERE group_id IS NOT NULL;

-- A FIFO group is available when its oldest message, the head, is visible. While the head
-- follows the queue's delay, due_at is its arrival, and readers add the delay of the moment.
CREATE TABLE message_group (
    backlog_id INTEGER NOT NULL,
    group_id TEXT NOT NULL,
    message_count INTEGER NOT NULL,
    head_sequence INTEGER NOT NULL,
    follows_delay INTEGER NOT NULL,
    due_at INTEGER NOT NULL,
    PRIMARY KEY (backlog_id, group_id)
) STRICT, WITHOUT ROWID;

CREATE INDEX group_by_due ON message_group (backlog_id, follows_delay, due_at, head_sequence);

CREATE TABLE deduplication (
    backlog_id INTEGER NOT NULL,
    key TEXT NOT NULL,
    group_id TEXT NOT NULL,  -- In either scope, so that a change of scope lets no duplicate in.
    expires_at INTEGER NOT NULL,
    message_id TEXT NOT NULL,
    sequence INTEGER NOT NULL,
    PRIMARY KEY (backlog_id, key, group_id)
) STRICT, WITHOUT ROWID;

CREATE INDEX deduplication_by_expiry ON deduplication (expires_at);

CREATE TABLE attempt (
    backlog_id INTEGER NOT NULL,
    key TEXT NOT NULL,
    expires_at INTEGER NOT NULL,
    receipts BLOB NOT NULL,  -- JSON
    PRIMARY KEY (backlog_id, key)
) STRICT, WITHOUT ROWID;

CREATE INDEX attempt_by_expiry ON attempt (expires_at);
