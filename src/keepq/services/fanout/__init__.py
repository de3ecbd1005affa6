"""Takes the copies that topics and buses make to their queues."""
