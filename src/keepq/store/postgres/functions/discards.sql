-- Keeps the messages that keepq drops, shows them and gives them back.

CREATE TYPE keepq.new_discard AS (
    source text[], discard keepq.discard, message_id text, key_id bigint, data bytea, group_id text,
    deduplication_id text, topic_place integer
);

CREATE FUNCTION keepq.discarded_row_bytes() RETURNS bigint LANGUAGE sql IMMUTABLE AS 'SELECT 256';

CREATE FUNCTION keepq.loss_shown_ms() RETURNS bigint LANGUAGE sql IMMUTABLE AS 'SELECT 86400000';

-- A queue's own discarded messages end with its storage. For the others this is 0.
CREATE FUNCTION keepq.ending_with(reason text, backlog_id bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN reason IN ('expired', 'filtered') THEN backlog_id ELSE 0 END
$$;

CREATE FUNCTION keepq.has_ended(of_storage bigint) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT of_storage <> 0 AND (SELECT version FROM keepq.backlog WHERE id = of_storage) IS NULL
$$;

CREATE FUNCTION keepq.kept_for_ms(kept keepq.discarded, keep_ms bigint, running_ms bigint)
RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT least(kept.discarded_at + keep_ms, kept.erase_at) - running_ms
$$;

-- Count messages as kept (1), as no longer kept (-1) or neither. Like add_to_count, it never waits.
CREATE FUNCTION keepq.count_discarded(
    messages keepq.discarded[], kept_each integer, are_lost boolean, running_ms bigint
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    added record;
    free_row tid;
BEGIN
    FOR added IN
        SELECT source, reason, cause, target_arn, keepq.ending_with(reason, backlog_id) AS backlog_id,
            count(*) * kept_each AS kept, sum(size_bytes) * kept_each AS kept_bytes,
            count(*) * are_lost::integer AS lost, CASE WHEN are_lost THEN running_ms END AS lost_at,
            max(sequence) AS last_sequence
        FROM unnest(messages) GROUP BY 1, 2, 3, 4, 5
    LOOP
        SELECT ctid INTO free_row FROM keepq.discard_count
        WHERE (source, reason, cause, target_arn, backlog_id)
            = (added.source, added.reason, added.cause, added.target_arn, added.backlog_id)
        LIMIT 1 FOR UPDATE SKIP LOCKED;
        IF FOUND THEN
            UPDATE keepq.discard_count SET
                kept = kept + added.kept, kept_bytes = kept_bytes + added.kept_bytes,
                lost = added.lost
                    + CASE WHEN lost_at > running_ms - keepq.loss_shown_ms() THEN lost ELSE 0 END,
                lost_at = greatest(lost_at, added.lost_at),
                last_sequence = greatest(last_sequence, added.last_sequence)
            WHERE ctid = free_row;
        ELSE
            INSERT INTO keepq.discard_count VALUES (
                added.source, added.reason, added.cause, added.target_arn, added.backlog_id,
                added.kept, added.kept_bytes, added.lost, added.lost_at, added.last_sequence
            );
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION keepq.keep(messages keepq.discarded[], is_wanted boolean, clock keepq.clock)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO keepq.discarded SELECT * FROM unnest(messages) WHERE is_wanted;
    PERFORM keepq.count_discarded(messages, is_wanted::integer, NOT is_wanted, keepq.running_ms(clock));
END $$;

-- Remove locked messages and keep them. Without a reason they are only removed.
CREATE FUNCTION keepq.drop_messages(
    storage keepq.queue_storage, row_ids tid[], discard keepq.discard, clock keepq.clock
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    wall_ms bigint := keepq.now_ms(clock) - clock.lead_ms;
    running_ms bigint := keepq.running_ms(clock);
    own keepq.backlog;
    of_source text[];
BEGIN
    IF cardinality(row_ids) = 0 THEN
        RETURN;
    ELSIF discard.reason IS NULL THEN
        PERFORM keepq.remove(storage, row_ids, keepq.now_ms(clock));
        RETURN;
    END IF;
    SELECT * INTO own FROM keepq.backlog b WHERE b.id = drop_messages.storage.id;
    of_source := coalesce(own.discard_source, (
        SELECT ARRAY[kind, account, region, name] FROM keepq.document WHERE backlog_id = own.id
    ));
    PERFORM keepq.keep(ARRAY(
        SELECT (
            of_source, sequence, own.id, discard.reason, discard.cause, discard.target_arn,
            wall_ms, running_ms,
            CASE
                WHEN discard.reason <> 'expired' THEN NULL
                WHEN sequence <= own.cut_sequence  -- It may have expired only now, by the cut.
                THEN running_ms + greatest(discard.retention_ms, own.retention_before_cut_ms)
                ELSE running_ms - keepq.age_ms(enqueued_at, clock) + 2 * discard.retention_ms
            END,
            keepq.discarded_row_bytes() + payload_bytes,
            message_id, claim_number, sent_at, first_received_at, receives, earlier_receives,
            group_id, deduplication_id, dead_letter_source_arn, failure_key_id, failure_data
        )::keepq.discarded
        FROM keepq.message WHERE ctid = ANY (row_ids)
    ), discard.is_kept, clock);
    PERFORM keepq.remove(storage, row_ids, keepq.now_ms(clock), keep_payloads => discard.is_kept);
END $$;

CREATE FUNCTION keepq.discard_claimed(
    storage keepq.queue_storage, receipts keepq.receipt[], discard keepq.discard,
    note_key_id bigint, note bytea, clock keepq.clock
) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    now_ms bigint;
    row_ids tid[];
BEGIN
    PERFORM keepq.lock_storage(storage);
    PERFORM keepq.lock_messages(storage, receipts);
    storage.retention_ms := keepq.stretched_ms(storage.retention_ms, clock);
    now_ms := keepq.now_ms(clock);
    row_ids := ARRAY(
        SELECT DISTINCT m.row_id FROM unnest(receipts) r,
        LATERAL keepq.find_message(storage, r.sequence, r.message_id, now_ms) m
        WHERE m.claim_number = r.claim_number
    );
    IF note IS NOT NULL THEN
        WITH noted AS (
            UPDATE keepq.message SET failure_key_id = note_key_id, failure_data = note
            WHERE ctid = ANY (row_ids) RETURNING ctid
        )
        SELECT ARRAY(SELECT ctid FROM noted) INTO row_ids;
    END IF;
    PERFORM keepq.drop_messages(storage, row_ids, discard, clock);
    RETURN cardinality(row_ids);
END $$;

-- Keep messages that never were in a queue.
CREATE FUNCTION keepq.discard_new(discards keepq.new_discard[], clock keepq.clock) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    wall_ms bigint := keepq.now_ms(clock) - clock.lead_ms;
    running_ms bigint := keepq.running_ms(clock);
    sequences bigint[] := keepq.next_sequences(cardinality(discards));
    is_kept boolean := ((discards[1]).discard).is_kept;
BEGIN
    PERFORM keepq.start_write();
    INSERT INTO keepq.payload
    SELECT 0, sequences[ordinality], key_id, data FROM unnest(discards) WITH ORDINALITY WHERE is_kept;
    PERFORM keepq.keep(ARRAY(
        SELECT (
            source, sequences[ordinality], 0, (discard).reason, (discard).cause, (discard).target_arn,
            wall_ms, running_ms, NULL, keepq.discarded_row_bytes() + length(data),
            message_id, 0, wall_ms, NULL, 0, 0, group_id, deduplication_id, NULL, NULL, NULL
        )::keepq.discarded
        FROM unnest(discards) WITH ORDINALITY
    ), is_kept, clock);
END $$;

-- Called with the queue locked, for a change to its document.
CREATE FUNCTION keepq.plan_discards(of_storage bigint, change keepq.catalog_change) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    first_sequence bigint;
    last_sequence bigint;
BEGIN
    IF (change.discard).reason IS NOT NULL THEN
        UPDATE keepq.backlog SET
            discard_source = ARRAY[change.kind, change.account, change.region, change.name],
            discard_reason = (change.discard).reason, discard_cause = (change.discard).cause,
            discard_target_arn = (change.discard).target_arn
        WHERE id = of_storage;
    ELSIF change.retention_before_cut_ms IS NOT NULL THEN
        SELECT min(sequence), max(sequence) INTO first_sequence, last_sequence
        FROM keepq.message WHERE backlog_id = of_storage;
        UPDATE keepq.backlog SET
            retention_before_cut_ms = greatest(
                change.retention_before_cut_ms,
                CASE WHEN first_sequence <= cut_sequence THEN retention_before_cut_ms END
            ),
            cut_sequence = last_sequence
        WHERE id = of_storage;
    END IF;
END $$;

-- If more may follow the page, a last row has no message but `next_after`.
CREATE FUNCTION keepq.browse_discarded(
    of_source text[], after bigint, most integer, max_bytes bigint, keep_ms bigint, clock keepq.clock
) RETURNS TABLE (
    message keepq.stored_message, reason text, cause text, target_arn text,
    discarded_wall_ms bigint, kept_for_ms bigint, next_after bigint
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    passed_over_max CONSTANT integer := 10000;
    running_ms bigint := keepq.running_ms(clock);
    kept keepq.discarded;
    payload keepq.payload;
    shown integer := 0;
    passed_over integer := 0;
    total_bytes bigint := 0;
BEGIN
    FOR kept IN
        SELECT * FROM keepq.discarded d WHERE d.source = of_source AND d.sequence > after
        ORDER BY d.sequence
    LOOP
        IF keepq.kept_for_ms(kept, keep_ms, running_ms) <= 0
            OR keepq.has_ended(keepq.ending_with(kept.reason, kept.backlog_id))
        THEN
            passed_over := passed_over + 1;
            after := kept.sequence;
            CONTINUE WHEN passed_over < passed_over_max;
        ELSE
            payload := keepq.readable_payload(kept.backlog_id, kept.sequence);
            total_bytes := total_bytes + coalesce(length(payload.data), 0);
        END IF;
        IF passed_over = passed_over_max OR shown = most OR (shown > 0 AND total_bytes > max_bytes)
        THEN
            message := NULL;
            next_after := after;
            RETURN NEXT;
            RETURN;
        END IF;
        message := (
            kept.sequence, kept.message_id, kept.claim_number, 'ready',
            coalesce(payload.key_id, 0), coalesce(payload.data, ''), kept.sent_at,
            kept.first_received_at, kept.earlier_receives + kept.receives, kept.group_id,
            kept.deduplication_id, kept.dead_letter_source_arn, kept.failure_key_id,
            kept.failure_data, kept.earlier_receives
        )::keepq.stored_message;
        reason := kept.reason;
        cause := kept.cause;
        target_arn := kept.target_arn;
        discarded_wall_ms := kept.discarded_wall_ms;
        kept_for_ms := keepq.kept_for_ms(kept, keep_ms, running_ms);
        RETURN NEXT;
        shown := shown + 1;
        after := kept.sequence;
    END LOOP;
END $$;

-- Of all sources if it names none. It takes off what the next sweep is going to erase for its age.
CREATE FUNCTION keepq.discard_counts(of_source text[], keep_ms bigint, clock keepq.clock)
RETURNS TABLE (
    source text[], reason text, cause text, target_arn text,
    kept bigint, kept_bytes bigint, lost bigint, last_sequence bigint
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    running_ms bigint := keepq.running_ms(clock);
BEGIN
    RETURN QUERY
    WITH parts AS (
        SELECT c.source, c.reason, c.cause, c.target_arn, c.backlog_id, c.kept, c.kept_bytes,
            CASE WHEN c.lost_at > running_ms - keepq.loss_shown_ms() THEN c.lost ELSE 0 END AS lost,
            c.last_sequence
        FROM (
            SELECT * FROM keepq.discard_count one WHERE one.source = of_source
            UNION ALL SELECT * FROM keepq.discard_count WHERE of_source IS NULL
        ) c
        UNION ALL
        SELECT d.source, d.reason, d.cause, d.target_arn, keepq.ending_with(d.reason, d.backlog_id),
            -1, -d.size_bytes, 0, 0
        FROM keepq.discarded d
        WHERE d.ctid = ANY (keepq.overdue_discards(keep_ms, running_ms))
            AND (of_source IS NULL OR (d.source = of_source) IS TRUE)
    )
    SELECT p.source COLLATE "default", p.reason COLLATE "default", p.cause COLLATE "default",
        p.target_arn COLLATE "default", sum(p.kept)::bigint, sum(p.kept_bytes)::bigint,
        sum(p.lost)::bigint, max(p.last_sequence)
    FROM parts p WHERE NOT keepq.has_ended(p.backlog_id)
    GROUP BY 1, 2, 3, 4 HAVING sum(p.kept) > 0 OR sum(p.lost) > 0 ORDER BY 1, 2, 3, 4;
END $$;

CREATE FUNCTION keepq.replace_discarded(
    of_source text[], receipts keepq.receipt[], targets keepq.queue_storage[],
    replacements keepq.new_message[], keep_ms bigint, clock keepq.clock
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    running_ms bigint := keepq.running_ms(clock);
    sequences bigint[];
    row_ids tid[];
    heir record;
BEGIN
    PERFORM keepq.start_write();
    SELECT s.sequences INTO sequences FROM keepq.send(targets, replacements, clock) s;
    row_ids := ARRAY(
        SELECT DISTINCT d.row_id FROM (SELECT * FROM unnest(receipts) ORDER BY sequence) r, LATERAL (
            SELECT ctid AS row_id, kept FROM keepq.discarded kept
            WHERE source = of_source AND sequence = r.sequence LIMIT 1 FOR UPDATE
        ) d
        WHERE (d.kept).message_id = r.message_id
            AND keepq.kept_for_ms(d.kept, keep_ms, running_ms) > 0
            AND NOT keepq.has_ended(keepq.ending_with((d.kept).reason, (d.kept).backlog_id))
    );
    IF cardinality(row_ids) < cardinality(receipts) THEN
        PERFORM keepq.conflict();
    END IF;
    FOR heir IN
        SELECT n.backlog_id, sequences[n.ordinality] AS sequence,
            d.dead_letter_source_arn, d.failure_key_id, d.failure_data
        FROM keepq.discarded d, unnest(replacements) WITH ORDINALITY n
        WHERE d.ctid = ANY (row_ids) AND n.message_id = d.message_id
            AND (d.dead_letter_source_arn IS NOT NULL OR d.failure_data IS NOT NULL)
    LOOP
        UPDATE keepq.message SET
            dead_letter_source_arn = heir.dead_letter_source_arn,
            failure_key_id = heir.failure_key_id, failure_data = heir.failure_data
        WHERE backlog_id = heir.backlog_id AND sequence = heir.sequence;
    END LOOP;
    PERFORM keepq.erase_discarded(row_ids, false, running_ms);
END $$;
