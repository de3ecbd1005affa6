-- The ways in which messages enter a queue: sent, published, dead-lettered or moved.

-- Lock or create groups. Sequences are drawn only after this, so within a group their order is
-- commit order, and nobody drops a group as empty while a message is on its way in.
CREATE FUNCTION keepq.open_groups(storage keepq.queue_storage, group_ids text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO keepq.message_group (backlog_id, group_id)
    SELECT DISTINCT storage.id, id COLLATE "C" FROM unnest(group_ids) id ORDER BY 2
    -- This locks the row without writing it. DO NOTHING would take no lock.
    ON CONFLICT (backlog_id, group_id) DO UPDATE SET message_count = 0 WHERE false;
END $$;

CREATE FUNCTION keepq.next_sequences(wanted integer) RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT keepq.next_sequence() FROM generate_series(1, wanted));
END $$;

-- The queues come in order of id. For each message, the answer has its sequence and a NULL, or
-- the sequence and id of the message that it repeats.
CREATE FUNCTION keepq.send(
    storages keepq.queue_storage[], messages keepq.new_message[], clock keepq.clock,
    OUT sequences bigint[], OUT repeated_ids text[]
) LANGUAGE plpgsql AS $$
DECLARE
    storage keepq.queue_storage;
    now_ms bigint;
    has_keys boolean;
    repeat record;
    repeats boolean[] := array_fill(false, ARRAY[cardinality(messages)]);
    arrived record;
    backlog_ids bigint[] := '{}';
    fifo_ids bigint[] := '{}';
BEGIN
    FOREACH storage IN ARRAY storages LOOP
        PERFORM keepq.lock_storage(storage);
        backlog_ids := backlog_ids || storage.id;
    END LOOP;
    FOREACH storage IN ARRAY storages LOOP
        CONTINUE WHEN NOT storage.fifo;
        fifo_ids := fifo_ids || storage.id;
        PERFORM keepq.open_groups(
            storage, ARRAY(SELECT group_id FROM unnest(messages) WHERE backlog_id = storage.id)
        );
    END LOOP;
    now_ms := keepq.now_ms(clock);
    SELECT coalesce(array_agg(keepq.next_sequence()), '{}'),
        bool_or(deduplication_key IS NOT NULL)
    INTO sequences, has_keys FROM unnest(messages);
    repeated_ids := array_fill(NULL::text, ARRAY[cardinality(messages)]);

    IF has_keys THEN
        FOR repeat IN SELECT * FROM keepq.find_repeats(messages, sequences, now_ms) LOOP
            sequences[repeat.place] := repeat.first_sequence;
            repeated_ids[repeat.place] := repeat.first_id;
            repeats[repeat.place] := true;
            SELECT * INTO storage FROM unnest(storages) b WHERE b.id = repeat.in_storage;
            PERFORM keepq.force_replication(storage);
        END LOOP;
    END IF;

    -- One statement for all queues, since a publish may reach hundreds.
    WITH fresh AS (
        SELECT m.*, sequences[m.ordinality] AS sequence FROM unnest(messages) WITH ORDINALITY m
        WHERE NOT repeats[m.ordinality]
    ), payloads AS (
        INSERT INTO keepq.payload SELECT backlog_id, sequence, key_id, data FROM fresh
    )
    INSERT INTO keepq.message (
        backlog_id, sequence, message_id, payload_bytes, sent_at, enqueued_at, visible_at,
        group_id, deduplication_id, tenant
    )
    SELECT backlog_id, sequence, message_id, length(data), now_ms - clock.lead_ms,
        -- After a longer delay than SQS allows, retention starts only when the delay ends.
        now_ms + CASE WHEN delay_ms > 900000 THEN delay_ms ELSE 0 END,
        CASE WHEN backlog_id <> ALL (fifo_ids) THEN now_ms + delay_ms END,
        group_id, deduplication_id, CASE WHEN backlog_id <> ALL (fifo_ids) THEN group_id END
    FROM fresh;

    FOR arrived IN
        SELECT m.backlog_id, repeats[m.ordinality] AS is_repeat,
            array_agg(m.group_id ORDER BY m.ordinality) AS group_ids
        FROM unnest(messages) WITH ORDINALITY m GROUP BY 1, 2 ORDER BY 1, 2
    LOOP
        storage := storages[array_position(backlog_ids, arrived.backlog_id)];
        -- A group may have been created for nothing but a repeat.
        PERFORM keepq.update_groups(storage, arrived.group_ids, (NOT arrived.is_repeat)::int, now_ms);
        IF NOT arrived.is_repeat THEN
            PERFORM keepq.add_to_count(storage, cardinality(arrived.group_ids));
        END IF;
    END LOOP;
END $$;

-- Record the messages' deduplication keys, and return the messages that repeat an earlier one.
CREATE FUNCTION keepq.find_repeats(messages keepq.new_message[], sequences bigint[], now_ms bigint)
RETURNS TABLE (place bigint, in_storage bigint, first_sequence bigint, first_id text)
LANGUAGE plpgsql AS $$
DECLARE
    until_ms bigint := now_ms + keepq.deduplication_ms();
    first_uses bigint[];
    reuse record;
BEGIN
    -- Most keys are new, and this is all that they need. The others are locked by it.
    WITH inserted AS (
        INSERT INTO keepq.deduplication
        SELECT DISTINCT ON (m.backlog_id, m.deduplication_key COLLATE "C")
            m.backlog_id, m.deduplication_key, '', coalesce(m.group_id, ''), until_ms, until_ms,
            m.message_id, sequences[m.ordinality]
        FROM unnest(messages) WITH ORDINALITY m WHERE m.deduplication_key IS NOT NULL
        ORDER BY m.backlog_id, m.deduplication_key COLLATE "C", m.ordinality
        ON CONFLICT (backlog_id, key, scope) DO UPDATE SET scope = '' WHERE false
        RETURNING sequence
    )
    SELECT ARRAY(SELECT sequence FROM inserted) INTO first_uses;

    FOR reuse IN
        SELECT m.ordinality, m.backlog_id, m.message_id, m.deduplication_key AS key,
            coalesce(m.group_id, '') AS group_id, m.deduplicate_in_group AS in_group
        FROM unnest(messages) WITH ORDINALITY m
        WHERE m.deduplication_key IS NOT NULL
            AND sequences[m.ordinality] NOT IN (SELECT unnest(first_uses))
        ORDER BY m.ordinality
    LOOP
        IF reuse.in_group THEN
            SELECT d.sequence, d.message_id INTO first_sequence, first_id
            FROM unnest(ARRAY['', reuse.group_id]) wanted_scope, LATERAL (
                SELECT * FROM keepq.deduplication
                WHERE (backlog_id, key, scope) = (reuse.backlog_id, reuse.key, wanted_scope) LIMIT 1
            ) d
            WHERE d.group_id = reuse.group_id AND d.expires_at > now_ms;
        ELSE
            SELECT sequence, message_id INTO first_sequence, first_id FROM keepq.deduplication
            WHERE backlog_id = reuse.backlog_id AND key = reuse.key AND expires_at > now_ms LIMIT 1;
        END IF;
        IF FOUND THEN
            place := reuse.ordinality;
            in_storage := reuse.backlog_id;
            RETURN NEXT;
            CONTINUE;
        END IF;
        INSERT INTO keepq.deduplication VALUES (
            reuse.backlog_id, reuse.key, reuse.group_id, reuse.group_id, until_ms, until_ms,
            reuse.message_id, sequences[reuse.ordinality]
        )
        ON CONFLICT (backlog_id, key, scope) DO UPDATE SET
            group_id = excluded.group_id, expires_at = until_ms, kept_until = until_ms,
            message_id = excluded.message_id, sequence = excluded.sequence;
        UPDATE keepq.deduplication SET kept_until = greatest(kept_until, until_ms)
        WHERE backlog_id = reuse.backlog_id AND key = reuse.key AND scope = '';
    END LOOP;
END $$;

-- Get ready for dead_letter. False if that would have to wait for a group, and may not.
-- A claim finds its dead messages a few at a time, so it cannot lock their new groups in order.
-- Instead claims take turns at a FIFO target, and none waits for a group there while it holds one.
CREATE FUNCTION keepq.enter_dead_letter_target(
    target keepq.queue_storage, dead keepq.candidate[], may_wait boolean
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    wanted text;
BEGIN
    PERFORM keepq.lock_storage(target);
    IF NOT target.fifo THEN
        RETURN true;
    END IF;
    PERFORM pg_advisory_xact_lock(keepq.lock_key('dead letters', target.id));
    IF may_wait THEN
        RETURN true;
    END IF;
    FOR wanted IN SELECT group_id FROM unnest(dead) LOOP
        PERFORM FROM keepq.message_group WHERE backlog_id = target.id AND group_id = wanted;
        IF FOUND AND NOT keepq.try_lock_group(target, wanted) THEN
            RETURN false;
        END IF;
    END LOOP;
    RETURN true;
END $$;

CREATE FUNCTION keepq.dead_letter(
    source keepq.queue_storage, dead keepq.candidate[], route keepq.dead_letter_route,
    now_ms bigint, lead_ms bigint
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    target keepq.queue_storage := route.target;
    group_ids text[] := ARRAY(SELECT group_id FROM unnest(dead));
    letter keepq.candidate;
    new_sequence bigint;
BEGIN
    IF target.fifo THEN
        PERFORM keepq.open_groups(target, group_ids);
    END IF;
    FOREACH letter IN ARRAY dead LOOP
        new_sequence := keepq.next_sequence();
        INSERT INTO keepq.message (
            backlog_id, sequence, message_id, payload_bytes, sent_at, enqueued_at, visible_at,
            group_id, deduplication_id, earlier_receives, first_received_at,
            dead_letter_source_arn, failure_key_id, failure_data, tenant
        )
        SELECT target.id, new_sequence, message_id, payload_bytes,
            CASE WHEN target.fifo THEN now_ms - lead_ms ELSE sent_at END,
            CASE WHEN target.fifo OR route.restart_retention THEN now_ms ELSE enqueued_at END,
            now_ms, group_id, CASE WHEN target.fifo THEN message_id END,
            earlier_receives + receives, first_received_at,
            route.source_arn, failure_key_id, failure_data,
            CASE WHEN NOT target.fifo THEN group_id END
        FROM keepq.message WHERE ctid = letter.row_id;
        -- A large body is stored out of line, and stays where it is.
        UPDATE keepq.payload SET backlog_id = target.id, sequence = new_sequence
        WHERE backlog_id = source.id AND sequence = letter.sequence;
    END LOOP;
    PERFORM keepq.remove(source, ARRAY(SELECT row_id FROM unnest(dead)), now_ms);
    PERFORM keepq.update_groups(target, group_ids, 1, now_ms);
    PERFORM keepq.add_to_count(target, cardinality(dead));
END $$;

CREATE FUNCTION keepq.move(
    source keepq.queue_storage, receipts keepq.receipt[], targets keepq.queue_storage[],
    replacements keepq.new_message[], changes keepq.catalog_change[], even_in_flight boolean,
    discards keepq.new_discard[], clock keepq.clock
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    now_ms bigint;
    row_ids tid[];
BEGIN
    source.retention_ms := keepq.stretched_ms(source.retention_ms, clock);
    IF cardinality(changes) > 0 THEN
        PERFORM keepq.lock_catalog();
    END IF;
    PERFORM keepq.lock_storage(source);
    -- A move undoes a dead-lettering, so with the target first both lock groups in the same order.
    PERFORM keepq.send(targets, replacements, clock);
    PERFORM keepq.lock_messages(source, receipts);
    now_ms := keepq.now_ms(clock);
    row_ids := ARRAY(
        SELECT DISTINCT m.row_id FROM unnest(receipts) r,
        LATERAL keepq.find_message(source, r.sequence, r.message_id, now_ms) m
        WHERE m.claim_number = r.claim_number
            AND (even_in_flight OR m.claimed_at IS NULL OR m.hidden_until <= now_ms)
    );
    IF cardinality(row_ids) < cardinality(receipts) THEN
        PERFORM keepq.conflict();
    END IF;
    PERFORM keepq.remove(source, row_ids, now_ms);
    IF cardinality(discards) > 0 THEN
        PERFORM keepq.discard_new(discards, clock);
    END IF;
    IF cardinality(changes) > 0 THEN
        PERFORM keepq.catalog_write(changes, clock);
    END IF;
END $$;

-- The copies that a topic or bus makes are stored together or not at all. `topic_messages` are those
-- of FIFO topics, without payloads, and `topic_sequences` were drawn for them. `topic_places` says
-- which of them each copy is of, if any. Copies of a repeat are left out, of the answer too.
CREATE FUNCTION keepq.publish(
    sources keepq.queue_storage[], topic_messages keepq.new_message[], topic_sequences bigint[],
    storages keepq.queue_storage[], copies keepq.new_message[], topic_places integer[],
    discards keepq.new_discard[], clock keepq.clock,
    OUT first_sequences bigint[], OUT first_ids text[],
    OUT sequences bigint[], OUT repeated_ids text[]
) LANGUAGE plpgsql AS $$
DECLARE
    source keepq.queue_storage;
    now_ms bigint;
    until_ms bigint;
    repeat record;
    latest record;
BEGIN
    FOREACH source IN ARRAY sources LOOP
        PERFORM keepq.lock_storage(source);
    END LOOP;
    first_sequences := topic_sequences;
    first_ids := array_fill(NULL::text, ARRAY[cardinality(topic_messages)]);
    IF cardinality(topic_messages) > 0 THEN
        now_ms := keepq.now_ms(clock);
        until_ms := now_ms + keepq.deduplication_ms();
        FOR repeat IN SELECT * FROM keepq.find_repeats(topic_messages, topic_sequences, now_ms) LOOP
            first_sequences[repeat.place] := repeat.first_sequence;
            first_ids[repeat.place] := repeat.first_id;
            SELECT * INTO source FROM unnest(sources) s WHERE s.id = repeat.in_storage;
            PERFORM keepq.force_replication(source);
        END LOOP;
        -- A group's latest sequence is kept under a key that no publisher can use, as it has a
        -- space. The row is also the group's lock, so every queue sees the group in one order.
        FOR latest IN
            SELECT t.backlog_id, t.group_id, t.message_id, topic_sequences[t.ordinality] AS sequence
            FROM unnest(topic_messages) WITH ORDINALITY t WHERE first_ids[t.ordinality] IS NULL
            ORDER BY t.backlog_id, t.group_id COLLATE "C", t.ordinality
        LOOP
            INSERT INTO keepq.deduplication AS d VALUES (
                latest.backlog_id, 'latest ' || latest.group_id, '', latest.group_id,
                until_ms, until_ms, latest.message_id, latest.sequence
            )
            ON CONFLICT (backlog_id, key, scope) DO UPDATE SET
                expires_at = until_ms, kept_until = until_ms,
                message_id = excluded.message_id, sequence = excluded.sequence
            WHERE d.sequence < excluded.sequence;
            IF NOT FOUND THEN
                PERFORM keepq.conflict();
            END IF;
        END LOOP;
        copies := ARRAY(
            SELECT c.copy FROM (SELECT unnest(copies) AS copy, unnest(topic_places) AS place) c
            WHERE first_ids[c.place] IS NULL
        );
        discards := ARRAY(SELECT d FROM unnest(discards) d WHERE first_ids[d.topic_place] IS NULL);
    END IF;
    SELECT * INTO sequences, repeated_ids FROM keepq.send(storages, copies, clock);
    IF cardinality(discards) > 0 THEN
        PERFORM keepq.discard_new(discards, clock);
    END IF;
END $$;
