-- Looks at queues without changing them. A stable function reads from one snapshot throughout.

CREATE FUNCTION keepq.count(
    storage keepq.queue_storage, clock keepq.clock,
    OUT ready bigint, OUT in_flight bigint, OUT delayed bigint, OUT oldest_age_ms bigint,
    OUT groups_in_flight bigint, OUT noisy bigint[]
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    now_ms bigint := keepq.now_ms(clock);
    cutoff_ms bigint;
BEGIN
    storage.retention_ms := keepq.stretched_ms(storage.retention_ms, clock);
    cutoff_ms := now_ms - storage.retention_ms;
    PERFORM keepq.check_version(storage);
    SELECT greatest(0, keepq.age_ms(enqueued_at, clock)) INTO oldest_age_ms
    FROM keepq.by_age(storage.id, cutoff_ms, now_ms, 1);
    SELECT count(claimed_at), count(*) - count(claimed_at) INTO in_flight, delayed
    FROM keepq.visible_after(storage, now_ms, now_ms);
    IF storage.fifo_delay_ms > 0 THEN
        delayed := delayed + (
            SELECT count(*) FROM keepq.by_age(
                storage.id, greatest(cutoff_ms, now_ms - storage.fifo_delay_ms),
                keepq.unbounded(), NULL
            ) WHERE visible_at IS NULL
        );
    END IF;
    ready := keepq.count_live(storage, cutoff_ms) - in_flight - delayed;
    groups_in_flight := 0;
    IF storage.fifo AND in_flight > 0 THEN
        -- A FIFO message has no delay of its own, so any other hidden head is in flight.
        SELECT count(*) INTO groups_in_flight FROM (
            SELECT FROM keepq.message_group g
            WHERE g.backlog_id = storage.id AND g.follows_delay = false AND g.due_at > now_ms
            ORDER BY g.due_at  -- Rules out the primary key, which would visit every group.
        ) AS hidden;
    ELSIF in_flight >= keepq.noisy_in_flight_min() THEN
        noisy := keepq.count_noisy(storage, in_flight, now_ms, clock);
    END IF;
END $$;

-- Leaves out the queues that are out of date.
CREATE FUNCTION keepq.counts(storages keepq.queue_storage[], clock keepq.clock)
RETURNS TABLE (
    backlog_id bigint, ready bigint, in_flight bigint, delayed bigint, oldest_age_ms bigint,
    groups_in_flight bigint, noisy bigint[]
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    asked keepq.queue_storage;
BEGIN
    FOREACH asked IN ARRAY storages LOOP
        PERFORM FROM keepq.backlog b WHERE b.id = asked.id AND b.version = asked.version;
        IF FOUND THEN
            RETURN QUERY SELECT asked.id, c.* FROM keepq.count(asked, clock) c;
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION keepq.by_age(of_storage bigint, after_ms bigint, by_ms bigint, most bigint)
RETURNS TABLE (enqueued_at bigint, visible_at bigint) LANGUAGE sql STABLE AS $$
    SELECT m.enqueued_at, m.visible_at FROM keepq.message m
    WHERE m.backlog_id = of_storage AND m.enqueued_at > after_ms AND m.enqueued_at <= by_ms
    ORDER BY m.enqueued_at LIMIT most
$$;

-- From the smaller side of the cutoff, since a whole backlog may expire at once.
CREATE FUNCTION keepq.count_live(storage keepq.queue_storage, cutoff_ms bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    most bigint := 20000;
    counted bigint;
BEGIN
    LOOP
        SELECT count(*) INTO counted FROM keepq.by_age(storage.id, 0, cutoff_ms, most);
        IF counted < most THEN
            RETURN keepq.message_count(storage) - counted;
        END IF;
        SELECT count(*) INTO counted
        FROM keepq.by_age(storage.id, cutoff_ms, keepq.unbounded(), most);
        IF counted < most THEN
            RETURN counted;
        END IF;
        most := most * 100;
    END LOOP;
END $$;

CREATE FUNCTION keepq.peek_ready(
    storage keepq.queue_storage, most bigint, max_bytes bigint, last_sequence bigint,
    clock keepq.clock
) RETURNS keepq.stored_message[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    now_ms bigint := keepq.now_ms(clock);
    ready keepq.candidate[] := '{}';
    due_group text;
BEGIN
    storage.retention_ms := keepq.stretched_ms(storage.retention_ms, clock);
    PERFORM keepq.check_version(storage);
    IF storage.fifo THEN
        FOR due_group IN
            SELECT group_id FROM keepq.groups_due(storage, now_ms, now_ms, most, last_sequence)
        LOOP
            ready := ready || keepq.ready_in_group(
                storage, due_group, now_ms, most - cardinality(ready), last_sequence
            );
            EXIT WHEN cardinality(ready) = most;
        END LOOP;
    ELSE
        ready := ARRAY(
            SELECT (m.ctid, sequence, group_id, payload_bytes, receives)::keepq.candidate
            FROM generate_series(0, 1) tenants, LATERAL (
                SELECT ctid, * FROM keepq.message
                WHERE backlog_id = storage.id AND num_nonnulls(tenant) = tenants
                    AND visible_at > now_ms - storage.retention_ms AND visible_at <= now_ms
                    AND enqueued_at + storage.retention_ms > now_ms AND sequence <= last_sequence
                ORDER BY visible_at, sequence LIMIT most
            ) m
            ORDER BY visible_at, sequence LIMIT most
        );
    END IF;
    RETURN keepq.stored_messages(
        storage, keepq.within_bytes(ready, max_bytes), now_ms, with_failure => true
    );
END $$;

CREATE FUNCTION keepq.in_sequence(storage keepq.queue_storage, after bigint, most bigint)
RETURNS keepq.candidate[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT (ctid, sequence, group_id, payload_bytes, receives)::keepq.candidate
        FROM keepq.message WHERE backlog_id = storage.id AND sequence > after
        ORDER BY sequence LIMIT most
    );
END $$;

CREATE FUNCTION keepq.browse(
    storage keepq.queue_storage, after bigint, most integer, max_bytes bigint, clock keepq.clock,
    OUT messages keepq.stored_message[], OUT next_after bigint
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    following keepq.candidate[] := keepq.in_sequence(storage, after, most + 1);
    page keepq.candidate[] := keepq.within_bytes(following[:most], max_bytes);
BEGIN
    storage.retention_ms := keepq.stretched_ms(storage.retention_ms, clock);
    PERFORM keepq.check_version(storage);
    messages := keepq.stored_messages(storage, page, keepq.now_ms(clock), with_failure => true);
    IF cardinality(page) < cardinality(following) THEN
        next_after := (page[cardinality(page)]).sequence;
    END IF;
END $$;

CREATE FUNCTION keepq.groups(
    storage keepq.queue_storage, after text, most bigint, clock keepq.clock
) RETURNS TABLE (group_id text, message_count bigint, head_sequence bigint, blocked_for_ms bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    now_ms bigint := keepq.now_ms(clock);
BEGIN
    PERFORM keepq.check_version(storage);
    IF NOT storage.fifo THEN
        RETURN QUERY
        SELECT t.group_id, t.messages, oldest.sequence, 0::bigint FROM (
            SELECT s.group_id, sum(s.message_count)::bigint AS messages FROM keepq.tenant s
            WHERE s.backlog_id = storage.id AND s.group_id > after
            GROUP BY s.group_id HAVING sum(s.message_count) > 0 ORDER BY s.group_id LIMIT most
        ) t, LATERAL keepq.oldest_in_group(storage.id, t.group_id, 1) oldest;
        RETURN;
    END IF;
    RETURN QUERY
    SELECT g.group_id, g.message_count, g.head_sequence,
        greatest(0, g.due_at + g.follows_delay::integer * storage.fifo_delay_ms - now_ms)
    FROM keepq.message_group g WHERE g.backlog_id = storage.id AND g.group_id > after
    ORDER BY g.group_id LIMIT most;
END $$;

CREATE FUNCTION keepq.highest_sequence(storage keepq.queue_storage) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM keepq.check_version(storage);
    RETURN coalesce((
        SELECT sequence FROM keepq.message WHERE backlog_id = storage.id
        ORDER BY sequence DESC LIMIT 1
    ), 0);
END $$;

CREATE FUNCTION keepq.oldest_ages_ms(clock keepq.clock)
RETURNS TABLE (backlog_id bigint, age_ms bigint) LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT b.id, keepq.age_ms(oldest.enqueued_at, clock)
    FROM keepq.backlog b, LATERAL keepq.by_age(b.id, 0, keepq.unbounded(), 1) oldest
    WHERE b.version IS NOT NULL;
END $$;
