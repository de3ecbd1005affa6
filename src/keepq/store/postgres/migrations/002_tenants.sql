-- A tenant is a message group of a standard queue. The column repeats group_id, so that a query
-- which compares it has only one index to choose.
ALTER TABLE keepq.message ADD tenant text COLLATE "C";

DROP INDEX keepq.message_by_visibility;

-- Only FIFO queues have rows in message_group.
UPDATE keepq.message SET tenant = group_id
WHERE group_id IS NOT NULL AND backlog_id NOT IN (SELECT DISTINCT backlog_id FROM keepq.message_group);

CREATE INDEX message_by_visibility
    ON keepq.message (backlog_id, num_nonnulls(tenant), visible_at, sequence)
    WHERE visible_at IS NOT NULL;

CREATE INDEX message_by_tenant ON keepq.message (backlog_id, tenant, visible_at, sequence)
    WHERE tenant IS NOT NULL;

-- Tenants are served in the order of due_at and turn. One is due from when it was last served, or
-- if that is later, from when it has a visible message. Like a counter it may have several rows.
CREATE TABLE keepq.tenant (
    backlog_id bigint NOT NULL,
    stripe bigint GENERATED ALWAYS AS IDENTITY,
    message_count bigint NOT NULL,
    due_at bigint NOT NULL,
    turn bigint NOT NULL,
    group_id text COLLATE "C" NOT NULL,
    PRIMARY KEY (backlog_id, group_id, stripe)
) WITH (
    fillfactor = 70, autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = on
);

INSERT INTO keepq.tenant (backlog_id, group_id, message_count, due_at, turn)
SELECT backlog_id, tenant, count(*), min(visible_at), min(sequence)
FROM keepq.message WHERE tenant IS NOT NULL GROUP BY backlog_id, tenant;

CREATE INDEX tenant_by_due ON keepq.tenant (backlog_id, due_at, turn) WHERE due_at IS NOT NULL;

-- Messages without a group start every other claim.
ALTER TABLE keepq.backlog ADD ungrouped_went_first boolean NOT NULL DEFAULT false;
