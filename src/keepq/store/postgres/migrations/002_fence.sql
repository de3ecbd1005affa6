-- A node of format 1 looks at the format only when it starts. These names stop the statements of
-- it that call no function. Its functions, those of 001_leases.sql too, are replaced by ones that
-- it cannot call.
ALTER TABLE keepq.blob RENAME size_bytes TO total_bytes;
ALTER TABLE keepq.blob_chunk RENAME data TO bytes;
ALTER TABLE keepq.bulletin RENAME sealed TO sealed_body;
