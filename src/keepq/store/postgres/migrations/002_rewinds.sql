-- The latest revisions that another has followed. A node that holds one which is neither here nor
-- the present one has seen commits that this database lacks.
CREATE TABLE keepq.past_revision (
    revision bigint PRIMARY KEY,
    ordinal bigint NOT NULL UNIQUE
);

-- Counts the nodes' probes, so it goes back with the database even if the catalog never changed.
CREATE TABLE keepq.probe (
    only_row boolean PRIMARY KEY CHECK (only_row),
    probe_count bigint NOT NULL
);
