-- A publish: the copies that a topic or bus makes, stored together or not at all.

-- The turns are the messages of FIFO topics, without payloads, and `turn_sequences` were drawn for
-- them. `turn_places` says for each copy which turn it belongs to, if any. Copies of a turn that
-- is a repeat are left out, of the answer too.
CREATE FUNCTION keepq.publish(
    sources keepq.backlog_settings[], turns keepq.new_message[], turn_sequences bigint[],
    backlogs keepq.backlog_settings[], copies keepq.new_message[], turn_places integer[],
    discards keepq.new_discard[], clock keepq.clock,
    OUT first_sequences bigint[], OUT first_ids text[],
    OUT sequences bigint[], OUT repeated_ids text[]
) LANGUAGE plpgsql AS $$
DECLARE
    source keepq.backlog_settings;
    now_ms bigint;
    until_ms bigint;
    repeat record;
    turn record;
BEGIN
    FOREACH source IN ARRAY sources LOOP
        PERFORM keepq.enter(source);
    END LOOP;
    first_sequences := turn_sequences;
    first_ids := array_fill(NULL::text, ARRAY[cardinality(turns)]);
    IF cardinality(turns) > 0 THEN
        now_ms := keepq.now_ms(clock);
        until_ms := now_ms + keepq.deduplication_ms();
        FOR repeat IN SELECT * FROM keepq.find_repeats(turns, turn_sequences, now_ms) LOOP
            first_sequences[repeat.place] := repeat.first_sequence;
            first_ids[repeat.place] := repeat.first_id;
            SELECT * INTO source FROM unnest(sources) s WHERE s.id = repeat.in_backlog;
            PERFORM keepq.force_replication(source);
        END LOOP;
        -- A group's latest sequence is kept under a key that no publisher can use, as it has a
        -- space. The row is also the group's lock, so every queue sees the group in one order.
        FOR turn IN
            SELECT t.backlog_id, t.group_id, t.message_id, turn_sequences[t.ordinality] AS sequence
            FROM unnest(turns) WITH ORDINALITY t WHERE first_ids[t.ordinality] IS NULL
            ORDER BY t.backlog_id, t.group_id COLLATE "C", t.ordinality
        LOOP
            INSERT INTO keepq.deduplication AS d VALUES (
                turn.backlog_id, 'latest ' || turn.group_id, '', turn.group_id, until_ms, until_ms,
                turn.message_id, turn.sequence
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
            SELECT c.copy FROM (SELECT unnest(copies) AS copy, unnest(turn_places) AS place) c
            WHERE first_ids[c.place] IS NULL
        );
        discards := ARRAY(SELECT d FROM unnest(discards) d WHERE first_ids[d.turn_place] IS NULL);
    END IF;
    SELECT * INTO sequences, repeated_ids FROM keepq.send(backlogs, copies, clock);
    IF cardinality(discards) > 0 THEN
        PERFORM keepq.discard_new(discards, clock);
    END IF;
END $$;
