"""Event buses, whose rules copy the events that they match into queues."""
