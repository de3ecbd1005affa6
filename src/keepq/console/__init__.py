"""Our own API, for looking at queues in ways that AWS has none for."""
