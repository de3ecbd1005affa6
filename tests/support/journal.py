"""Makes SQLite's journal do in a few calls what otherwise takes a busy queue and a crash."""

import random

from keepq.store.sqlite.commits import SharedCommit
from keepq.store.sqlite.journal import queues


def journal_at_once(monkeypatch):
    monkeypatch.setattr(queues, "BUSY_SENDS", -(2**32))


def close_as_if_killed(monkeypatch):
    monkeypatch.setattr(queues.Journal, "is_in_use", lambda _: False)


def unsettle_journal(monkeypatch, seed):
    """Some commits spill, some are followed by a replay, and most closes leave the journal."""
    chance = random.Random(seed)
    commit = SharedCommit._commit

    def commit_and_replay(commits):
        commit(commits)
        if chance.random() < 0.3:
            commits._tables.journal.forget()

    journal_at_once(monkeypatch)
    monkeypatch.setattr(SharedCommit, "_commit", commit_and_replay)
    monkeypatch.setattr(queues.Journal, "_is_over_bounds", lambda *_: chance.random() < 0.15)
    monkeypatch.setattr(queues.Journal, "is_in_use", lambda _: chance.random() < 0.2)
