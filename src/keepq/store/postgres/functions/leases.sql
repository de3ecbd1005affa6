-- The nodes' leases, and their shares of the limits on concurrency.

-- A node's part of a limit. Each node that wants some gets one, then each that wants more gets a
-- second, and so on. The last round may not reach all, so they take turns: a holder stays in
-- front for a second, and then goes behind those who have none.
CREATE FUNCTION keepq.fair_share(of_key text, of_node uuid, total bigint, moment timestamptz)
RETURNS bigint LANGUAGE sql AS $$
    SELECT count(*) FROM (
        SELECT node_id FROM keepq.share, generate_series(1, least(wanted, total)) AS round
        WHERE key = of_key
        ORDER BY round,
            CASE WHEN reserved = 0 THEN 1 WHEN turn_at > moment - interval '1 s' THEN 0 ELSE 2 END,
            turn_at, node_id
        LIMIT total
    ) AS dealt WHERE node_id = of_node
$$;

-- One statement, so that a node that freezes halfway holds no lock.
CREATE FUNCTION keepq.renew_node(
    this_node uuid, this_renewal bigint, lease_s integer, asks jsonb, this_status bytea)
RETURNS TABLE (share_key text, allowed bigint, held_elsewhere bigint) LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz;
    ask record;
    others record;
    total bigint;
BEGIN
    -- A commit that a failover loses is made good by the node's next renewal.
    PERFORM set_config('synchronous_commit', 'off', true);
    -- Unlike LOCK TABLE, this neither waits for autovacuum nor cancels it.
    PERFORM pg_advisory_xact_lock('keepq.node'::regclass::oid::integer, 0);
    moment := clock_timestamp();

    IF EXISTS (SELECT FROM keepq.node WHERE id = this_node AND renewal >= this_renewal) THEN
        RETURN;
    END IF;
    -- If this node could not get through, the database may have been away for all of them.
    -- Their functions may still be running, so they get time to say so.
    IF EXISTS (SELECT FROM keepq.node
               WHERE id = this_node AND renewed_at < moment - interval '4 s') THEN
        UPDATE keepq.node SET expires_at = greatest(expires_at, moment + interval '4 s');
    END IF;
    INSERT INTO keepq.node
    VALUES (this_node, this_renewal, moment, moment + make_interval(secs => lease_s), this_status)
    ON CONFLICT (id) DO UPDATE SET
        renewal = excluded.renewal, renewed_at = moment, expires_at = excluded.expires_at,
        status = this_status;
    DELETE FROM keepq.node WHERE expires_at <= moment;
    DELETE FROM keepq.share WHERE node_id = this_node
        AND key NOT IN (SELECT each ->> 'key' FROM jsonb_array_elements(asks) AS each);

    FOR ask IN
        SELECT * FROM jsonb_to_recordset(asks)
            AS (key text, "limit" bigint, ceiling bigint, held bigint, kept bigint, wanted bigint)
    LOOP
        INSERT INTO keepq.share AS mine
        VALUES (ask.key, this_node, ask.limit, ask.held, ask.wanted, 0, moment)
        ON CONFLICT (key, node_id) DO UPDATE
            SET own_limit = ask.limit, held = ask.held, wanted = ask.wanted
            WHERE (mine.own_limit, mine.held, mine.wanted)
                IS DISTINCT FROM (ask.limit, ask.held, ask.wanted);

        SELECT coalesce(sum(held), 0) AS held, coalesce(sum(reserved), 0) AS reserved,
               max(own_limit) FILTER (WHERE wanted > held) AS highest_limit
        INTO others FROM keepq.share WHERE key = ask.key AND node_id <> this_node;

        total := least(greatest(ask.limit, others.highest_limit), coalesce(ask.ceiling, ask.limit));
        share_key := ask.key;
        held_elsewhere := others.held;
        allowed := CASE WHEN ask.limit IS NULL THEN 0 ELSE greatest(0, least(
            ask.limit, total - others.reserved, keepq.fair_share(ask.key, this_node, total, moment)
        )) END;

        UPDATE keepq.share SET
            reserved = greatest(ask.kept, allowed),
            turn_at = CASE WHEN (reserved = 0) = (greatest(ask.kept, allowed) = 0)
                           THEN turn_at ELSE moment END
        WHERE key = ask.key AND node_id = this_node AND reserved <> greatest(ask.kept, allowed);
        RETURN NEXT;
    END LOOP;
END $$;
