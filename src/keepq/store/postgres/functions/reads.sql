-- Looks at backlogs without changing them. A stable function reads from one snapshot throughout.

CREATE FUNCTION keepq.count(
    backlog keepq.backlog_settings, clock keepq.clock,
    OUT ready bigint, OUT in_flight bigint, OUT delayed bigint, OUT oldest_age_ms bigint,
    OUT groups_in_flight bigint
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    now_ms bigint := keepq.now_ms(clock);
    cutoff_ms bigint;
BEGIN
    backlog.retention_ms := keepq.stretched_ms(backlog.retention_ms, clock);
    cutoff_ms := now_ms - backlog.retention_ms;
    PERFORM keepq.check_version(backlog);
    SELECT greatest(0, keepq.age_ms(enqueued_at, clock)) INTO oldest_age_ms
    FROM keepq.arrivals(backlog.id, cutoff_ms, keepq.unbounded(), 1);
    SELECT count(claimed_at), count(*) - count(claimed_at) INTO in_flight, delayed
    FROM keepq.visible_after(backlog, now_ms, now_ms);
    IF backlog.fifo_delay_ms > 0 THEN
        delayed := delayed + (
            SELECT count(*) FROM keepq.arrivals(
                backlog.id, greatest(cutoff_ms, now_ms - backlog.fifo_delay_ms),
                keepq.unbounded(), NULL
            ) WHERE visible_at IS NULL
        );
    END IF;
    ready := keepq.count_live(backlog, cutoff_ms) - in_flight - delayed;
    groups_in_flight := 0;
    IF backlog.fifo AND in_flight > 0 THEN
        -- A FIFO message has no delay of its own, so any other hidden head is in flight.
        SELECT count(*) INTO groups_in_flight FROM (
            SELECT FROM keepq.message_group g
            WHERE g.backlog_id = backlog.id AND g.follows_delay = false AND g.due_at > now_ms
            ORDER BY g.due_at  -- Rules out the primary key, which would visit every group.
        ) AS hidden;
    END IF;
END $$;

-- Leaves out the backlogs that are out of date.
CREATE FUNCTION keepq.counts(backlogs keepq.backlog_settings[], clock keepq.clock)
RETURNS TABLE (
    backlog_id bigint, ready bigint, in_flight bigint, delayed bigint, oldest_age_ms bigint,
    groups_in_flight bigint
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    asked keepq.backlog_settings;
BEGIN
    FOREACH asked IN ARRAY backlogs LOOP
        PERFORM FROM keepq.backlog b WHERE b.id = asked.id AND b.version = asked.version;
        IF FOUND THEN
            RETURN QUERY SELECT asked.id, c.* FROM keepq.count(asked, clock) c;
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION keepq.arrivals(of_backlog bigint, after_ms bigint, by_ms bigint, most bigint)
RETURNS TABLE (enqueued_at bigint, visible_at bigint) LANGUAGE sql STABLE AS $$
    SELECT m.enqueued_at, m.visible_at FROM keepq.message m
    WHERE m.backlog_id = of_backlog AND m.enqueued_at > after_ms AND m.enqueued_at <= by_ms
    ORDER BY m.enqueued_at LIMIT most
$$;

-- From the smaller side of the cutoff, since a whole backlog may expire at once.
CREATE FUNCTION keepq.count_live(backlog keepq.backlog_settings, cutoff_ms bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    most bigint := 20000;
    counted bigint;
BEGIN
    LOOP
        SELECT count(*) INTO counted FROM keepq.arrivals(backlog.id, 0, cutoff_ms, most);
        IF counted < most THEN
            RETURN keepq.message_count(backlog) - counted;
        END IF;
        SELECT count(*) INTO counted
        FROM keepq.arrivals(backlog.id, cutoff_ms, keepq.unbounded(), most);
        IF counted < most THEN
            RETURN counted;
        END IF;
        most := most * 100;
    END LOOP;
END $$;

CREATE FUNCTION keepq.peek_ready(
    backlog keepq.backlog_settings, most bigint, max_bytes bigint, last_sequence bigint,
    clock keepq.clock
) RETURNS keepq.stored_message[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    now_ms bigint := keepq.now_ms(clock);
    ready keepq.candidate[] := '{}';
    due_group text;
BEGIN
    backlog.retention_ms := keepq.stretched_ms(backlog.retention_ms, clock);
    PERFORM keepq.check_version(backlog);
    IF backlog.fifo THEN
        FOR due_group IN
            SELECT group_id FROM keepq.groups_due(backlog, now_ms, now_ms, most, last_sequence)
        LOOP
            ready := ready || keepq.ready_in_group(
                backlog, due_group, now_ms, most - cardinality(ready), last_sequence
            );
            EXIT WHEN cardinality(ready) = most;
        END LOOP;
    ELSE
        ready := ARRAY(
            SELECT (ctid, sequence, group_id, payload_bytes, receives)::keepq.candidate
            FROM keepq.message
            WHERE backlog_id = backlog.id
                AND visible_at > now_ms - backlog.retention_ms AND visible_at <= now_ms
                AND enqueued_at + backlog.retention_ms > now_ms AND sequence <= last_sequence
            ORDER BY visible_at, sequence LIMIT most
        );
    END IF;
    RETURN keepq.stored_messages(
        backlog, keepq.within_bytes(ready, max_bytes), now_ms, with_failure => true
    );
END $$;

CREATE FUNCTION keepq.in_sequence(backlog keepq.backlog_settings, after bigint, most bigint)
RETURNS keepq.candidate[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT (ctid, sequence, group_id, payload_bytes, receives)::keepq.candidate
        FROM keepq.message WHERE backlog_id = backlog.id AND sequence > after
        ORDER BY sequence LIMIT most
    );
END $$;

CREATE FUNCTION keepq.browse(
    backlog keepq.backlog_settings, after bigint, most integer, max_bytes bigint, clock keepq.clock,
    OUT messages keepq.stored_message[], OUT next_after bigint
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    following keepq.candidate[] := keepq.in_sequence(backlog, after, most + 1);
    page keepq.candidate[] := keepq.within_bytes(following[:most], max_bytes);
BEGIN
    backlog.retention_ms := keepq.stretched_ms(backlog.retention_ms, clock);
    PERFORM keepq.check_version(backlog);
    messages := keepq.stored_messages(backlog, page, keepq.now_ms(clock), with_failure => true);
    IF cardinality(page) < cardinality(following) THEN
        next_after := (page[cardinality(page)]).sequence;
    END IF;
END $$;

CREATE FUNCTION keepq.groups(
    backlog keepq.backlog_settings, after text, most bigint, clock keepq.clock
) RETURNS TABLE (group_id text, message_count bigint, head_sequence bigint, blocked_for_ms bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    now_ms bigint := keepq.now_ms(clock);
BEGIN
    PERFORM keepq.check_version(backlog);
    RETURN QUERY
    SELECT g.group_id, g.message_count, g.head_sequence,
        greatest(0, g.due_at + g.follows_delay::integer * backlog.fifo_delay_ms - now_ms)
    FROM keepq.message_group g WHERE g.backlog_id = backlog.id AND g.group_id > after
    ORDER BY g.group_id LIMIT most;
END $$;

CREATE FUNCTION keepq.highest_sequence(backlog keepq.backlog_settings) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM keepq.check_version(backlog);
    RETURN coalesce((
        SELECT sequence FROM keepq.message WHERE backlog_id = backlog.id
        ORDER BY sequence DESC LIMIT 1
    ), 0);
END $$;

CREATE FUNCTION keepq.oldest_ages_ms(clock keepq.clock)
RETURNS TABLE (backlog_id bigint, age_ms bigint) LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT b.id, keepq.age_ms(oldest.enqueued_at, clock)
    FROM keepq.backlog b, LATERAL keepq.arrivals(b.id, 0, keepq.unbounded(), 1) oldest
    WHERE b.version IS NOT NULL;
END $$;
