-- The item table. A write locks the catalog, then partitions by name, then queues, then documents.

-- `action` is the name of the record, and `number` is its version, count or time from now.
CREATE TYPE keepq.item_change AS (
    action text, partition_name text, key bytea, end_key bytea, number bigint,
    keep_ms bigint, expendable boolean, key_id bigint, data bytea, size_bytes integer
);

CREATE TYPE keepq.document_check AS (
    kind text, account text, region text, name text, version bigint
);

CREATE FUNCTION keepq.find_partition(of_name text, now_ms bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT id FROM keepq.item_partition
        WHERE name = of_name AND coalesce(expires_at > now_ms, true)
    );
END $$;

CREATE FUNCTION keepq.is_live(
    in_partition bigint, item_key bytea, item_version bigint, expires_at bigint, now_ms bigint
) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(expires_at > now_ms, true) AND NOT EXISTS (
        SELECT FROM keepq.item_removal r
        WHERE r.partition_id = in_partition AND r.end_key > item_key
            AND r.start_key <= item_key AND r.version > item_version
    );
END $$;

-- Lock or create it. One that has expired gives up its name.
CREATE FUNCTION keepq.open_partition(of_name text, now_ms bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    opened bigint;
BEGIN
    LOOP
        INSERT INTO keepq.item_partition AS p (id, name, of_bucket)
        VALUES (keepq.next_sequence(), of_name, starts_with(of_name, 's3/'))
        ON CONFLICT (name) DO UPDATE SET name = NULL WHERE p.expires_at <= now_ms;
        SELECT id INTO opened FROM keepq.item_partition WHERE name = of_name FOR UPDATE;
        IF FOUND AND keepq.find_partition(of_name, now_ms) = opened THEN
            RETURN opened;
        END IF;
    END LOOP;
END $$;

-- Never waits: when every stripe is taken, it adds one.
CREATE FUNCTION keepq.add_to_buckets(added_bytes bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    free_row tid;
BEGIN
    SELECT ctid INTO free_row FROM keepq.bucket_counter LIMIT 1 FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        UPDATE keepq.bucket_counter SET size_bytes = size_bytes + added_bytes WHERE ctid = free_row;
    ELSE
        INSERT INTO keepq.bucket_counter (size_bytes) VALUES (added_bytes);
    END IF;
END $$;

CREATE FUNCTION keepq.add_to_partition(of_id bigint, added bigint, added_bytes bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    is_of_bucket boolean;
BEGIN
    UPDATE keepq.item_partition
    SET item_count = item_count + added, size_bytes = size_bytes + added_bytes WHERE id = of_id
    RETURNING of_bucket INTO is_of_bucket;
    IF is_of_bucket AND added_bytes <> 0 THEN
        PERFORM keepq.add_to_buckets(added_bytes);
    END IF;
    DELETE FROM keepq.item_partition WHERE id = of_id AND item_count = 0 AND expires_at IS NULL;
END $$;

-- The changes come by partition. Each partition's counts are saved once, since each update of a
-- row in one transaction costs more than the last.
CREATE FUNCTION keepq.write_items(changes keepq.item_change[], clock keepq.clock) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    now_ms bigint := keepq.now_ms(clock);
    new_version bigint;
    change keepq.item_change;
    open_name text;
    open_id bigint;
    added bigint;
    added_bytes bigint;
    gone record;
BEGIN
    PERFORM keepq.open_partition(name, now_ms)
    FROM (SELECT DISTINCT partition_name COLLATE "C" AS name FROM unnest(changes) ORDER BY 1) named;
    new_version := keepq.next_sequence();  -- After the locks, so it rises within a partition.
    FOREACH change IN ARRAY changes LOOP
        IF change.partition_name IS DISTINCT FROM open_name THEN
            PERFORM keepq.add_to_partition(open_id, added, added_bytes);
            open_name := change.partition_name;
            open_id := keepq.open_partition(open_name, now_ms);
            added := 0;
            added_bytes := 0;
        END IF;
        CASE change.action
        WHEN 'PutItem', 'RemoveItem' THEN
            DELETE FROM keepq.item WHERE partition_id = open_id AND key = change.key
            RETURNING version, expires_at, size_bytes INTO gone;
            IF FOUND THEN
                added := added - 1;
                added_bytes := added_bytes - gone.size_bytes;
            END IF;
            IF change.number IS NOT NULL AND change.number <> (CASE
                WHEN FOUND
                    AND keepq.is_live(open_id, change.key, gone.version, gone.expires_at, now_ms)
                THEN gone.version ELSE 0
            END) THEN
                PERFORM keepq.conflict();
            END IF;
            CONTINUE WHEN change.action = 'RemoveItem';
            INSERT INTO keepq.item VALUES (
                open_id, new_version, now_ms + change.keep_ms, change.key_id, change.size_bytes,
                change.expendable, change.key, change.data
            );
            added := added + 1;
            added_bytes := added_bytes + change.size_bytes;
        WHEN 'RemoveRange' THEN
            INSERT INTO keepq.item_removal
            VALUES (keepq.next_sequence(), open_id, new_version, change.key, change.end_key);
        WHEN 'ExpirePartition' THEN
            UPDATE keepq.item_partition SET
                expires_at = now_ms + change.number,
                name = CASE WHEN change.number <= 0 THEN NULL ELSE name END
            WHERE id = open_id;
            IF change.number <= 0 THEN
                open_name := NULL;  -- A later change starts a new one.
            END IF;
        WHEN 'CheckCount' THEN
            PERFORM FROM keepq.item_partition
            WHERE id = open_id AND item_count + added = change.number;
            IF NOT FOUND THEN
                PERFORM keepq.conflict();
            END IF;
        END CASE;
    END LOOP;
    PERFORM keepq.add_to_partition(open_id, added, added_bytes);
    RETURN new_version;
END $$;

-- From `sources` on, the parameters and results are those of keepq.publish.
CREATE FUNCTION keepq.write(
    items keepq.item_change[], checks keepq.document_check[], documents keepq.catalog_change[],
    sources keepq.queue_storage[], topic_messages keepq.new_message[], topic_sequences bigint[],
    storages keepq.queue_storage[], copies keepq.new_message[], topic_places integer[],
    discards keepq.new_discard[], clock keepq.clock,
    OUT new_version bigint, OUT first_sequences bigint[], OUT first_ids text[],
    OUT sequences bigint[], OUT repeated_ids text[]
) LANGUAGE plpgsql AS $$
DECLARE
    checked keepq.document_check;
BEGIN
    PERFORM keepq.start_write();
    IF cardinality(documents) > 0 THEN
        PERFORM keepq.lock_catalog();
    END IF;
    new_version := keepq.write_items(items, clock);
    SELECT * INTO first_sequences, first_ids, sequences, repeated_ids FROM keepq.publish(
        sources, topic_messages, topic_sequences, storages, copies, topic_places, discards, clock
    );
    FOREACH checked IN ARRAY checks LOOP
        -- A change deletes the row, and so waits for this lock.
        PERFORM FROM keepq.document d
        WHERE (d.kind, d.account, d.region, d.name, d.version)
            = (checked.kind, checked.account, checked.region, checked.name, checked.version)
        FOR KEY SHARE;
        IF NOT FOUND THEN
            PERFORM keepq.conflict();
        END IF;
    END LOOP;
    IF cardinality(documents) > 0 THEN
        PERFORM keepq.catalog_write(documents, clock);
    END IF;
END $$;

CREATE FUNCTION keepq.get_items(of_name text, keys bytea[], clock keepq.clock)
RETURNS TABLE (key bytea, version bigint, size_bytes integer, key_id bigint, data bytea)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    now_ms bigint := keepq.now_ms(clock);
    of_id bigint := keepq.find_partition(of_name, now_ms);
BEGIN
    RETURN QUERY
    SELECT i.key, i.version, i.size_bytes, i.key_id, i.data FROM unnest(keys) wanted, LATERAL (
        SELECT * FROM keepq.item s WHERE s.partition_id = of_id AND s.key = wanted LIMIT 1
    ) i
    WHERE keepq.is_live(of_id, i.key, i.version, i.expires_at, now_ms);
END $$;

-- An item that is gone has no version. If there are more, a row of NULLs comes last.
-- Without `max_bytes` it leaves the values out.
CREATE FUNCTION keepq.read_items(
    of_name text, start_key bytea, end_key bytea, descending boolean, most bigint,
    max_bytes bigint, clock keepq.clock
) RETURNS TABLE (key bytea, version bigint, size_bytes integer, key_id bigint, data bytea)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    now_ms bigint := keepq.now_ms(clock);
    of_id bigint := keepq.find_partition(of_name, now_ms);
    item keepq.item;
    taken bigint := 0;
    total_bytes bigint := 0;
BEGIN
    FOR item IN (
        SELECT * FROM keepq.item i
        WHERE NOT descending AND i.partition_id = of_id AND i.key >= start_key AND i.key < end_key
        ORDER BY i.key LIMIT most + 1
    ) UNION ALL (
        SELECT * FROM keepq.item i
        WHERE descending AND i.partition_id = of_id AND i.key >= start_key AND i.key < end_key
        ORDER BY i.key DESC LIMIT most + 1
    ) LOOP
        SELECT NULL, NULL, NULL, NULL, NULL INTO key, version, size_bytes, key_id, data;
        total_bytes := total_bytes + item.size_bytes;
        IF taken = most OR taken > 0 AND total_bytes > max_bytes THEN
            RETURN NEXT;
            RETURN;
        END IF;
        taken := taken + 1;
        key := item.key;
        IF keepq.is_live(of_id, item.key, item.version, item.expires_at, now_ms) THEN
            version := item.version;
            size_bytes := item.size_bytes;
            IF max_bytes IS NOT NULL THEN
                key_id := item.key_id;
                data := item.data;
            END IF;
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

CREATE FUNCTION keepq.partition_sizes(prefix text, clock keepq.clock)
RETURNS TABLE (name text, item_count bigint, size_bytes bigint) LANGUAGE plpgsql STABLE AS $$
DECLARE
    now_ms bigint := keepq.now_ms(clock);
BEGIN
    RETURN QUERY SELECT p.name, p.item_count, p.size_bytes FROM keepq.item_partition p
    WHERE p.name >= prefix AND p.name < prefix || chr(1114111) AND p.item_count > 0
        AND coalesce(p.expires_at > now_ms, true);
END $$;

-- Erase a slice of these, but for those whose partition is busy. True if it erased any.
CREATE FUNCTION keepq.erase_items(row_ids tid[]) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    some_of record;
    erased record;
    erased_any boolean := false;
BEGIN
    FOR some_of IN
        SELECT partition_id, array_agg(row_id) AS row_ids, max(version) AS version FROM (
            SELECT i.ctid AS row_id, i.partition_id, i.version,
                sum(i.size_bytes) OVER (ORDER BY r.place) - i.size_bytes AS earlier_bytes
            FROM unnest(row_ids) WITH ORDINALITY r (id, place), LATERAL (
                SELECT ctid, partition_id, version, size_bytes FROM keepq.item
                WHERE ctid = r.id LIMIT 1
            ) i
        ) sized
        WHERE earlier_bytes < keepq.slice_bytes() GROUP BY partition_id
    LOOP
        PERFORM FROM keepq.item_partition WHERE id = some_of.partition_id FOR UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        -- Before the lock, a place in the table may have gone to a newer row.
        WITH gone AS (
            DELETE FROM keepq.item
            WHERE ctid = ANY (some_of.row_ids) AND partition_id + 0 = some_of.partition_id
                AND version <= some_of.version
            RETURNING size_bytes
        )
        SELECT count(*) AS items, coalesce(sum(size_bytes), 0) AS size_bytes INTO erased FROM gone;
        PERFORM keepq.add_to_partition(some_of.partition_id, -erased.items, -erased.size_bytes);
        erased_any := true;
    END LOOP;
    RETURN erased_any;
END $$;

-- Small partitions share a slice.
CREATE FUNCTION keepq.sweep_partitions(now_ms bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[] := ARRAY(
        SELECT id FROM keepq.item_partition WHERE expires_at <= now_ms
        ORDER BY expires_at LIMIT 100 FOR UPDATE SKIP LOCKED
    );
    each_id bigint;
BEGIN
    PERFORM keepq.erase_items(ARRAY(
        SELECT i.ctid FROM unnest(ids) of_id, LATERAL (
            SELECT ctid FROM keepq.item WHERE partition_id = of_id LIMIT keepq.slice_rows()
        ) i
        LIMIT keepq.slice_rows()
    ));
    FOREACH each_id IN ARRAY ids LOOP
        DELETE FROM keepq.item_partition WHERE id = each_id
            AND NOT EXISTS (SELECT FROM keepq.item WHERE partition_id = each_id);
        -- So that a write which began before it expired cannot keep what is left of it.
        UPDATE keepq.item_partition SET name = NULL WHERE id = each_id AND name IS NOT NULL;
    END LOOP;
    RETURN cardinality(ids) > 0;
END $$;

CREATE FUNCTION keepq.sweep_range() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    removal keepq.item_removal;
    walked record;
BEGIN
    SELECT * INTO removal FROM keepq.item_removal ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM FROM keepq.item_partition WHERE id = removal.partition_id FOR UPDATE;
    SELECT (array_agg(key ORDER BY key DESC))[1] AS last_key,
        array_agg(row_id) FILTER (WHERE version < removal.version) AS row_ids
    INTO walked FROM (
        SELECT ctid AS row_id, key, version,
            sum(size_bytes) OVER (ORDER BY key) - size_bytes AS earlier_bytes
        FROM keepq.item
        WHERE partition_id = removal.partition_id
            AND key >= removal.start_key AND key < removal.end_key
        ORDER BY key LIMIT keepq.slice_rows()
    ) sized
    WHERE earlier_bytes < keepq.slice_bytes();
    IF walked.last_key IS NULL THEN
        DELETE FROM keepq.item_removal WHERE id = removal.id;
    ELSE
        PERFORM keepq.erase_items(walked.row_ids);
        UPDATE keepq.item_removal SET start_key = walked.last_key || '\x00'::bytea
        WHERE id = removal.id;
    END IF;
    RETURN true;
END $$;

-- A transaction of its own, since it may wait for a partition. True if there may be more to do.
CREATE FUNCTION keepq.sweep_items(disk_is_low boolean, clock keepq.clock) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    now_ms bigint := keepq.now_ms(clock);
BEGIN
    PERFORM keepq.start_write();
    RETURN CASE
        WHEN keepq.sweep_partitions(now_ms) THEN true
        WHEN keepq.sweep_range() THEN true
        WHEN keepq.erase_items(ARRAY(
            SELECT ctid FROM keepq.item WHERE expires_at <= now_ms
            ORDER BY expires_at LIMIT keepq.slice_rows()
        )) THEN true
        WHEN disk_is_low THEN keepq.erase_items(ARRAY(
            SELECT ctid FROM keepq.item WHERE expendable ORDER BY version LIMIT keepq.slice_rows()
        ))
        ELSE false
    END;
END $$;
