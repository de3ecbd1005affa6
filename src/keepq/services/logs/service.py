"""Puts the parts of the logs together, and finds the output of functions among them."""

from collections.abc import Sequence

from msgspec import structs

from keepq.base.address import Address, Caller
from keepq.base.errors import AccessDenied
from keepq.resources.core import Core
from keepq.resources.kinds import Resources
from keepq.services.lambda_.documents import FunctionEntry, log_group_of
from keepq.services.lambda_.service import Functions
from keepq.services.logs.archive import Archive
from keepq.services.logs.groups import LOG_GROUP, AccessDeniedException, GroupEntry
from keepq.services.logs.reader import Event, EventPage, Query, Reader
from keepq.services.logs.recorder import Recorder

_PAGES_SEARCHED_MAX = 8


class Logs:
    def __init__(self, core: Core, functions: Functions) -> None:
        self.core = core
        self.groups = Resources(core, LOG_GROUP)
        self.archive = Archive(core, self.groups)
        self.recorder = Recorder(core, self.groups, self.archive, functions.registry)
        self.reader = Reader(core, self.archive, functions.output_rights)
        self._functions = functions

    async def output(
        self, caller: Caller, functions: Sequence[FunctionEntry], query: Query
    ) -> EventPage:
        """What the functions printed. It takes no right to their log groups."""
        await self.recorder.flush()
        addresses = {function.address for function in functions}
        wanted = set().union(*map(_groups_of, functions))
        groups = [group for each in wanted if (group := self.groups.collection.get(each))]
        query = structs.replace(query, from_writer=lambda writer: writer.function in addresses)
        return await self.reader.read_merged(caller, groups, query)

    async def latest_output(
        self, caller: Caller, functions: Sequence[FunctionEntry], query: Query
    ) -> list[Event]:
        """The last of what the query asks for, oldest first."""
        query = structs.replace(query, descending=True)
        events: list[Event] = []
        for _ in range(_PAGES_SEARCHED_MAX):
            page = await self.output(caller, functions, query)
            events += page.events
            if page.reached is None or len(page.events) == query.limit:
                break
            query = structs.replace(query.past(page.reached), limit=query.limit - len(page.events))
        return events[::-1]

    def check_reader(self, caller: Caller, group: GroupEntry) -> None:
        """Refuse one who may read none of the functions that write to the group."""
        refusal = None
        for function in self._functions.registry if self.core.authorizer.binds(caller) else ():
            if group.address in _groups_of(function):
                try:
                    self._functions.output_rights.check(caller, function)
                    return
                except AccessDenied as error:
                    refusal = error.message
        if refusal is not None:
            raise AccessDeniedException(refusal)


def _groups_of(function: FunctionEntry) -> set[Address]:
    configs = [{}, *(version.logging_config for version in function.value.versions.values())]
    address = function.address
    return {address._replace(name=log_group_of(address, config)) for config in configs}
