"""Lambda's functions, and the mappings that feed them from queues."""
