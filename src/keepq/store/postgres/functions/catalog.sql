-- The catalog and its blobs.

CREATE TYPE keepq.catalog_change AS (
    kind text, account text, region text, name text, expected_version bigint,
    body bytea,  -- NULL to remove the document.
    new_backlog boolean,
    blobs text[],  -- NULL if they have not changed.
    retention_before_cut_ms bigint, discard keepq.discard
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

-- Held until the commit, so revisions follow commit order. It comes before any backlog's lock.
CREATE FUNCTION keepq.lock_catalog() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM keepq.start_write();
    PERFORM FROM keepq.store FOR UPDATE;
END $$;

-- Under the catalog's lock. A reader can catch up from any of the last 10,000 revisions.
CREATE FUNCTION keepq.next_revision() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    next_ordinal bigint := coalesce((SELECT max(ordinal) FROM keepq.past_revision), 0) + 1;
    forgotten bigint;
    drawn bigint;
BEGIN
    INSERT INTO keepq.past_revision SELECT s.revision, next_ordinal FROM keepq.store s;
    DELETE FROM keepq.past_revision WHERE ordinal = next_ordinal - 10000
    RETURNING revision INTO forgotten;
    DELETE FROM keepq.removal WHERE revision <= forgotten;
    UPDATE keepq.store SET revision = keepq.next_number(revision) RETURNING revision INTO drawn;
    RETURN drawn;
END $$;

CREATE FUNCTION keepq.catalog_write(changes keepq.catalog_change[], clock keepq.clock) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    change keepq.catalog_change;
    present record;
    new_revision bigint;
BEGIN
    PERFORM keepq.lock_catalog();
    FOREACH change IN ARRAY changes LOOP
        SELECT d.id, d.version, d.backlog_id INTO present FROM keepq.document d
        WHERE (d.kind, d.account, d.region, d.name)
            = (change.kind, change.account, change.region, change.name);
        IF present.version IS DISTINCT FROM change.expected_version THEN
            PERFORM keepq.conflict();
        END IF;
        new_revision := keepq.next_revision();

        IF present.backlog_id IS NOT NULL THEN
            PERFORM pg_advisory_xact_lock(keepq.lock_key('backlog', present.backlog_id));
            UPDATE keepq.backlog
            SET version = CASE WHEN change.body IS NOT NULL AND NOT change.new_backlog
                THEN new_revision END
            WHERE id = present.backlog_id;
            PERFORM keepq.plan_discards(present.backlog_id, change);
        END IF;
        IF change.new_backlog THEN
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
                CASE WHEN change.new_backlog THEN new_revision ELSE present.backlog_id END,
                change.body
            );
        END IF;
    END LOOP;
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
