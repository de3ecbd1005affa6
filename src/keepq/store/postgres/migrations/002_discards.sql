-- Messages that keepq dropped. Their payloads stay where they were, so nothing large is copied.
-- A source is a document's kind, account, region and name. The times that bound a discarded
-- message are running time, which leaves downtime out.
CREATE TABLE keepq.discarded (
    source text[] COLLATE "C" NOT NULL,
    sequence bigint NOT NULL,
    backlog_id bigint NOT NULL,  -- 0 if it never was in one.
    reason text NOT NULL,
    cause text NOT NULL,
    target_arn text NOT NULL,  -- '' for none.
    discarded_wall_ms bigint NOT NULL,
    discarded_at bigint NOT NULL,
    erase_at bigint,  -- Set by the retention. The limit of the moment applies as well.
    size_bytes bigint NOT NULL,
    message_id text NOT NULL,
    claim_number bigint NOT NULL,
    sent_at bigint NOT NULL,
    first_received_at bigint,
    receives integer NOT NULL,
    earlier_receives integer NOT NULL,
    group_id text,
    deduplication_id text,
    dead_letter_source_arn text,
    failure_key_id bigint,
    failure_data bytea,
    PRIMARY KEY (source, sequence)
) WITH (autovacuum_vacuum_scale_factor = 0.01);

CREATE INDEX discarded_by_age ON keepq.discarded (discarded_at) WHERE discarded_at IS NOT NULL;

CREATE INDEX discarded_by_erasure ON keepq.discarded (erase_at) WHERE erase_at IS NOT NULL;

CREATE INDEX discarded_by_queue ON keepq.discarded (backlog_id)
    WHERE reason IN ('expired', 'filtered');

-- Striped like keepq.counter: the figures are sums over the rows that agree up to the backlog.
CREATE TABLE keepq.discard_count (
    source text[] COLLATE "C" NOT NULL,
    reason text COLLATE "C" NOT NULL,
    cause text COLLATE "C" NOT NULL,
    target_arn text COLLATE "C" NOT NULL,
    backlog_id bigint NOT NULL,  -- The one whose end erases them, or 0.
    kept bigint NOT NULL,
    kept_bytes bigint NOT NULL,
    lost bigint NOT NULL,
    lost_at bigint,
    last_sequence bigint NOT NULL,
    stripe bigint GENERATED ALWAYS AS IDENTITY,
    PRIMARY KEY (source, reason, cause, target_arn, backlog_id, stripe)
) WITH (fillfactor = 50);

CREATE INDEX document_by_backlog ON keepq.document (backlog_id) WHERE backlog_id IS NOT NULL;

ALTER TABLE keepq.backlog
    -- The retention that messages up to this sequence were sent under, if it has been shortened.
    ADD retention_before_cut_ms bigint,
    ADD cut_sequence bigint,
    -- For an abandoned backlog whose messages are to be kept as discarded.
    ADD discard_source text[],
    ADD discard_reason text,
    ADD discard_cause text,
    ADD discard_target_arn text;
