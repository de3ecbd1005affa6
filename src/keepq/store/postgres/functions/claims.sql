-- The claim: hides ready messages, after clearing dead and expired ones out of the way.

CREATE TYPE keepq.claim_request AS (
    most bigint, hide_ms bigint, max_bytes bigint, max_groups bigint, attempt_id text,
    max_in_flight bigint, lookahead bigint, find_next boolean, groups_counted_max bigint
);

CREATE TYPE keepq.claim_result AS (
    messages keepq.stored_message[], replayed boolean, dead_lettered integer, expired integer,
    unfinished boolean, over_limit boolean, next_in_ms bigint, ready_groups bigint
);

CREATE FUNCTION keepq.empty_claim() RETURNS keepq.claim_result LANGUAGE sql IMMUTABLE AS $$
    SELECT ('{}', false, 0, 0, false, false, NULL, 0)::keepq.claim_result
$$;

-- How many dead messages one claim moves, and how many expired ones it removes.
CREATE FUNCTION keepq.cleared_max() RETURNS integer LANGUAGE sql IMMUTABLE AS 'SELECT 100';

-- Serves the requests in order, with a row for each. It may stop after any of them, and the caller
-- then asks again for the rest. It does so when the answer has grown large, and when a request
-- must wait for a group: to wait while holding other groups could deadlock with a sender.
CREATE FUNCTION keepq.claim(
    storage keepq.queue_storage, requests keepq.claim_request[], route keepq.dead_letter_route,
    expiry keepq.discard, answer_max_bytes bigint, clock keepq.clock
) RETURNS SETOF keepq.claim_result LANGUAGE plpgsql AS $$
DECLARE
    request keepq.claim_request;
    result keepq.claim_result;
    together keepq.claim_result[];
    is_first boolean := true;
    answer_bytes bigint := 0;
BEGIN
    storage.retention_ms := keepq.stretched_ms(storage.retention_ms, clock);
    PERFORM keepq.lock_storage(storage);
    IF storage.fifo THEN
        -- A retry may reach another node while the first try is still running.
        PERFORM pg_advisory_xact_lock(key) FROM (
            SELECT keepq.lock_key('attempt', hashtextextended(attempt_id, storage.id)) AS key
            FROM unnest(requests) WHERE attempt_id IS NOT NULL ORDER BY 1
        ) keys;
    ELSE
        together := keepq.claim_batched(storage, requests, route, answer_max_bytes, clock);
        IF together IS NOT NULL THEN
            FOREACH result IN ARRAY together LOOP
                RETURN NEXT result;
            END LOOP;
            RETURN;
        END IF;
    END IF;
    FOREACH request IN ARRAY requests LOOP
        result := keepq.claim_one(storage, request, route, expiry, is_first, clock);
        EXIT WHEN result.messages IS NULL;
        RETURN NEXT result;
        answer_bytes := answer_bytes + pg_column_size(result.messages);
        EXIT WHEN answer_bytes >= answer_max_bytes;
        is_first := false;
    END LOOP;
END $$;

-- NULL if the request would have to wait, which only the first of a transaction may do.
CREATE FUNCTION keepq.claim_one(
    storage keepq.queue_storage, request keepq.claim_request, route keepq.dead_letter_route,
    expiry keepq.discard, is_first boolean, clock keepq.clock
) RETURNS keepq.claim_result LANGUAGE plpgsql AS $$
DECLARE
    now_ms bigint := keepq.now_ms(clock);
    result keepq.claim_result := keepq.empty_claim();
    horizon bigint := keepq.unbounded();
    most bigint := request.most;
    room bigint;
    earlier keepq.receipt[];
    taken keepq.candidate[] := '{}';
    choice record;
BEGIN
    IF storage.fifo AND request.attempt_id IS NOT NULL THEN
        -- The + 0 keeps the planner from the index of expiry times.
        SELECT receipts INTO earlier FROM keepq.attempt
        WHERE backlog_id = storage.id AND key = request.attempt_id AND expires_at + 0 > now_ms;
        IF FOUND THEN
            IF NOT is_first THEN
                RETURN NULL;
            END IF;
            PERFORM keepq.lock_messages(storage, earlier);
            now_ms := keepq.now_ms(clock);
        END IF;
    END IF;
    IF storage.fifo AND is_first THEN
        -- An expired head stands between a consumer and the rest of its group.
        result.expired := keepq.remove_expired(storage, expiry, keepq.cleared_max(), now_ms, clock);
        result.unfinished := result.expired > 0 AND keepq.has_expired(storage, now_ms);
    END IF;
    IF storage.fifo AND request.lookahead IS NOT NULL THEN
        horizon := keepq.horizon(storage, request.lookahead);
    END IF;
    IF earlier IS NOT NULL THEN
        taken := keepq.untouched(storage, earlier, now_ms);
        result.replayed := cardinality(taken) > 0;
    END IF;
    IF request.max_in_flight IS NOT NULL AND NOT result.replayed THEN
        room := keepq.room_in_flight(storage, request.max_in_flight, now_ms);
        result.over_limit := room = 0;
        most := least(most, room);
    END IF;

    IF most > 0 AND NOT result.replayed THEN
        choice := keepq.choose(
            storage, request, route, most, horizon, now_ms, clock.lead_ms,
            may_wait => is_first AND earlier IS NULL AND result.expired = 0
        );
        IF choice.contended AND NOT is_first THEN
            RETURN NULL;
        END IF;
        taken := choice.chosen;
        result.dead_lettered := choice.dead_lettered;
        result.unfinished := result.unfinished OR choice.unfinished OR choice.contended;
    END IF;
    IF cardinality(taken) > 0 THEN
        now_ms := keepq.now_ms(clock);  -- Time spent waiting is not taken from the timeout.
        result.messages :=
            keepq.hand_out(storage, request, taken, result.replayed, now_ms, clock.lead_ms);
    END IF;

    IF request.find_next THEN
        result.next_in_ms := keepq.next_in_ms(storage, request, result, horizon, now_ms);
    END IF;
    IF storage.fifo AND request.groups_counted_max > 0 THEN
        result.ready_groups := (
            SELECT count(*)
            FROM keepq.groups_due(storage, now_ms, now_ms, request.groups_counted_max, horizon)
        );
    END IF;
    RETURN result;
END $$;

-- Lock the messages to hand out. `contended` means that it did nothing, although a group is due.
CREATE FUNCTION keepq.choose(
    storage keepq.queue_storage, request keepq.claim_request, route keepq.dead_letter_route,
    most bigint, horizon bigint, now_ms bigint, lead_ms bigint, may_wait boolean,
    OUT chosen keepq.candidate[], OUT dead_lettered integer, OUT unfinished boolean,
    OUT contended boolean
) LANGUAGE plpgsql AS $$
DECLARE
    locked record;
    busy_group text;
    dead keepq.candidate[];
BEGIN
    dead_lettered := 0;
    unfinished := false;
    contended := false;
    LOOP
        IF storage.fifo THEN
            locked := keepq.lock_ready_fifo(storage, now_ms, most, request.max_groups, horizon);
            chosen := locked.ready;
            IF cardinality(chosen) = 0 AND dead_lettered = 0 THEN
                SELECT group_id INTO busy_group
                FROM keepq.groups_due(storage, now_ms, now_ms, 1, horizon);
                contended := FOUND;
                EXIT WHEN NOT contended OR NOT may_wait OR locked.locked_any;
                -- Its holder may be only a sender, which is no reason to come back empty.
                PERFORM FROM keepq.message_group
                WHERE backlog_id = storage.id AND group_id = busy_group FOR UPDATE;
                may_wait := false;
                contended := false;
                CONTINUE;
            END IF;
        ELSE
            chosen := keepq.lock_ready_standard(storage, now_ms, most);
        END IF;
        chosen := keepq.within_bytes(chosen, request.max_bytes);
        EXIT WHEN route.max_receives IS NULL;
        dead := ARRAY(SELECT c FROM unnest(chosen) c WHERE c.receives >= route.max_receives);
        EXIT WHEN cardinality(dead) = 0;
        IF NOT keepq.enter_dead_letter_target(route.target, dead, may_wait AND dead_lettered = 0)
        THEN
            chosen := '{}';
            unfinished := true;
            contended := dead_lettered = 0;
            EXIT;
        END IF;
        PERFORM keepq.dead_letter(storage, dead, route, now_ms, lead_ms);
        dead_lettered := dead_lettered + cardinality(dead);
        -- A horizon has to be found again, too.
        IF dead_lettered >= keepq.cleared_max() OR horizon <> keepq.unbounded() THEN
            unfinished := true;
            chosen := ARRAY(SELECT c FROM unnest(chosen) c WHERE c.receives < route.max_receives);
            EXIT;
        END IF;
    END LOOP;
END $$;

-- A replay rewrites its messages too, so its answer waits for the standby like any other.
CREATE FUNCTION keepq.hand_out(
    storage keepq.queue_storage, request keepq.claim_request, taken keepq.candidate[],
    is_replay boolean, now_ms bigint, lead_ms bigint
) RETURNS keepq.stored_message[] LANGUAGE plpgsql AS $$
DECLARE
    counted integer := (NOT is_replay)::integer;
    messages keepq.stored_message[];
BEGIN
    UPDATE keepq.message SET
        claim_number =
            CASE WHEN is_replay THEN claim_number ELSE keepq.next_number(claim_number) END,
        receives = receives + counted,
        first_received_at = coalesce(first_received_at, now_ms - lead_ms),
        visible_at = now_ms + request.hide_ms, claimed_at = now_ms, visibility_changed = false
    WHERE ctid = ANY (ARRAY(SELECT row_id FROM unnest(taken)));
    messages := keepq.stored_messages(storage, taken, now_ms, with_failure => false);
    IF storage.fifo THEN
        PERFORM keepq.update_groups(storage, ARRAY(SELECT group_id FROM unnest(taken)), 0, now_ms);
    ELSE
        PERFORM keepq.note_served(storage.id, taken, now_ms);
    END IF;
    IF storage.fifo AND request.attempt_id IS NOT NULL AND NOT is_replay THEN
        INSERT INTO keepq.attempt VALUES (
            storage.id, request.attempt_id, now_ms + keepq.deduplication_ms(),
            ARRAY(SELECT (sequence, message_id, claim_number)::keepq.receipt FROM unnest(messages))
        )
        ON CONFLICT (backlog_id, key) DO UPDATE
        SET expires_at = excluded.expires_at, receipts = excluded.receipts;
    END IF;
    RETURN messages;
END $$;

-- The receipts' messages if all are as their claim left them, and otherwise none.
CREATE FUNCTION keepq.untouched(
    storage keepq.queue_storage, receipts keepq.receipt[], now_ms bigint
) RETURNS keepq.candidate[] LANGUAGE plpgsql AS $$
DECLARE
    intact keepq.candidate[] := ARRAY(
        SELECT (m.row_id, r.sequence, m.group_id, m.payload_bytes, m.receives)::keepq.candidate
        FROM unnest(receipts) WITH ORDINALITY r,
        LATERAL keepq.find_message(storage, r.sequence, r.message_id, now_ms) m
        WHERE m.claim_number = r.claim_number AND NOT m.visibility_changed ORDER BY r.ordinality
    );
BEGIN
    RETURN CASE WHEN cardinality(intact) = cardinality(receipts) THEN intact ELSE '{}' END;
END $$;

-- The last sequence that a claim may see.
CREATE FUNCTION keepq.horizon(storage keepq.queue_storage, lookahead bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    IF keepq.message_count(storage) <= lookahead THEN
        RETURN keepq.unbounded();
    END IF;
    RETURN coalesce((
        SELECT sequence FROM keepq.message WHERE backlog_id = storage.id
        ORDER BY sequence LIMIT 1 OFFSET lookahead - 1
    ), keepq.unbounded());
END $$;

-- NULL if the queue is too small to reach the cap.
CREATE FUNCTION keepq.room_in_flight(
    storage keepq.queue_storage, max_in_flight bigint, now_ms bigint
) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    IF keepq.message_count(storage) < max_in_flight THEN
        RETURN NULL;
    END IF;
    PERFORM pg_advisory_xact_lock(keepq.lock_key('in flight', storage.id));
    RETURN (
        SELECT greatest(0, max_in_flight - count(claimed_at))
        FROM keepq.visible_after(storage, now_ms, now_ms)
    );
END $$;

CREATE FUNCTION keepq.next_in_ms(
    storage keepq.queue_storage, request keepq.claim_request, result keepq.claim_result,
    horizon bigint, now_ms bigint
) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    IF result.unfinished AND result.expired + result.dead_lettered > 0 THEN
        RETURN 0;
    ELSIF result.over_limit THEN
        RETURN (SELECT visible_at - now_ms FROM keepq.visible_after(storage, now_ms, now_ms) LIMIT 1);
    END IF;
    RETURN keepq.come_back_in_ms(
        keepq.next_due_at(storage, now_ms, horizon) - now_ms, request, result
    );
END $$;

CREATE FUNCTION keepq.come_back_in_ms(
    due_in_ms bigint, request keepq.claim_request, result keepq.claim_result
) RETURNS bigint LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    skipped_retry_ms CONSTANT bigint := 20;
BEGIN
    IF due_in_ms IS NULL OR due_in_ms > 0 THEN
        RETURN due_in_ms;
    END IF;
    -- What is due and was not taken is locked by another transaction, which may yet leave it.
    RETURN CASE
        WHEN request.most > 0 AND cardinality(result.messages) = 0 THEN skipped_retry_ms ELSE 0
    END;
END $$;
