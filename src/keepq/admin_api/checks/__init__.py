"""Finds risky set-ups, for `keepq check` and the pages of queues."""
