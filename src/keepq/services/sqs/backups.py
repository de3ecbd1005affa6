"""Copies of the whole store, for admins."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path

from keepq.auth.authorizer import Authorizer
from keepq.base.address import Caller
from keepq.base.errors import AccessDenied
from keepq.store.protocol import Store


class Backups:
    def __init__(self, store: Store, authorizer: Authorizer) -> None:
        self._store = store
        self._authorizer = authorizer

    def take(self, caller: Caller) -> AbstractAsyncContextManager[Path]:
        """A consistent copy in a file that lasts for the block. It lacks the master key."""
        if self._authorizer.binds(caller) and not caller.admin:
            raise AccessDenied("A backup holds every account's data, so it needs an admin key.")
        return self._store.backup()
