"""The store of a cluster, on PostgreSQL."""
