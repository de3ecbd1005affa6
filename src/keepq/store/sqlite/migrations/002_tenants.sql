-- A tenant is a message group of a standard queue.
ALTER TABLE message ADD COLUMN has_tenant INTEGER NOT NULL DEFAULT 0;

DROP INDEX message_by_visibility;

-- Only FIFO queues have rows in message_group.
UPDATE message SET has_tenant = 1
WHERE group_id IS NOT NULL AND backlog_id NOT IN (SELECT backlog_id FROM message_group);

-- The last two columns let hidden messages be counted from the index alone.
CREATE INDEX message_by_visibility
    ON message (backlog_id, has_tenant, visible_at, sequence, enqueued_at, claimed_at)
    WHERE visible_at IS NOT NULL;

CREATE INDEX message_by_tenant ON message (backlog_id, group_id, visible_at, sequence)
    WHERE has_tenant = 1;

-- Tenants are served in the order of due_at and turn. One is due from when it was last served, or
-- if that is later, from when it has a visible message.
CREATE TABLE tenant (
    backlog_id INTEGER NOT NULL,
    group_id TEXT NOT NULL,
    message_count INTEGER NOT NULL,
    due_at INTEGER NOT NULL,
    turn INTEGER NOT NULL,
    PRIMARY KEY (backlog_id, group_id)
) STRICT, WITHOUT ROWID;

INSERT INTO tenant
SELECT backlog_id, group_id, count(*), min(visible_at), min(sequence)
FROM message WHERE has_tenant = 1 GROUP BY backlog_id, group_id;

CREATE INDEX tenant_by_due ON tenant (backlog_id, due_at, turn);
