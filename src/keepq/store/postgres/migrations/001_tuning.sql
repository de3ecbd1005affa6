-- Every row of these tables is soon dead. Vacuum them early and at full speed, indexes included.
DO $$
DECLARE
    busy_table text;
    prefix text;
BEGIN
    FOREACH busy_table IN ARRAY ARRAY[
        'attempt', 'counter', 'deduplication', 'message', 'message_group', 'payload'
    ] LOOP
        FOREACH prefix IN ARRAY ARRAY['', 'toast.'] LOOP
            EXECUTE format(
                'ALTER TABLE keepq.%1$I SET (
                    %2$sautovacuum_vacuum_scale_factor = 0.01,
                    %2$sautovacuum_vacuum_threshold = 1000,
                    %2$sautovacuum_vacuum_cost_delay = 0,
                    %2$svacuum_index_cleanup = on
                )',
                busy_table, prefix
            );
        END LOOP;
    END LOOP;
END $$;
