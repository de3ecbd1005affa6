-- Gets damaged rows out of a queue's way, after a call has failed on one.

-- NULL if it is damaged or missing.
CREATE FUNCTION keepq.readable_payload(of_storage bigint, of_sequence bigint) RETURNS keepq.payload
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT (backlog_id, sequence, key_id, data || '')::keepq.payload FROM keepq.payload
        WHERE backlog_id = of_storage AND sequence = of_sequence
    );
EXCEPTION WHEN data_corrupted THEN
    RETURN NULL;
END $$;

-- Looks where calls look: at the front, after `after`, and at the extremes of time. A payload that
-- cannot be read is set aside under the negative of its storage's id, and its message then fails
-- its check above the store. A number that is out of all range is reset. Returns the messages' ids.
CREATE FUNCTION keepq.set_damage_aside(storage keepq.queue_storage, after bigint, clock keepq.clock)
RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    most CONSTANT integer := 400;
    time_max CONSTANT bigint := 1e15;
    count_max CONSTANT integer := 1e9;
    now_ms bigint := keepq.now_ms(clock);
    suspect record;
    is_mended boolean;
BEGIN
    PERFORM keepq.lock_storage(storage);
    storage.retention_ms := keepq.stretched_ms(storage.retention_ms, clock);
    FOR suspect IN
        SELECT m.* FROM (
            SELECT sequence FROM unnest(keepq.in_sequence(storage, after, keepq.slice_rows() + 1))
            UNION (
                SELECT sequence FROM unnest(keepq.lock_ready_standard(storage, now_ms, most))
                WHERE NOT storage.fifo
            ) UNION (
                SELECT oldest.sequence FROM generate_series(0, 1) tenants, LATERAL (
                    SELECT sequence FROM keepq.message
                    WHERE backlog_id = storage.id AND num_nonnulls(tenant) = tenants
                        AND visible_at > now_ms - storage.retention_ms
                    ORDER BY visible_at, sequence LIMIT most
                ) oldest
            ) UNION (
                SELECT sequence FROM keepq.message
                WHERE backlog_id = storage.id AND enqueued_at > time_max LIMIT most
            ) UNION (
                SELECT sequence FROM keepq.message
                WHERE backlog_id = storage.id AND enqueued_at <= now_ms - storage.retention_ms
                ORDER BY enqueued_at LIMIT keepq.slice_rows()
            ) UNION (
                SELECT oldest.sequence
                FROM keepq.groups_due(storage, now_ms, now_ms, most, keepq.unbounded()) g,
                LATERAL keepq.oldest_in_group(storage.id, g.group_id, most) oldest LIMIT 10 * most
            )
        ) near, LATERAL (
            SELECT sequence, message_id, group_id FROM keepq.message
            WHERE backlog_id = storage.id AND sequence = near.sequence LIMIT 1
        ) m
    LOOP
        UPDATE keepq.message SET
            receives = CASE WHEN receives BETWEEN 0 AND count_max THEN receives ELSE 0 END,
            earlier_receives = 0, claim_number = claim_number % count_max,
            enqueued_at = CASE WHEN enqueued_at BETWEEN 0 AND time_max THEN enqueued_at ELSE now_ms END,
            visible_at = now_ms
        WHERE backlog_id = storage.id AND sequence = suspect.sequence AND NOT (
            receives BETWEEN 0 AND count_max AND earlier_receives BETWEEN 0 AND count_max
            AND claim_number < keepq.unbounded() AND enqueued_at + 0 BETWEEN 0 AND time_max
        );
        is_mended := FOUND;
        IF is_mended THEN
            PERFORM keepq.lock_messages(storage, ARRAY[(suspect.sequence, '', 0)::keepq.receipt]);
            PERFORM keepq.update_groups(storage, ARRAY[suspect.group_id], 0, now_ms);
        END IF;
        IF keepq.readable_payload(storage.id, suspect.sequence) IS NULL THEN
            UPDATE keepq.payload SET backlog_id = -backlog_id
            WHERE backlog_id = storage.id AND sequence = suspect.sequence;
            is_mended := is_mended OR FOUND;
        END IF;
        BEGIN
            PERFORM failure_data || '\x00' FROM keepq.message
            WHERE backlog_id = storage.id AND sequence = suspect.sequence;
        EXCEPTION WHEN data_corrupted THEN
            UPDATE keepq.message SET failure_key_id = NULL, failure_data = NULL
            WHERE backlog_id = storage.id AND sequence = suspect.sequence;
            is_mended := true;
        END;
        IF is_mended THEN
            RETURN NEXT suspect.message_id;
        END IF;
    END LOOP;
END $$;
