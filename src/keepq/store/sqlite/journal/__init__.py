"""The journal, in which a busy queue's young messages are stored without touching an index.

It lies below the rules. They read and change the same `Row`s, wherever those are kept. Why that
loses nothing:

1. On disk a message is in one place: the tables, or the journal. A spill inserts a queue's rows and
   deletes its records in one transaction. The journal has the queue's highest sequences, since
   any other insert spills it first. So the tables' groups and counts hold by themselves.
2. A record is a row of the same database, written by the transaction that made its changes. So it
   is synced before any reply, is atomic with every other write, and is in every backup.
3. A record holds states and no commands, so a replay needs no rule, setting or clock.
4. A queue's records are deleted oldest first, once every message that they added has left. So no
   removal is forgotten while the record that added its message is there.
5. Memory is only a copy. It changes within a transaction, which never spans an iteration of the
   event loop. A rollback drops all of it, and it is read again as at a start. So no call sees
   what is not durable.
6. Payloads come encrypted, each under its own key. So a disabled key locks them here too.

A damaged record is skipped and logged, and later ones do not depend on it. Damage among its
payloads costs only the message that it hits.
"""
