-- What every operation uses: types, time, locks and the upkeep of counters and groups.
--
-- The rule: take the lock, then read in a later statement. Each statement of a volatile function
-- has a new snapshot, so it sees all that the lock's last holder committed.
--
-- A list of keys is looked up with LATERAL (... LIMIT 1), and its rows are then changed by ctid.
-- A join or `= ANY` planned on an empty table would read the whole queue. A ctid holds still
-- while its row, or its row's group, is locked.

-- See store_clock.sql. A function that nodes call stretches the retention that they give it.
CREATE TYPE keepq.clock AS (
    now_override_ms bigint, shift_ms bigint, lead_ms bigint, downtime_ms bigint,
    outage_ends bigint[], outage_lengths_ms bigint[]
);

-- How to drop a message. `retention_ms` is the queue's own, unstretched.
CREATE TYPE keepq.discard AS (
    reason text, cause text, target_arn text, is_kept boolean, retention_ms bigint
);

CREATE TYPE keepq.queue_storage AS (
    id bigint, version bigint, fifo boolean, retention_ms bigint, fifo_delay_ms bigint
);

CREATE TYPE keepq.dead_letter_route AS (
    target keepq.queue_storage, max_receives bigint, source_arn text, restart_retention boolean
);

CREATE TYPE keepq.new_message AS (
    backlog_id bigint, message_id text, key_id bigint, data bytea, delay_ms bigint, group_id text,
    deduplication_id text, deduplication_key text, deduplicate_in_group boolean
);

-- Enough of a message to choose it and to change it.
CREATE TYPE keepq.candidate AS (
    row_id tid, sequence bigint, group_id text, payload_bytes integer, receives integer
);

CREATE TYPE keepq.stored_message AS (
    sequence bigint, message_id text, claim_number bigint, state text, key_id bigint, data bytea,
    sent_at bigint, first_received_at bigint, receive_count integer, group_id text,
    deduplication_id text, dead_letter_source_arn text, failure_key_id bigint, failure_data bytea,
    earlier_receives integer
);

CREATE FUNCTION keepq.database_ms() RETURNS bigint LANGUAGE sql AS $$
    SELECT floor(date_part('epoch', clock_timestamp()) * 1000)::bigint
$$;

CREATE FUNCTION keepq.now_ms(clock keepq.clock) RETURNS bigint LANGUAGE sql AS $$
    SELECT coalesce(clock.now_override_ms, keepq.database_ms()) + clock.shift_ms + clock.lead_ms
$$;

CREATE FUNCTION keepq.running_ms(clock keepq.clock) RETURNS bigint LANGUAGE sql AS $$
    SELECT keepq.now_ms(clock) - clock.downtime_ms
$$;

-- How long a deduplication key or a receive attempt is remembered.
CREATE FUNCTION keepq.deduplication_ms() RETURNS bigint LANGUAGE sql IMMUTABLE AS 'SELECT 300000';

-- The top half keeps our advisory locks apart from other programs', and each purpose from the rest.
CREATE FUNCTION keepq.lock_key(purpose text, id bigint) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT (hashtext('keepq ' || purpose)::bigint << 32) # (id & 4294967295)
$$;

CREATE FUNCTION keepq.conflict() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'the caller''s view is out of date' USING ERRCODE = 'KQ409';
END $$;

CREATE FUNCTION keepq.start_write() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'keepq needs default_transaction_isolation = ''read committed'' for its role';
    END IF;
    -- Not a SET clause, which would end with the function and so before the commit.
    IF current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    -- A warning is the only sign that a commit's wait for the standby was cut short.
    IF current_setting('client_min_messages') = 'error' THEN
        PERFORM set_config('client_min_messages', 'warning', true);
    END IF;
END $$;

CREATE FUNCTION keepq.check_version(storage keepq.queue_storage) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM FROM keepq.backlog b
    WHERE b.id = check_version.storage.id AND b.version = check_version.storage.version;
    IF NOT FOUND THEN
        PERFORM keepq.conflict();
    END IF;
END $$;

-- Start writing to a queue. It cannot be purged, deleted or changed until we commit.
CREATE FUNCTION keepq.lock_storage(storage keepq.queue_storage) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM keepq.start_write(),
        pg_advisory_xact_lock_shared(keepq.lock_key('all storages', 0)),
        pg_advisory_xact_lock_shared(keepq.lock_key('storage', storage.id));
    PERFORM keepq.check_version(storage);
END $$;

CREATE FUNCTION keepq.message_count(storage keepq.queue_storage) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT coalesce(sum(c.message_count), 0) FROM keepq.counter c
        WHERE c.backlog_id = storage.id
    );
END $$;

-- Never waits: when every stripe is taken, it adds one.
CREATE FUNCTION keepq.add_to_count(storage keepq.queue_storage, added bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    free_row tid;
BEGIN
    SELECT c.ctid INTO free_row FROM keepq.counter c
    WHERE c.backlog_id = storage.id LIMIT 1 FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        UPDATE keepq.counter SET message_count = message_count + added WHERE ctid = free_row;
    ELSE
        INSERT INTO keepq.counter (backlog_id, message_count) VALUES (storage.id, added);
    END IF;
END $$;

-- A commit whose wait for the standby was cut short is visible all the same. An answer that rests
-- on one must write something, so that its own commit waits for everything before it.
CREATE FUNCTION keepq.force_replication(storage keepq.queue_storage) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM keepq.add_to_count(storage, 0);
END $$;

-- BETWEEN, since with `=` the primary key would give this order too, and might be chosen.
CREATE FUNCTION keepq.oldest_in_group(of_storage bigint, of_group text, most bigint)
RETURNS TABLE (
    row_id tid, sequence bigint, payload_bytes integer, receives integer,
    visible_at bigint, enqueued_at bigint
) LANGUAGE sql STABLE AS $$
    SELECT m.ctid, m.sequence, m.payload_bytes, m.receives, m.visible_at, m.enqueued_at
    FROM keepq.message m
    WHERE m.backlog_id = of_storage AND m.group_id BETWEEN of_group AND of_group
    ORDER BY m.group_id, m.sequence LIMIT most
$$;

-- Point locked groups at their heads, and drop the empty ones. A group is named once for each
-- message that was added (1), changed (0) or removed (-1).
CREATE FUNCTION keepq.update_groups(
    storage keepq.queue_storage, group_ids text[], added_each integer, now_ms bigint
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    touched record;
BEGIN
    IF NOT storage.fifo THEN
        PERFORM keepq.update_tenants(storage.id, group_ids, added_each, now_ms);
        RETURN;
    END IF;
    FOR touched IN
        SELECT named.*, head.sequence, head.visible_at, head.enqueued_at
        FROM (SELECT id, count(*) AS messages FROM unnest(group_ids) id GROUP BY id) named
        LEFT JOIN LATERAL keepq.oldest_in_group(storage.id, named.id, 1) head ON true
    LOOP
        IF touched.sequence IS NULL THEN
            DELETE FROM keepq.message_group WHERE backlog_id = storage.id AND group_id = touched.id;
        ELSE
            UPDATE keepq.message_group SET
                message_count = message_count + added_each * touched.messages,
                head_sequence = touched.sequence,
                follows_delay = touched.visible_at IS NULL,
                due_at = coalesce(touched.visible_at, touched.enqueued_at)
            WHERE backlog_id = storage.id AND group_id = touched.id;
        END IF;
    END LOOP;
END $$;

-- Remove locked messages.
CREATE FUNCTION keepq.remove(
    storage keepq.queue_storage, row_ids tid[], now_ms bigint, keep_payloads boolean DEFAULT false
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    sequences bigint[];
    group_ids text[];
BEGIN
    WITH gone AS (
        DELETE FROM keepq.message WHERE ctid = ANY (row_ids)
        RETURNING sequence, CASE WHEN storage.fifo THEN group_id ELSE tenant END AS group_id
    )
    SELECT array_agg(sequence), array_agg(group_id) INTO sequences, group_ids FROM gone;
    IF sequences IS NULL THEN
        RETURN;
    END IF;
    IF NOT keep_payloads THEN
        DELETE FROM keepq.payload WHERE ctid = ANY (ARRAY(
            SELECT (SELECT ctid FROM keepq.payload WHERE backlog_id = storage.id AND sequence = s)
            FROM unnest(sequences) s
        ));
    END IF;
    PERFORM keepq.update_groups(storage, group_ids, -1, now_ms);
    PERFORM keepq.add_to_count(storage, -cardinality(sequences));
END $$;

-- The leading candidates whose payloads fit, and always the first.
CREATE FUNCTION keepq.within_bytes(candidates keepq.candidate[], max_bytes bigint)
RETURNS keepq.candidate[] LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    candidate keepq.candidate;
    fitting integer := 0;
    total_bytes bigint := 0;
BEGIN
    IF max_bytes IS NULL THEN
        RETURN candidates;
    END IF;
    FOREACH candidate IN ARRAY candidates LOOP
        total_bytes := total_bytes + candidate.payload_bytes;
        EXIT WHEN fitting > 0 AND total_bytes > max_bytes;
        fitting := fitting + 1;
    END LOOP;
    RETURN candidates[:fitting];
END $$;

-- The candidates in full and in order, less those that have expired.
CREATE FUNCTION keepq.stored_messages(
    storage keepq.queue_storage, candidates keepq.candidate[], now_ms bigint, with_failure boolean
) RETURNS keepq.stored_message[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT (
            m.sequence, m.message_id, m.claim_number,
            CASE
                WHEN coalesce(m.visible_at, m.enqueued_at + storage.fifo_delay_ms) <= now_ms
                    THEN 'ready'
                WHEN m.claimed_at IS NULL THEN 'delayed'
                ELSE 'in-flight'
            END,
            -- A lost payload then fails its check above the store, as any damaged one does.
            coalesce(p.key_id, 0), coalesce(p.data, ''),
            m.sent_at, m.first_received_at, m.earlier_receives + m.receives,
            m.group_id, m.deduplication_id, m.dead_letter_source_arn,
            m.failure_key_id, CASE WHEN with_failure THEN m.failure_data END, m.earlier_receives
        )::keepq.stored_message
        FROM unnest(candidates) WITH ORDINALITY c,
        LATERAL (
            SELECT * FROM keepq.message
            WHERE backlog_id = storage.id AND sequence = c.sequence LIMIT 1
        ) m
        LEFT JOIN LATERAL (
            SELECT * FROM keepq.payload
            WHERE backlog_id = storage.id AND sequence = m.sequence LIMIT 1
        ) p ON true
        WHERE m.enqueued_at > now_ms - storage.retention_ms
        ORDER BY c.ordinality
    );
END $$;
