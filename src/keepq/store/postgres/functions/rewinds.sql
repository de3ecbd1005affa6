-- A failover to a standby that lagged, or a restore, takes every counter back, while nodes and
-- clients still hold the numbers that it gave out. So numbers follow the one thing that goes on:
-- the real time, in microseconds.

CREATE FUNCTION keepq.real_time_us() RETURNS bigint LANGUAGE sql AS $$
    SELECT (date_part('epoch', clock_timestamp()) * 1000000)::bigint
$$;

-- The revision or claim number after another. While the clock is behind, a random step stands in.
CREATE FUNCTION keepq.next_number(previous bigint) RETURNS bigint LANGUAGE sql AS $$
    SELECT coalesce(
        nullif(greatest(keepq.real_time_us(), previous), previous),
        previous + 1 + (random() * 1000000)::bigint
    )
$$;

-- Never ahead of the clock, and at most a tenth of a second behind it. No rewind is that quick.
CREATE FUNCTION keepq.next_sequence() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    lag_max_us CONSTANT bigint := 100000;
    drawn bigint := nextval('keepq.message_sequence');
    now_us bigint := keepq.real_time_us();
BEGIN
    IF drawn >= now_us - lag_max_us THEN
        RETURN drawn;
    END IF;
    -- One at a time, or the slower would set it back. Undoing the block frees the lock at once,
    -- and leaves the sequence as it was set.
    BEGIN
        PERFORM pg_advisory_xact_lock(keepq.lock_key('sequence', 0));
        now_us := keepq.real_time_us();
        IF nextval('keepq.message_sequence') < now_us - lag_max_us THEN
            PERFORM setval('keepq.message_sequence', now_us);
        END IF;
        RAISE SQLSTATE 'KQ000';
    EXCEPTION WHEN SQLSTATE 'KQ000' THEN
        NULL;
    END;
    RETURN nextval('keepq.message_sequence');
END $$;

-- Whether a revision belongs to a history that this database has lost.
CREATE FUNCTION keepq.is_lost(held bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF held = 0 OR held = (SELECT s.revision FROM keepq.store s) THEN
        RETURN false;
    END IF;
    -- One from before all that are kept is merely old.
    RETURN NOT EXISTS (SELECT FROM keepq.past_revision WHERE revision = held)
        AND held >= coalesce((SELECT min(revision) FROM keepq.past_revision), 0);
END $$;

-- A queue's version does not cover all that a call rests on, such as the key that encrypted it.
CREATE FUNCTION keepq.check_revision(held bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF keepq.is_lost(held) THEN
        PERFORM keepq.conflict();
    END IF;
    RETURN true;
END $$;

-- Gives some queues a new version, so that calls which were prepared before a rewind start
-- again. True if more have none above `renewed_after`. A writer that is running is not waited for,
-- since nothing changes that it relies on.
CREATE FUNCTION keepq.renew_versions(renewed_after bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    owner record;
    new_revision bigint := keepq.lock_catalog();
    renewed_any boolean;
BEGIN
    FOR owner IN
        SELECT id, backlog_id FROM keepq.document
        WHERE version <= renewed_after AND backlog_id IS NOT NULL ORDER BY version LIMIT 200
    LOOP
        new_revision := keepq.next_number(new_revision);
        UPDATE keepq.document SET version = new_revision WHERE id = owner.id;
        UPDATE keepq.backlog SET version = new_revision WHERE id = owner.backlog_id;
    END LOOP;
    renewed_any := FOUND;
    PERFORM keepq.save_revision(new_revision);
    RETURN renewed_any;
END $$;

CREATE FUNCTION keepq.count_probe() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    counted bigint;
BEGIN
    PERFORM keepq.start_write();
    INSERT INTO keepq.probe AS p VALUES (true, 1)
    ON CONFLICT (only_row) DO UPDATE SET probe_count = p.probe_count + 1
    RETURNING probe_count INTO counted;
    RETURN counted;
END $$;
