-- Times are milliseconds since the epoch.
--
-- PostgreSQL cannot be told which index to use, and with empty tables they all look alike to it.
-- So a second index on the backlog is partial, even where every row qualifies: only a query that
-- compares its column can use it.

CREATE TABLE keepq.store (
    only_row boolean PRIMARY KEY CHECK (only_row),
    secret bytea NOT NULL,
    revision bigint NOT NULL
);

INSERT INTO keepq.store VALUES (
    true,
    sha256(
        uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())
    ),
    0
);

-- With a larger cache, connections would draw numbers out of order.
CREATE SEQUENCE keepq.message_sequence CACHE 1;

-- Each change takes the next revision. A document's id is the revision that created it.
CREATE TABLE keepq.document (
    id bigint PRIMARY KEY,
    kind text COLLATE "C" NOT NULL,
    account text COLLATE "C" NOT NULL,
    region text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    version bigint NOT NULL UNIQUE,
    backlog_id bigint,
    body bytea NOT NULL,
    UNIQUE (kind, account, region, name)
);

-- Recent removals, so that a copy of the catalog can catch up without reading all of it.
CREATE TABLE keepq.removal (
    revision bigint PRIMARY KEY,
    kind text NOT NULL,
    account text NOT NULL,
    region text NOT NULL,
    name text NOT NULL
);

-- Large bytes that documents refer to, in chunks so that no commit is long.
CREATE TABLE keepq.blob (
    key text COLLATE "C" PRIMARY KEY,
    size_bytes bigint NOT NULL,
    needed_at bigint NOT NULL
);

CREATE TABLE keepq.blob_chunk (
    key text COLLATE "C" NOT NULL,
    offset_bytes bigint NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (key, offset_bytes)
);

CREATE TABLE keepq.blob_need (
    document_id bigint NOT NULL,
    key text COLLATE "C" NOT NULL,
    PRIMARY KEY (document_id, key)
);

CREATE TABLE keepq.backlog (
    id bigint PRIMARY KEY,
    version bigint  -- The owning document's. NULL once abandoned, until it is swept.
);

CREATE INDEX backlog_abandoned ON keepq.backlog (id) WHERE version IS NULL;

-- A backlog's size is the sum of its stripes. It has as many as it once had writers at a time.
CREATE TABLE keepq.counter (
    backlog_id bigint NOT NULL,
    stripe bigint GENERATED ALWAYS AS IDENTITY,
    message_count bigint NOT NULL,
    PRIMARY KEY (backlog_id, stripe)
) WITH (fillfactor = 20);

CREATE TABLE keepq.message (
    backlog_id bigint NOT NULL,
    sequence bigint NOT NULL,
    sent_at bigint NOT NULL,
    enqueued_at bigint NOT NULL,  -- Retention counts from here.
    visible_at bigint,  -- NULL for a FIFO message that waits only for its queue's delay.
    claim_number bigint NOT NULL DEFAULT 0,
    claimed_at bigint,
    first_received_at bigint,
    payload_bytes integer NOT NULL,
    receives integer NOT NULL DEFAULT 0,  -- In this backlog.
    earlier_receives integer NOT NULL DEFAULT 0,  -- Before it was dead-lettered.
    visibility_changed boolean NOT NULL DEFAULT false,  -- Since the latest claim.
    message_id text NOT NULL,
    group_id text COLLATE "C",
    deduplication_id text,
    dead_letter_source_arn text,
    failure_key_id bigint,
    failure_data bytea,
    PRIMARY KEY (backlog_id, sequence)
);

CREATE INDEX message_by_visibility ON keepq.message (backlog_id, visible_at, sequence)
    WHERE visible_at IS NOT NULL;

CREATE INDEX message_by_age ON keepq.message (backlog_id, enqueued_at)
    WHERE enqueued_at IS NOT NULL;

CREATE INDEX message_by_group ON keepq.message (backlog_id, group_id, sequence)
    WHERE group_id IS NOT NULL;

-- Apart from the message's row, so that a receive never rewrites a body.
CREATE TABLE keepq.payload (
    backlog_id bigint NOT NULL,
    sequence bigint NOT NULL,
    key_id bigint NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (backlog_id, sequence)
);

-- Compression costs more than it saves on bytes that are short-lived, zipped or encrypted.
ALTER TABLE keepq.payload ALTER data SET STORAGE EXTERNAL;
ALTER TABLE keepq.blob_chunk ALTER data SET STORAGE EXTERNAL;

-- A FIFO group is available when its oldest message, the head, is visible. While the head
-- follows the queue's delay, due_at is its arrival, and readers add the delay of the moment.
-- The last three columns are NULL only inside the transaction that creates the row.
CREATE TABLE keepq.message_group (
    backlog_id bigint NOT NULL,
    group_id text COLLATE "C" NOT NULL,
    message_count bigint NOT NULL DEFAULT 0,
    head_sequence bigint,
    follows_delay boolean,
    due_at bigint,
    PRIMARY KEY (backlog_id, group_id)
) WITH (fillfactor = 70);

CREATE INDEX group_by_due ON keepq.message_group (backlog_id, follows_delay, due_at, head_sequence)
    WHERE due_at IS NOT NULL;

-- A key's first use has the scope '', and that row is the key's lock. Later uses have their group
-- as scope, and raise the first row's kept_until, so that it outlives them.
CREATE TABLE keepq.deduplication (
    backlog_id bigint NOT NULL,
    key text COLLATE "C" NOT NULL,
    scope text COLLATE "C" NOT NULL,
    group_id text NOT NULL,  -- '' for none.
    expires_at bigint NOT NULL,
    kept_until bigint NOT NULL,
    message_id text NOT NULL,
    sequence bigint NOT NULL,
    PRIMARY KEY (backlog_id, key, scope)
);

CREATE INDEX deduplication_by_expiry ON keepq.deduplication (kept_until);

CREATE TYPE keepq.receipt AS (sequence bigint, message_id text, claim_number bigint);

CREATE TABLE keepq.attempt (
    backlog_id bigint NOT NULL,
    key text COLLATE "C" NOT NULL,
    expires_at bigint NOT NULL,
    receipts keepq.receipt[] NOT NULL,
    PRIMARY KEY (backlog_id, key)
);

CREATE INDEX attempt_by_expiry ON keepq.attempt (expires_at);
