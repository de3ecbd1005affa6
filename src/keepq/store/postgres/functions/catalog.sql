-- The catalog and its blobs.

CREATE TYPE keepq.catalog_change AS (
    kind text, account text, region text, name text, expected_version bigint,
    body bytea,  -- NULL to remove the document.
    new_storage boolean,
    blobs text[],  -- NULL if they have not changed.
    retention_before_cut_ms bigint, discard keepq.discard, if_empty boolean
);

CREATE FUNCTION keepq.catalog_since(
    since_revision bigint,
    OUT revision bigint, OUT complete boolean, OUT rewound boolean,
    OUT removed keepq.removal[], OUT changed keepq.document[]
) LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT s.revision INTO revision FROM keepq.store s;
    IF NOT FOUND THEN
        RAISE 'the table keepq.store is empty, as during a restore'
            USING ERRCODE = 'cannot_connect_now';
    END IF;
    rewound := keepq.is_lost(since_revision);
    complete := since_revision = 0 OR since_revision <> revision
        AND NOT EXISTS (SELECT FROM keepq.past_revision p WHERE p.revision = since_revision);
    removed := ARRAY(
        SELECT r FROM keepq.removal r WHERE NOT complete AND r.revision > since_revision
    );
    changed := ARRAY(
        SELECT d FROM keepq.document d
        WHERE d.version > CASE WHEN complete THEN 0 ELSE since_revision END ORDER BY d.version
    );
END $$;

-- Held until the commit, so revisions follow commit order. It comes before any queue's lock.
-- Returns the present revision.
CREATE FUNCTION keepq.lock_catalog() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    PERFORM keepq.start_write();
    RETURN (SELECT revision FROM keepq.store FOR UPDATE);
END $$;

-- Once for a whole write, since each update of a row in one transaction costs more than the last.
-- A reader can catch up from any of the last 10,000 writes.
CREATE FUNCTION keepq.save_revision(new_revision bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    next_ordinal bigint := coalesce((SELECT max(ordinal) FROM keepq.past_revision), 0) + 1;
    forgotten bigint;
BEGIN
    INSERT INTO keepq.past_revision
    SELECT revision, next_ordinal FROM keepq.store WHERE revision <> new_revision;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    DELETE FROM keepq.past_revision WHERE ordinal = next_ordinal - 10000
    RETURNING revision INTO forgotten;
    DELETE FROM keepq.removal WHERE revision <= forgotten;
    UPDATE keepq.store SET revision = new_revision;
END $$;

-- Waits for those who write to the queues that change. PostgreSQL has room for only some thousands
-- of locks, so beyond a few hundred it takes the one that all writers share.
CREATE FUNCTION keepq.lock_changed_storages(changes keepq.catalog_change[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    locks_max CONSTANT integer := 256;
    ids bigint[] := ARRAY(
        SELECT d.backlog_id FROM unnest(changes) c, LATERAL (
            SELECT backlog_id FROM keepq.document
            WHERE (kind, account, region, name) = (c.kind, c.account, c.region, c.name) LIMIT 1
        ) d
        WHERE d.backlog_id IS NOT NULL LIMIT locks_max + 1
    );
BEGIN
    IF cardinality(ids) > locks_max THEN
        PERFORM pg_advisory_xact_lock(keepq.lock_key('all storages', 0));
    ELSE
        PERFORM pg_advisory_xact_lock(keepq.lock_key('storage', id))
        FROM (SELECT unnest(ids) AS id ORDER BY 1) in_order;
    END IF;
END $$;

CREATE FUNCTION keepq.catalog_write(changes keepq.catalog_change[], clock keepq.clock) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    change keepq.catalog_change;
    present record;
    new_revision bigint := keepq.lock_catalog();
BEGIN
    PERFORM keepq.lock_changed_storages(changes);
    FOREACH change IN ARRAY changes LOOP
        SELECT d.id, d.version, d.backlog_id INTO present FROM keepq.document d
        WHERE (d.kind, d.account, d.region, d.name)
            = (change.kind, change.account, change.region, change.name);
        IF present.version IS DISTINCT FROM change.expected_version THEN
            PERFORM keepq.conflict();
        END IF;
        IF change.if_empty AND EXISTS (
            SELECT FROM keepq.message WHERE backlog_id = present.backlog_id
        ) THEN
            PERFORM keepq.conflict();
        END IF;
        new_revision := keepq.next_number(new_revision);

        IF present.backlog_id IS NOT NULL THEN
            UPDATE keepq.backlog
            SET version = CASE WHEN change.body IS NOT NULL AND NOT change.new_storage
                THEN new_revision END
            WHERE id = present.backlog_id;
            PERFORM keepq.plan_discards(present.backlog_id, change);
        END IF;
        IF change.new_storage THEN
            INSERT INTO keepq.backlog VALUES (new_revision, new_revision);
        END IF;
        IF change.blobs IS NOT NULL THEN
            PERFORM keepq.set_blob_needs(
                coalesce(present.id, new_revision), change.blobs, keepq.now_ms(clock)
            );
        END IF;

        DELETE FROM keepq.document WHERE id = present.id;
        IF change.body IS NULL THEN
            INSERT INTO keepq.removal
            VALUES (new_revision, change.kind, change.account, change.region, change.name);
        ELSE
            INSERT INTO keepq.document VALUES (
                coalesce(present.id, new_revision),
                change.kind, change.account, change.region, change.name, new_revision,
                CASE WHEN change.new_storage THEN new_revision ELSE present.backlog_id END,
                change.body
            );
        END IF;
    END LOOP;
    PERFORM keepq.save_revision(new_revision);
END $$;

CREATE FUNCTION keepq.set_blob_needs(of_document bigint, keys text[], now_ms bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- The new keys too, because this lock is what keeps a sweep away from them.
    UPDATE keepq.blob SET needed_at = now_ms
    WHERE key = ANY (keys || ARRAY(SELECT key FROM keepq.blob_need WHERE document_id = of_document));
    DELETE FROM keepq.blob_need WHERE document_id = of_document;
    INSERT INTO keepq.blob_need SELECT DISTINCT of_document, unnest(keys);
END $$;

CREATE FUNCTION keepq.blob_write_chunk(
    blob_key text, size_bytes bigint, at_bytes bigint, chunk bytea, clock keepq.clock
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM keepq.start_write();
    INSERT INTO keepq.blob VALUES (blob_key, size_bytes, keepq.now_ms(clock))
    ON CONFLICT (key) DO UPDATE SET needed_at = excluded.needed_at;
    INSERT INTO keepq.blob_chunk VALUES (blob_key, at_bytes, chunk) ON CONFLICT DO NOTHING;
END $$;
