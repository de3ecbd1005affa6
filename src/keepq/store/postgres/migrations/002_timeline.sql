-- When nodes ran. It has no row until the first has started.
CREATE TABLE keepq.timeline (
    only_row boolean PRIMARY KEY CHECK (only_row),
    running_at bigint NOT NULL,  -- When a node last said that it runs.
    lead_ms bigint NOT NULL,  -- How far the database's clock has been set back, in all.
    downtime_ms bigint NOT NULL,  -- In all.
    outage_ends bigint[] NOT NULL,  -- The latest first.
    outage_lengths_ms bigint[] NOT NULL
) WITH (fillfactor = 10);

-- Format 1 kept no such record. Unless a node still runs, the last sign of one has to do.
INSERT INTO keepq.timeline
SELECT true,
    CASE WHEN EXISTS (SELECT FROM keepq.node WHERE expires_at > now())
        THEN floor(date_part('epoch', now()) * 1000)
        ELSE least(max(greatest(enqueued_at, claimed_at)), floor(date_part('epoch', now()) * 1000))
    END,
    0, 0, '{}', '{}'
FROM keepq.message HAVING count(*) > 0;
