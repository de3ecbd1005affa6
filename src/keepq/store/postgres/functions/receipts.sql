-- What a receipt allows: delete, change visibility and release. Outcomes are named as in Python.

-- The live message that a receipt names, whichever claim it is from.
CREATE FUNCTION keepq.find_message(
    storage keepq.queue_storage, of_sequence bigint, of_id text, now_ms bigint
) RETURNS TABLE (
    row_id tid, claim_number bigint, claimed_at bigint, hidden_until bigint,
    visibility_changed boolean, group_id text, payload_bytes integer, receives integer
) LANGUAGE sql STABLE AS $$
    SELECT m.row_id, m.claim_number, m.claimed_at,
        coalesce(m.visible_at, m.enqueued_at + storage.fifo_delay_ms),
        m.visibility_changed, m.group_id, m.payload_bytes, m.receives
    FROM (
        SELECT ctid AS row_id, * FROM keepq.message
        WHERE backlog_id = storage.id AND sequence = of_sequence LIMIT 1
    ) m
    WHERE m.message_id = of_id AND m.enqueued_at > now_ms - storage.retention_ms
$$;

-- A standard message is its own lock, and a FIFO message's is its group. Both are taken in order.
CREATE FUNCTION keepq.lock_messages(storage keepq.queue_storage, receipts keepq.receipt[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF storage.fifo THEN
        PERFORM FROM (
            SELECT DISTINCT (
                SELECT group_id FROM keepq.message
                WHERE backlog_id = storage.id AND sequence = r.sequence
            ) AS group_id
            FROM unnest(receipts) r ORDER BY 1
        ) wanted, LATERAL (
            SELECT FROM keepq.message_group
            WHERE backlog_id = storage.id AND group_id = wanted.group_id LIMIT 1 FOR UPDATE
        ) locked;
    ELSE
        PERFORM FROM (SELECT sequence FROM unnest(receipts) ORDER BY 1) wanted, LATERAL (
            SELECT FROM keepq.message
            WHERE backlog_id = storage.id AND sequence = wanted.sequence LIMIT 1 FOR UPDATE
        ) locked;
    END IF;
END $$;

CREATE FUNCTION keepq.delete(
    storage keepq.queue_storage, receipts keepq.receipt[], clock keepq.clock
) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    now_ms bigint;
    named record;
    row_ids tid[] := '{}';
    outcomes text[] := '{}';
BEGIN
    storage.retention_ms := keepq.stretched_ms(storage.retention_ms, clock);
    PERFORM keepq.lock_storage(storage);
    PERFORM keepq.lock_messages(storage, receipts);
    now_ms := keepq.now_ms(clock);
    FOR named IN
        SELECT m.row_id,
            storage.fifo AND (m.claim_number <> r.claim_number OR m.hidden_until <= now_ms) AS lapsed
        FROM unnest(receipts) WITH ORDINALITY r
        LEFT JOIN LATERAL keepq.find_message(storage, r.sequence, r.message_id, now_ms) m ON true
        ORDER BY r.ordinality
    LOOP
        IF named.row_id IS NULL OR named.row_id = ANY (row_ids) THEN
            outcomes := array_append(outcomes, 'GONE');
        ELSIF named.lapsed THEN
            outcomes := array_append(outcomes, 'LAPSED');
        ELSE
            outcomes := array_append(outcomes, 'DONE');
            row_ids := array_append(row_ids, named.row_id);
        END IF;
    END LOOP;
    IF cardinality(row_ids) > 0 THEN
        PERFORM keepq.remove(storage, row_ids, now_ms);
    ELSE
        PERFORM keepq.force_replication(storage);
    END IF;
    RETURN outcomes;
END $$;

CREATE TYPE keepq.visibility_change AS (
    receipt keepq.receipt, hide_ms bigint, old_may_shorten boolean
);

CREATE FUNCTION keepq.change_visibility(
    storage keepq.queue_storage, changes keepq.visibility_change[], hidden_max_ms bigint,
    clock keepq.clock
) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    now_ms bigint;
    change keepq.visibility_change;
    named record;
    is_latest boolean;
    until_ms bigint;
    group_ids text[] := '{}';
    outcomes text[] := '{}';
BEGIN
    storage.retention_ms := keepq.stretched_ms(storage.retention_ms, clock);
    PERFORM keepq.lock_storage(storage);
    PERFORM keepq.lock_messages(storage, ARRAY(SELECT receipt FROM unnest(changes)));
    now_ms := keepq.now_ms(clock);
    FOREACH change IN ARRAY changes LOOP
        SELECT * INTO named FROM keepq.find_message(
            storage, (change.receipt).sequence, (change.receipt).message_id, now_ms
        );
        is_latest := named.claim_number = (change.receipt).claim_number;
        until_ms := now_ms + change.hide_ms;
        IF named.row_id IS NULL THEN
            outcomes := array_append(outcomes, 'GONE');
        ELSIF storage.fifo AND (NOT is_latest OR named.hidden_until <= now_ms) THEN
            outcomes := array_append(outcomes, 'LAPSED');
        ELSIF change.hide_ms > 0 AND until_ms - coalesce(named.claimed_at, now_ms) >= hidden_max_ms
        THEN
            outcomes := array_append(outcomes, 'TOO_LONG');
        ELSE
            outcomes := array_append(outcomes, 'DONE');
            IF is_latest OR change.old_may_shorten OR until_ms > named.hidden_until THEN
                UPDATE keepq.message SET visible_at = until_ms, visibility_changed = true
                WHERE ctid = named.row_id;
                group_ids := array_append(group_ids, named.group_id);
            END IF;
        END IF;
    END LOOP;
    PERFORM keepq.update_groups(storage, group_ids, 0, now_ms);
    RETURN outcomes;
END $$;

CREATE TYPE keepq.release_request AS (
    receipt keepq.receipt, hide_ms bigint, unclaim boolean, failure_key_id bigint, failure_data bytea
);

CREATE FUNCTION keepq.release(
    storage keepq.queue_storage, releases keepq.release_request[], clock keepq.clock
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    now_ms bigint;
    given keepq.release_request;
    named record;
    group_ids text[] := '{}';
BEGIN
    storage.retention_ms := keepq.stretched_ms(storage.retention_ms, clock);
    PERFORM keepq.lock_storage(storage);
    PERFORM keepq.lock_messages(storage, ARRAY(SELECT receipt FROM unnest(releases)));
    now_ms := keepq.now_ms(clock);
    FOREACH given IN ARRAY releases LOOP
        SELECT * INTO named FROM keepq.find_message(
            storage, (given.receipt).sequence, (given.receipt).message_id, now_ms
        );
        CONTINUE WHEN named.claimed_at IS NULL OR named.claim_number <> (given.receipt).claim_number;
        UPDATE keepq.message SET
            visible_at = CASE
                -- Ahead of those that came after it.
                WHEN given.unclaim AND given.hide_ms = 0 THEN least(enqueued_at, now_ms)
                WHEN given.unclaim OR NOT visibility_changed THEN now_ms + given.hide_ms
                ELSE visible_at
            END,
            visibility_changed = true,
            -- Unclaiming spends the receipt, so the receive is given back only once.
            claim_number = claim_number + given.unclaim::integer,
            receives = receives - given.unclaim::integer,
            first_received_at = CASE
                WHEN given.unclaim AND receives + earlier_receives = 1 THEN NULL
                ELSE first_received_at
            END,
            failure_key_id = coalesce(given.failure_key_id, failure_key_id),
            failure_data = coalesce(given.failure_data, failure_data)
        WHERE ctid = named.row_id;
        group_ids := array_append(group_ids, named.group_id);
    END LOOP;
    PERFORM keepq.update_groups(storage, group_ids, 0, now_ms);
END $$;
