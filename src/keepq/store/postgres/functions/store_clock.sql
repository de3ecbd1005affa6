-- Time that never goes back, and the part of it in which no node ran.
--
-- Nodes say every few seconds that they run. A longer silence is an outage, and so is a step of the
-- database's clock forwards. Stored times are not rewritten for it: a retention is stretched by the
-- outages that fall into it. After a step backwards, the store's clock goes on ahead of it.

-- What a test does to its node's clock, and whether outages count towards retention after all.
CREATE TYPE keepq.node_clock AS (frozen_at_ms bigint, shift_ms bigint, downtime_counts boolean);

CREATE FUNCTION keepq.silence_max_ms() RETURNS bigint LANGUAGE sql IMMUTABLE AS 'SELECT 6000';

-- The store's clock as it is once a node has said that it runs.
CREATE FUNCTION keepq.caught_up(line keepq.timeline, node keepq.node_clock) RETURNS keepq.timeline
LANGUAGE plpgsql AS $$
DECLARE
    outages_max CONSTANT integer := 32;
    silence_ms bigint :=
        coalesce(node.frozen_at_ms, keepq.database_ms()) + line.lead_ms - line.running_at;
BEGIN
    IF silence_ms < -keepq.silence_max_ms() THEN
        line.lead_ms := line.lead_ms - silence_ms;
    END IF;
    line.running_at := line.running_at + greatest(0, silence_ms);
    IF silence_ms > keepq.silence_max_ms() THEN
        line.downtime_ms := line.downtime_ms + silence_ms;
        -- The oldest two become one, which can only keep a message longer.
        line.outage_ends := ((line.running_at + node.shift_ms) || line.outage_ends)[:outages_max];
        line.outage_lengths_ms := ARRAY(
            SELECT sum(length_ms)
            FROM unnest(silence_ms || line.outage_lengths_ms) WITH ORDINALITY o (length_ms, place)
            GROUP BY least(place, outages_max) ORDER BY least(place, outages_max)
        );
    END IF;
    RETURN line;
END $$;

-- Returns the outage that this ends, or 0.
CREATE FUNCTION keepq.note_running(node keepq.node_clock) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    before keepq.timeline;
    line keepq.timeline;
BEGIN
    -- What a failover loses of this is worked out again.
    PERFORM set_config('synchronous_commit', 'off', true);
    SELECT * INTO before FROM keepq.timeline FOR UPDATE;
    IF NOT FOUND THEN
        INSERT INTO keepq.timeline
        VALUES (true, coalesce(node.frozen_at_ms, keepq.database_ms()), 0, 0, '{}', '{}')
        ON CONFLICT DO NOTHING;
        RETURN 0;
    END IF;
    line := keepq.caught_up(before, node);
    UPDATE keepq.timeline SET
        running_at = line.running_at, lead_ms = line.lead_ms, downtime_ms = line.downtime_ms,
        outage_ends = line.outage_ends, outage_lengths_ms = line.outage_lengths_ms;
    RETURN line.downtime_ms - before.downtime_ms;
END $$;

-- Every call starts with this, since it may be the first after an outage.
CREATE FUNCTION keepq.read_clock(node keepq.node_clock) RETURNS keepq.clock LANGUAGE plpgsql AS $$
DECLARE
    line keepq.timeline;
BEGIN
    SELECT * INTO line FROM keepq.timeline;
    IF node.frozen_at_ms IS NULL
        AND abs(keepq.database_ms() + line.lead_ms - line.running_at) > keepq.silence_max_ms()
    THEN
        line := keepq.caught_up(line, node);
    END IF;
    RETURN (
        node.frozen_at_ms, node.shift_ms, coalesce(line.lead_ms, 0), coalesce(line.downtime_ms, 0),
        CASE WHEN NOT node.downtime_counts THEN line.outage_ends END, line.outage_lengths_ms
    )::keepq.clock;
END $$;

-- A retention, with the outages that fall into it.
CREATE FUNCTION keepq.stretched_ms(retention_ms bigint, clock keepq.clock) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    now_ms bigint := keepq.now_ms(clock);
BEGIN
    FOR place IN 1 .. coalesce(cardinality(clock.outage_ends), 0) LOOP
        EXIT WHEN clock.outage_ends[place] <= now_ms - retention_ms;
        retention_ms := retention_ms + clock.outage_lengths_ms[place];
    END LOOP;
    RETURN retention_ms;
END $$;

-- As retention counts it.
CREATE FUNCTION keepq.age_ms(since_ms bigint, clock keepq.clock) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    age_ms bigint := keepq.now_ms(clock) - since_ms;
BEGIN
    FOR place IN 1 .. coalesce(cardinality(clock.outage_ends), 0) LOOP
        EXIT WHEN clock.outage_ends[place] <= since_ms;
        age_ms := age_ms - least(clock.outage_lengths_ms[place], clock.outage_ends[place] - since_ms);
    END LOOP;
    RETURN age_ms;
END $$;
