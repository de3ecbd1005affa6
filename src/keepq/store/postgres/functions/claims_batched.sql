-- The usual case of a busy standard queue: one scan and one update serve many claims.

-- Gives each request what it would get in its turn, and may stop early as `claim` does. NULL, with
-- nothing changed, if the requests differ in their timeout or have a cap, or if a message is dead.
CREATE FUNCTION keepq.claim_batched(
    storage keepq.queue_storage, requests keepq.claim_request[], route keepq.dead_letter_route,
    answer_max_bytes bigint, clock keepq.clock
) RETURNS keepq.claim_result[] LANGUAGE plpgsql AS $$
DECLARE
    now_ms bigint := keepq.now_ms(clock);
    request keepq.claim_request;
    wanted bigint := 0;
    find_next boolean := false;
    ready keepq.candidate[];
    candidate keepq.candidate;
    taken integer := 0;
    share_ends integer[] := '{}';
    share_end integer;
    answer_bytes bigint := 0;
    messages keepq.stored_message[] := '{}';
    due_in_ms bigint;
    result keepq.claim_result := keepq.empty_claim();
    results keepq.claim_result[] := '{}';
BEGIN
    FOREACH request IN ARRAY requests LOOP
        IF request.hide_ms <> (requests[1]).hide_ms OR request.hide_ms = 0
            OR request.max_in_flight IS NOT NULL
        THEN
            RETURN NULL;
        END IF;
        wanted := wanted + request.most;
        find_next := find_next OR request.find_next;
    END LOOP;

    ready := keepq.lock_ready_standard(storage, now_ms, wanted);
    FOREACH request IN ARRAY requests LOOP
        FOREACH candidate IN ARRAY
            keepq.within_bytes(ready[taken + 1 : taken + request.most], request.max_bytes)
        LOOP
            IF candidate.receives >= route.max_receives THEN
                RETURN NULL;
            END IF;
            taken := taken + 1;
            answer_bytes := answer_bytes + candidate.payload_bytes;
        END LOOP;
        share_ends := array_append(share_ends, taken);
        EXIT WHEN answer_bytes >= answer_max_bytes;
    END LOOP;

    IF taken > 0 THEN
        messages := keepq.hand_out(storage, requests[1], ready[:taken], false, now_ms, clock.lead_ms);
    END IF;
    IF find_next THEN
        due_in_ms := keepq.next_due_at(storage, now_ms, keepq.unbounded()) - now_ms;
    END IF;

    taken := 0;
    FOREACH share_end IN ARRAY share_ends LOOP
        request := requests[cardinality(results) + 1];
        result.messages := messages[taken + 1 : share_end];
        result.next_in_ms :=
            CASE WHEN request.find_next THEN keepq.come_back_in_ms(due_in_ms, request, result) END;
        results := array_append(results, result);
        taken := share_end;
    END LOOP;
    RETURN results;
END $$;
