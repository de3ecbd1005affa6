"""Event source mappings: they poll queues, batch messages, invoke functions and settle."""
