"""Topics and buses, which copy what is published into queues."""
