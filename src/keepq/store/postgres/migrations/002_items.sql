-- A partition's row is the lock of its items.
CREATE TABLE keepq.item_partition (
    id bigint PRIMARY KEY,
    name text COLLATE "C" UNIQUE,  -- NULL once it has expired, until it is swept.
    item_count bigint NOT NULL DEFAULT 0,
    size_bytes bigint NOT NULL DEFAULT 0,
    expires_at bigint,
    of_bucket boolean NOT NULL
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.01);

CREATE INDEX item_partition_by_expiry ON keepq.item_partition (expires_at)
    WHERE expires_at IS NOT NULL;

-- Its rows add up to the size of the buckets' partitions.
CREATE TABLE keepq.bucket_counter (
    stripe bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    size_bytes bigint NOT NULL
) WITH (fillfactor = 20);

CREATE TABLE keepq.item (
    partition_id bigint NOT NULL,
    version bigint NOT NULL,
    expires_at bigint,
    key_id bigint NOT NULL,
    size_bytes integer NOT NULL,
    expendable boolean NOT NULL,
    key bytea NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (partition_id, key)
) WITH (autovacuum_vacuum_scale_factor = 0.01, toast.autovacuum_vacuum_scale_factor = 0.01);

ALTER TABLE keepq.item ALTER data SET STORAGE EXTERNAL;

CREATE INDEX item_by_expiry ON keepq.item (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX item_expendable ON keepq.item (version) WHERE expendable;

-- Items in the range with a lower version are gone. The sweep moves its start on as it erases them.
CREATE TABLE keepq.item_removal (
    id bigint PRIMARY KEY,
    partition_id bigint NOT NULL,
    version bigint NOT NULL,
    start_key bytea NOT NULL,
    end_key bytea NOT NULL
);

CREATE INDEX item_removal_by_end ON keepq.item_removal (partition_id, end_key);
