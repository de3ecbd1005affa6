-- Fair queues: the message groups of a standard queue, its tenants, take turns.
--
-- Nobody waits for a tenant, or a lone one would have one commit at a time. A writer merges those
-- of its rows that it can lock, and adds one if all are taken. So whoever makes a message visible
-- sooner commits a row that says so, whatever others conclude meanwhile.

-- Messages that are visible now, the longest first: with a tenant (1) or without (0).
CREATE FUNCTION keepq.lock_oldest(
    storage keepq.queue_storage, tenants integer, now_ms bigint, most bigint
) RETURNS keepq.candidate[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT (ctid, sequence, group_id, payload_bytes, receives)::keepq.candidate
        FROM keepq.message
        WHERE backlog_id = storage.id AND num_nonnulls(tenant) = tenants
            AND visible_at > now_ms - storage.retention_ms AND visible_at <= now_ms
            AND enqueued_at + storage.retention_ms > now_ms
        ORDER BY visible_at, sequence LIMIT most FOR UPDATE SKIP LOCKED
    );
END $$;

-- One of each tenant in turn, then a second of each, and so on.
CREATE FUNCTION keepq.lock_in_turns(
    storage keepq.queue_storage, due text[], now_ms bigint, most bigint
) RETURNS keepq.candidate[] LANGUAGE plpgsql AS $$
DECLARE
    share bigint := (most + cardinality(due) - 1) / cardinality(due);
    ready keepq.candidate[];
BEGIN
    ready := ARRAY(
        SELECT m.candidate FROM unnest(due) WITH ORDINALITY t (name, place), LATERAL (
            SELECT candidate, row_number() OVER () AS round FROM (
                SELECT (ctid, sequence, group_id, payload_bytes, receives)::keepq.candidate
                    AS candidate
                FROM keepq.message
                WHERE backlog_id = storage.id AND tenant = t.name
                    AND visible_at > now_ms - storage.retention_ms AND visible_at <= now_ms
                    AND enqueued_at + storage.retention_ms > now_ms
                ORDER BY visible_at, sequence LIMIT share FOR UPDATE SKIP LOCKED
            ) locked
        ) m
        ORDER BY m.round, t.place
    );
    -- A race can leave a tenant due with nothing to give.
    PERFORM keepq.update_tenants(
        storage.id, ARRAY(SELECT unnest(due) EXCEPT SELECT group_id FROM unnest(ready)), 0, now_ms,
        served => true
    );
    RETURN ready[:most];
END $$;

-- Messages without a group get every other place. What is left over goes to the oldest.
CREATE FUNCTION keepq.lock_ready_standard(storage keepq.queue_storage, now_ms bigint, most bigint)
RETURNS keepq.candidate[] LANGUAGE plpgsql AS $$
DECLARE
    due text[] := ARRAY(
        SELECT group_id FROM keepq.tenant
        WHERE backlog_id = storage.id AND due_at > now_ms - storage.retention_ms AND due_at <= now_ms
        ORDER BY due_at, turn LIMIT most FOR UPDATE SKIP LOCKED
    );
    ready keepq.candidate[] := '{}';
    ungrouped keepq.candidate[];
    ungrouped_first boolean;
BEGIN
    IF cardinality(due) > 0 THEN
        due := ARRAY(
            SELECT name FROM unnest(due) WITH ORDINALITY t (name, place)
            GROUP BY name ORDER BY min(place)
        );
        ready := keepq.lock_in_turns(storage, due, now_ms, most);
    END IF;
    ungrouped := keepq.lock_oldest(storage, 0, now_ms, most);
    IF cardinality(ready) = 0 THEN
        ready := ungrouped;
    ELSIF cardinality(ungrouped) > 0 THEN
        SELECT NOT ungrouped_went_first INTO ungrouped_first FROM keepq.backlog WHERE id = storage.id;
        ready := ARRAY(
            SELECT candidate FROM (
                SELECT ready[n] AS candidate, n, ungrouped_first AS is_second
                FROM generate_subscripts(ready, 1) n
                UNION ALL
                SELECT ungrouped[n], n, NOT ungrouped_first FROM generate_subscripts(ungrouped, 1) n
            ) both_kinds
            ORDER BY n, is_second LIMIT most
        );
    END IF;
    IF cardinality(ready) < most THEN
        ready := ready || ARRAY(
            SELECT c FROM unnest(keepq.lock_oldest(storage, 1, now_ms, most)) c
            WHERE c.sequence NOT IN (SELECT sequence FROM unnest(ready))
            LIMIT most - cardinality(ready)
        );
    END IF;
    RETURN ready;
END $$;

-- Only what is handed out uses up a turn, since a claim may choose more than once.
CREATE FUNCTION keepq.note_served(of_storage bigint, taken keepq.candidate[], now_ms bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ungrouped_first boolean := (taken[1]).group_id IS NULL;
BEGIN
    PERFORM FROM keepq.backlog
    WHERE id = of_storage AND ungrouped_went_first <> ungrouped_first FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        UPDATE keepq.backlog SET ungrouped_went_first = ungrouped_first WHERE id = of_storage;
    END IF;
    PERFORM keepq.update_tenants(
        of_storage, ARRAY(SELECT group_id FROM unnest(taken)), 0, now_ms, served => true
    );
END $$;

-- A tenant is named once for each message that was added (1), changed (0) or removed (-1), and
-- NULL stands for a message without one. Those that were served go to the back of the line.
CREATE FUNCTION keepq.update_tenants(
    of_storage bigint, group_ids text[], added_each integer, now_ms bigint,
    served boolean DEFAULT false
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    recheck_ms CONSTANT bigint := 60000;
    touched record;
    merged record;
    first_visible_at bigint;
    new_count bigint;
    new_due_at bigint;
BEGIN
    IF cardinality(array_remove(group_ids, NULL)) = 0 THEN
        RETURN;
    END IF;
    FOR touched IN
        SELECT name, count(*) AS messages FROM unnest(group_ids) WITH ORDINALITY t (name, place)
        WHERE name IS NOT NULL GROUP BY name ORDER BY min(place)
    LOOP
        SELECT array_agg(ctid) AS row_ids, coalesce(sum(message_count), 0) AS message_count,
            min(due_at) AS due_at, min(turn) AS turn
        INTO merged FROM (
            SELECT ctid, * FROM keepq.tenant
            WHERE backlog_id = of_storage AND group_id = touched.name FOR UPDATE SKIP LOCKED
        ) locked;
        CONTINUE WHEN served AND merged.row_ids IS NULL;
        SELECT visible_at INTO first_visible_at FROM keepq.message
        WHERE backlog_id = of_storage AND tenant = touched.name ORDER BY visible_at LIMIT 1;
        new_count := merged.message_count + added_each * touched.messages;
        IF first_visible_at IS NULL AND new_count = 0 THEN
            DELETE FROM keepq.tenant WHERE ctid = ANY (merged.row_ids);
            CONTINUE;
        END IF;
        -- With a count but no message, it waits to be merged with a row that is taken.
        new_due_at := greatest(
            coalesce(first_visible_at, now_ms + recheck_ms),
            CASE WHEN served THEN now_ms ELSE least(merged.due_at, now_ms) END
        );
        IF merged.row_ids IS NULL THEN
            INSERT INTO keepq.tenant (backlog_id, group_id, message_count, due_at, turn)
            VALUES (of_storage, touched.name, new_count, new_due_at, keepq.next_sequence());
            CONTINUE;
        END IF;
        UPDATE keepq.tenant SET
            message_count = new_count, due_at = new_due_at,
            turn = CASE WHEN served THEN keepq.next_sequence() ELSE merged.turn END
        WHERE ctid = merged.row_ids[1];
        IF cardinality(merged.row_ids) > 1 THEN
            DELETE FROM keepq.tenant WHERE ctid = ANY (merged.row_ids[2:]);
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION keepq.noisy_in_flight_min() RETURNS integer LANGUAGE sql IMMUTABLE AS 'SELECT 30';

-- The fields of NoisyGroups in Python, or NULL if there are none. The rule is stated there.
CREATE FUNCTION keepq.count_noisy(
    storage keepq.queue_storage, all_in_flight bigint, now_ms bigint, clock keepq.clock
) RETURNS bigint[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    cutoff_ms bigint := now_ms - storage.retention_ms;
    noisy record;
    quiet_oldest_at bigint;
BEGIN
    SELECT array_agg(name) AS names, sum(in_flight) AS in_flight, sum(hidden) AS hidden, sum((
        SELECT sum(message_count) FROM keepq.tenant WHERE backlog_id = storage.id AND group_id = name
    )) AS total
    INTO noisy FROM (
        SELECT tenant AS name, count(claimed_at) AS in_flight, count(*) AS hidden FROM (
            SELECT tenant, claimed_at FROM keepq.message
            WHERE backlog_id = storage.id AND num_nonnulls(tenant) = 1 AND visible_at > now_ms
                AND enqueued_at + storage.retention_ms > now_ms
            ORDER BY visible_at
        ) hidden_messages
        GROUP BY tenant
    ) by_tenant
    WHERE in_flight >= keepq.noisy_in_flight_min() AND in_flight * 10 > all_in_flight;
    IF noisy.names IS NULL THEN
        RETURN NULL;
    END IF;
    SELECT min(enqueued_at) INTO quiet_oldest_at FROM (
        SELECT oldest.enqueued_at FROM (
            SELECT group_id FROM keepq.tenant
            WHERE backlog_id = storage.id AND due_at > cutoff_ms AND group_id <> ALL (noisy.names)
            ORDER BY due_at, turn LIMIT 100
        ) next_in_line, LATERAL keepq.oldest_in_group(storage.id, group_id, 1) oldest
        UNION ALL (
            SELECT enqueued_at FROM keepq.message
            WHERE backlog_id = storage.id AND num_nonnulls(tenant) = 0 AND visible_at > cutoff_ms
            ORDER BY visible_at LIMIT 100
        )
    ) sampled
    WHERE enqueued_at > cutoff_ms AND enqueued_at <= now_ms;
    RETURN ARRAY[
        cardinality(noisy.names), noisy.total - noisy.hidden, noisy.in_flight,
        noisy.hidden - noisy.in_flight, keepq.age_ms(quiet_oldest_at, clock)
    ];
END $$;
