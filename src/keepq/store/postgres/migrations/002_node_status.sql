-- What a node tells the others about itself, for as long as its lease lasts.
ALTER TABLE keepq.node ADD COLUMN status bytea;
