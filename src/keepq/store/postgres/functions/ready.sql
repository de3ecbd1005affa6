-- Finds the messages that can be handed out, at a cost that does not grow with the backlog.
--
-- A message is never visible before it arrives, so one that became visible before the retention
-- cutoff has expired. Starting each scan at the cutoff skips a mass of those without reading them.
-- `enqueued_at + retention_ms` is written that way round to rule out the index of ages.

CREATE FUNCTION keepq.unbounded() RETURNS bigint LANGUAGE sql IMMUTABLE AS
    'SELECT 4611686018427387904';

-- The groups that are first due by a time.
CREATE FUNCTION keepq.groups_due(
    storage keepq.queue_storage, now_ms bigint, by_ms bigint, most bigint, last_sequence bigint
) RETURNS TABLE (due_at bigint, group_id text) LANGUAGE sql STABLE AS $$
    SELECT g.due_at + kind.delay_ms, g.group_id
    FROM (VALUES (false, 0), (true, storage.fifo_delay_ms)) kind (follows_delay, delay_ms),
    LATERAL (
        SELECT * FROM keepq.message_group
        WHERE backlog_id = storage.id AND follows_delay = kind.follows_delay
            AND due_at > now_ms - storage.retention_ms AND due_at <= by_ms - kind.delay_ms
            AND head_sequence <= last_sequence
        ORDER BY due_at, head_sequence LIMIT most
    ) g
    ORDER BY 1, g.head_sequence LIMIT most
$$;

-- Live messages that are visible from some time after `after_ms`, soonest first.
CREATE FUNCTION keepq.visible_after(storage keepq.queue_storage, after_ms bigint, now_ms bigint)
RETURNS TABLE (visible_at bigint, claimed_at bigint) LANGUAGE sql STABLE AS $$
    (
        SELECT m.visible_at, m.claimed_at FROM keepq.message m
        WHERE m.backlog_id = storage.id AND num_nonnulls(m.tenant) = 0 AND m.visible_at > after_ms
            AND m.enqueued_at + storage.retention_ms > now_ms
        ORDER BY m.visible_at
    ) UNION ALL (
        SELECT m.visible_at, m.claimed_at FROM keepq.message m
        WHERE m.backlog_id = storage.id AND num_nonnulls(m.tenant) = 1 AND m.visible_at > after_ms
            AND m.enqueued_at + storage.retention_ms > now_ms
        ORDER BY m.visible_at
    )
    ORDER BY 1
$$;

-- When a claim will next find something, if nothing else happens. NULL for never.
CREATE FUNCTION keepq.next_due_at(
    storage keepq.queue_storage, now_ms bigint, last_sequence bigint
) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF storage.fifo THEN
        -- The oldest message may block its group until it expires.
        RETURN least((
            SELECT due_at FROM keepq.groups_due(storage, now_ms, keepq.unbounded(), 1, last_sequence)
        ), (
            SELECT enqueued_at + storage.retention_ms
            FROM keepq.by_age(storage.id, 0, keepq.unbounded(), 1)
        ));
    END IF;
    RETURN (
        SELECT visible_at FROM keepq.visible_after(storage, now_ms - storage.retention_ms, now_ms)
        LIMIT 1
    );
END $$;

-- Those of the queues that have a message ready now.
CREATE FUNCTION keepq.storages_due(
    ids bigint[], fifo boolean[], retention_ms bigint[], fifo_delay_ms bigint[], clock keepq.clock
) RETURNS SETOF bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    now_ms bigint := keepq.now_ms(clock);
BEGIN
    RETURN QUERY
    SELECT b.id FROM unnest(ids, fifo, retention_ms, fifo_delay_ms) b (id, is_fifo, kept, delay)
    WHERE keepq.next_due_at(
        (b.id, 0, b.is_fifo, keepq.stretched_ms(b.kept, clock), b.delay), now_ms, keepq.unbounded()
    ) <= now_ms;
END $$;

-- A group's messages, from its head to the first one that cannot be handed out.
CREATE FUNCTION keepq.ready_in_group(
    storage keepq.queue_storage, of_group text, now_ms bigint, most bigint, last_sequence bigint
) RETURNS keepq.candidate[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    oldest record;
    ready keepq.candidate[] := '{}';
BEGIN
    FOR oldest IN SELECT * FROM keepq.oldest_in_group(storage.id, of_group, most) LOOP
        EXIT WHEN oldest.sequence > last_sequence
            OR oldest.enqueued_at <= now_ms - storage.retention_ms
            OR coalesce(oldest.visible_at, oldest.enqueued_at + storage.fifo_delay_ms) > now_ms;
        ready := array_append(ready, (
            oldest.row_id, oldest.sequence, of_group, oldest.payload_bytes, oldest.receives
        )::keepq.candidate);
    END LOOP;
    RETURN ready;
END $$;

CREATE FUNCTION keepq.try_lock_group(storage keepq.queue_storage, of_group text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM keepq.message_group WHERE backlog_id = storage.id AND group_id = of_group
    FOR UPDATE SKIP LOCKED;
    RETURN FOUND;
END $$;

-- Groups are locked one at a time, so that none is kept from other nodes without need.
CREATE FUNCTION keepq.lock_ready_fifo(
    storage keepq.queue_storage, now_ms bigint, most bigint, max_groups bigint,
    last_sequence bigint, OUT ready keepq.candidate[], OUT locked_any boolean
) LANGUAGE plpgsql AS $$
DECLARE
    groups_tried_max CONSTANT integer := 1000;
    wanted bigint := least(most, max_groups);
    due text[];
    tried text[] := '{}';
    due_group text;
    from_group keepq.candidate[];
    groups_taken integer := 0;
BEGIN
    ready := '{}';
    locked_any := false;
    WHILE wanted > 0 LOOP
        due := ARRAY(
            SELECT group_id FROM keepq.groups_due(storage, now_ms, now_ms, wanted, last_sequence)
        );
        FOREACH due_group IN ARRAY due LOOP
            CONTINUE WHEN due_group = ANY (tried);
            CONTINUE WHEN NOT keepq.try_lock_group(storage, due_group);
            locked_any := true;
            SELECT keepq.ready_in_group(
                storage, due_group, now_ms, most - cardinality(ready), last_sequence
            ) INTO from_group;
            ready := ready || from_group;
            groups_taken := groups_taken + least(1, cardinality(from_group));
            IF cardinality(ready) = most OR groups_taken = max_groups THEN
                RETURN;
            END IF;
        END LOOP;
        EXIT WHEN cardinality(due) < wanted OR wanted >= groups_tried_max;
        tried := tried || due;
        wanted := least(wanted * 8, groups_tried_max);
    END LOOP;
END $$;
