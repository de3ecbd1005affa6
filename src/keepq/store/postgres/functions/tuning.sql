-- A queue's tables go from empty to huge and back faster than their statistics follow. So each
-- statement is planned once, and the planner is left no choice but to walk the index that gives
-- the order asked for. The settings belong to the functions that nodes call, because a pooler
-- shares its sessions. Functions called from those inherit them.
DO $$
DECLARE
    entry_point text;
BEGIN
    FOREACH entry_point IN ARRAY ARRAY[
        'browse', 'catalog_since', 'catalog_write', 'claim', 'count', 'counts', 'delete',
        'storages_due', 'expire', 'groups', 'change_visibility',
        'highest_sequence', 'move', 'oldest_ages_ms',
        'peek_ready', 'publish', 'release', 'renew_versions', 'send', 'sweep',
        'browse_discarded', 'discard_claimed', 'discard_counts', 'set_damage_aside',
        'replace_discarded',
        'get_items', 'partition_sizes', 'read_items', 'sweep_items', 'write'
    ] LOOP
        EXECUTE format(
            'ALTER FUNCTION keepq.%I
                SET plan_cache_mode = force_generic_plan
                SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
                SET enable_hashjoin = off SET enable_mergejoin = off SET enable_memoize = off
                SET jit = off SET max_parallel_workers_per_gather = 0',
            entry_point
        );
    END LOOP;
END $$;
