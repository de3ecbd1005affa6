-- Keeps discarded messages within their bounds of time and bytes.

-- Erase locked discarded messages.
CREATE FUNCTION keepq.erase_discarded(row_ids tid[], are_lost boolean, running_ms bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    erased keepq.discarded[];
BEGIN
    WITH gone AS (DELETE FROM keepq.discarded d WHERE ctid = ANY (row_ids) RETURNING d)
    SELECT array_agg(d) INTO erased FROM gone;
    DELETE FROM keepq.payload WHERE ctid = ANY (ARRAY(
        SELECT (
            SELECT ctid FROM keepq.payload WHERE backlog_id = e.backlog_id AND sequence = e.sequence
        ) FROM unnest(erased) e
    ));
    PERFORM keepq.count_discarded(erased, -1, are_lost, running_ms);
END $$;

-- Erase the first of these that nobody holds, until `wanted_bytes` are free. True if there were any.
CREATE FUNCTION keepq.erase_slice(
    row_ids tid[], wanted_bytes bigint, are_lost boolean, running_ms bigint
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    row_id tid;
    row_bytes bigint;
    total_bytes bigint := 0;
    locked tid[] := '{}';
BEGIN
    FOREACH row_id IN ARRAY row_ids LOOP
        SELECT size_bytes INTO row_bytes FROM keepq.discarded WHERE ctid = row_id
        FOR UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        locked := array_append(locked, row_id);
        total_bytes := total_bytes + row_bytes;
        EXIT WHEN total_bytes >= least(wanted_bytes, keepq.slice_bytes());
    END LOOP;
    IF cardinality(locked) = 0 THEN
        RETURN false;
    END IF;
    PERFORM keepq.erase_discarded(locked, are_lost, running_ms);
    RETURN true;
END $$;

CREATE FUNCTION keepq.overdue_discards(keep_ms bigint, running_ms bigint) RETURNS tid[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        (
            SELECT ctid FROM keepq.discarded WHERE discarded_at <= running_ms - keep_ms
            ORDER BY discarded_at LIMIT keepq.slice_rows()
        ) UNION (
            SELECT ctid FROM keepq.discarded WHERE erase_at <= running_ms
            ORDER BY erase_at LIMIT keepq.slice_rows()
        )
    );
END $$;

-- This and the next two return true if there may be more to do.
CREATE FUNCTION keepq.erase_queues_discards(of_storage bigint, running_ms bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    row_ids tid[] := ARRAY(
        SELECT ctid FROM keepq.discarded
        WHERE backlog_id = of_storage AND reason IN ('expired', 'filtered') LIMIT keepq.slice_rows()
    );
BEGIN
    PERFORM keepq.erase_slice(row_ids, NULL, false, running_ms);
    RETURN cardinality(row_ids) > 0;
END $$;

CREATE FUNCTION keepq.bound_discarded(keep_ms bigint, max_bytes bigint, running_ms bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    -- One node at a time, or each would make the same room.
    IF NOT pg_try_advisory_xact_lock(keepq.lock_key('discarded', 0)) THEN
        RETURN false;
    ELSIF keepq.erase_slice(keepq.overdue_discards(keep_ms, running_ms), NULL, false, running_ms) THEN
        RETURN true;
    ELSIF keepq.make_room(max_bytes, running_ms) THEN
        RETURN true;
    END IF;
    PERFORM keepq.merge_discard_counts(running_ms);
    RETURN false;
END $$;

-- There is a size to which the larger sources must shrink for all to fit. The largest goes first.
CREATE FUNCTION keepq.make_room(max_bytes bigint, running_ms bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    largest record;
BEGIN
    WITH sizes AS (
        SELECT source, sum(kept_bytes) AS size_bytes FROM keepq.discard_count
        WHERE NOT keepq.has_ended(backlog_id) GROUP BY source
    ), shares AS (
        SELECT *, row_number() OVER by_size AS place,
            sum(size_bytes) OVER () - sum(size_bytes) OVER by_size AS smaller_bytes
        FROM sizes WINDOW by_size AS (ORDER BY size_bytes DESC, source)
    )
    SELECT source, size_bytes - max(floor((max_bytes - smaller_bytes) / place)) OVER () AS over_bytes
    INTO largest FROM shares ORDER BY place LIMIT 1;
    IF NOT FOUND OR largest.over_bytes <= 0 THEN
        RETURN false;
    END IF;
    RETURN keepq.erase_slice(
        ARRAY(
            SELECT ctid FROM keepq.discarded WHERE source = largest.source
            ORDER BY sequence LIMIT keepq.slice_rows()
        ),
        largest.over_bytes::bigint, true, running_ms
    );
END $$;

-- Folds the stripes of each count into one, and drops the counts that have nothing left to say.
CREATE FUNCTION keepq.merge_discard_counts(running_ms bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    shown_since bigint := running_ms - keepq.loss_shown_ms();
    untidy tid[] := ARRAY(
        SELECT unnest(row_ids) FROM (
            SELECT array_agg(ctid) AS row_ids FROM keepq.discard_count
            GROUP BY source, reason, cause, target_arn, backlog_id
            HAVING count(*) > 1 OR keepq.has_ended(backlog_id)
                OR (sum(kept) = 0 AND coalesce(max(lost_at) <= shown_since, true))
            LIMIT keepq.slice_rows()
        ) counts
    );
    locked tid[] := ARRAY(
        SELECT ctid FROM keepq.discard_count WHERE ctid = ANY (untidy) FOR UPDATE SKIP LOCKED
    );
BEGIN
    WITH stripes AS (DELETE FROM keepq.discard_count WHERE ctid = ANY (locked) RETURNING *)
    INSERT INTO keepq.discard_count
    SELECT source, reason, cause, target_arn, backlog_id, sum(kept), sum(kept_bytes),
        coalesce(sum(lost) FILTER (WHERE lost_at > shown_since), 0), max(lost_at), max(last_sequence)
    FROM stripes GROUP BY source, reason, cause, target_arn, backlog_id
    HAVING NOT keepq.has_ended(backlog_id)
        AND (sum(kept) <> 0 OR sum(kept_bytes) <> 0 OR max(lost_at) > shown_since);
END $$;
