-- Removes what nobody can see any more, in slices. Nodes that clean at once skip each other's rows.

CREATE FUNCTION keepq.slice_rows() RETURNS integer LANGUAGE sql IMMUTABLE AS 'SELECT 1000';

CREATE FUNCTION keepq.slice_bytes() RETURNS bigint LANGUAGE sql IMMUTABLE AS 'SELECT 16777216';

CREATE FUNCTION keepq.remove_slice(
    storage keepq.queue_storage, discard keepq.discard, clock keepq.clock, locked keepq.candidate[]
) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    row_ids tid[] := ARRAY(SELECT row_id FROM unnest(keepq.within_bytes(locked, keepq.slice_bytes())));
BEGIN
    PERFORM keepq.drop_messages(storage, row_ids, discard, clock);
    RETURN cardinality(row_ids);
END $$;

CREATE FUNCTION keepq.has_expired(storage keepq.queue_storage, now_ms bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM keepq.message
    WHERE backlog_id = storage.id AND enqueued_at <= now_ms - storage.retention_ms
    ORDER BY enqueued_at LIMIT 1;
    RETURN FOUND;
END $$;

CREATE FUNCTION keepq.remove_expired(
    storage keepq.queue_storage, expiry keepq.discard, most integer, now_ms bigint,
    clock keepq.clock
) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    cutoff_ms bigint := now_ms - storage.retention_ms;
    locked_groups text[];
BEGIN
    IF NOT storage.fifo THEN
        RETURN keepq.remove_slice(storage, expiry, clock, ARRAY(
            SELECT (ctid, sequence, group_id, payload_bytes, receives)::keepq.candidate
            FROM keepq.message WHERE backlog_id = storage.id AND enqueued_at <= cutoff_ms
            ORDER BY enqueued_at LIMIT most FOR UPDATE SKIP LOCKED
        ));
    END IF;
    locked_groups := ARRAY(
        SELECT DISTINCT group_id FROM (
            SELECT group_id FROM keepq.message
            WHERE backlog_id = storage.id AND enqueued_at <= cutoff_ms
            ORDER BY enqueued_at LIMIT most
        ) oldest
        WHERE keepq.try_lock_group(storage, group_id)
    );
    IF cardinality(locked_groups) = 0 THEN
        RETURN 0;
    END IF;
    RETURN keepq.remove_slice(storage, expiry, clock, ARRAY(
        SELECT (ctid, sequence, group_id, payload_bytes, receives)::keepq.candidate FROM (
            SELECT ctid, * FROM keepq.message
            WHERE backlog_id = storage.id AND enqueued_at <= cutoff_ms
            ORDER BY enqueued_at LIMIT most
        ) oldest
        WHERE group_id = ANY (locked_groups)
    ));
END $$;

CREATE FUNCTION keepq.expire(storage keepq.queue_storage, expiry keepq.discard, clock keepq.clock)
RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    storage.retention_ms := keepq.stretched_ms(storage.retention_ms, clock);
    PERFORM keepq.lock_storage(storage);
    RETURN keepq.remove_expired(storage, expiry, keepq.slice_rows(), keepq.now_ms(clock), clock);
END $$;

-- This and the functions that it calls return true if there may be more to do.
CREATE FUNCTION keepq.sweep(
    blob_kept_ms bigint, keep_discarded_ms bigint, max_discarded_bytes bigint, clock keepq.clock
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    now_ms bigint := keepq.now_ms(clock);
BEGIN
    PERFORM keepq.start_write();
    -- An array, because OR would stop at the first that is true. Keys come last, since a sender
    -- may have to wait for one.
    RETURN true = ANY (ARRAY[
        keepq.bound_discarded(keep_discarded_ms, max_discarded_bytes, keepq.running_ms(clock)),
        keepq.clear_abandoned(keep_discarded_ms > 0 AND max_discarded_bytes > 0, clock),
        keepq.clear_blob(now_ms - blob_kept_ms), keepq.forget_keys(now_ms)
    ]);
END $$;

CREATE FUNCTION keepq.forget_keys(now_ms bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    keys tid[] := ARRAY(
        SELECT ctid FROM keepq.deduplication WHERE kept_until <= now_ms
        ORDER BY kept_until LIMIT keepq.slice_rows() FOR UPDATE SKIP LOCKED
    );
    attempts tid[] := ARRAY(
        SELECT ctid FROM keepq.attempt WHERE expires_at <= now_ms
        ORDER BY expires_at LIMIT keepq.slice_rows() FOR UPDATE SKIP LOCKED
    );
BEGIN
    DELETE FROM keepq.deduplication WHERE ctid = ANY (keys);
    DELETE FROM keepq.attempt WHERE ctid = ANY (attempts);
    RETURN keepq.slice_rows() IN (cardinality(keys), cardinality(attempts));
END $$;

-- Nobody can write to an abandoned storage, so its row is the only lock that this needs.
CREATE FUNCTION keepq.clear_abandoned(may_keep boolean, clock keepq.clock) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    discard keepq.discard;
    abandoned keepq.queue_storage;
BEGIN
    -- As if it were standard, because its groups are dropped below and need no upkeep.
    SELECT id, 0, false, 0, 0 INTO abandoned FROM keepq.backlog
    WHERE version IS NULL LIMIT 1 FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    SELECT discard_reason, discard_cause, discard_target_arn, may_keep, NULL INTO discard
    FROM keepq.backlog WHERE id = abandoned.id;
    IF keepq.remove_slice(
        abandoned, discard, clock, keepq.in_sequence(abandoned, 0, keepq.slice_rows())
    ) > 0 THEN
        RETURN true;
    ELSIF keepq.erase_queues_discards(abandoned.id, keepq.running_ms(clock)) THEN
        RETURN true;
    END IF;
    DELETE FROM keepq.message_group WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM keepq.message_group WHERE backlog_id = abandoned.id LIMIT keepq.slice_rows()
    ));
    IF NOT FOUND THEN
        DELETE FROM keepq.payload WHERE backlog_id = -abandoned.id;  -- Set aside as damaged.
        DELETE FROM keepq.tenant WHERE backlog_id = abandoned.id;
        DELETE FROM keepq.counter WHERE backlog_id = abandoned.id;
        DELETE FROM keepq.backlog WHERE id = abandoned.id;
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION keepq.clear_blob(unneeded_since_ms bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    stray text;
BEGIN
    SELECT key INTO stray FROM keepq.blob
    WHERE needed_at <= unneeded_since_ms AND key NOT IN (SELECT key FROM keepq.blob_need)
    LIMIT 1 FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    DELETE FROM keepq.blob_chunk
    WHERE ctid = (SELECT ctid FROM keepq.blob_chunk WHERE key = stray LIMIT 1);
    IF NOT FOUND THEN
        DELETE FROM keepq.blob WHERE key = stray;
    END IF;
    RETURN true;
END $$;
