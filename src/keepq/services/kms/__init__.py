"""AWS KMS, as far as it manages the named keys that encrypt queues."""
