"""Puts the parts of functions and mappings together."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from msgspec import structs

from keepq.auth.credentials import Credentials
from keepq.base.address import Caller
from keepq.resources.core import Core
from keepq.resources.kinds import Resources
from keepq.services.lambda_.async_invocations import AsyncInvocations
from keepq.services.lambda_.documents import LATEST, FunctionEntry, Program, Runnable, Upload
from keepq.services.lambda_.encryption import ProgramCipher
from keepq.services.lambda_.event_settings import Destinations
from keepq.services.lambda_.invocations import Invocations
from keepq.services.lambda_.layers import LAYER
from keepq.services.lambda_.mappings.registry import Mappings
from keepq.services.lambda_.mappings.supervisor import Supervisor
from keepq.services.lambda_.output_rights import OutputRights
from keepq.services.lambda_.registry import Registry
from keepq.services.lambda_.runtime.runner import Runner
from keepq.services.sqs.service import Sqs
from keepq.store.catalog import retried

logger = logging.getLogger(__name__)

ObjectReader = Callable[[Caller, str, str, int], Awaitable[bytes]]
"""Reads a bucket's object by its key, if it has at most so many bytes."""


class Functions:
    def __init__(
        self,
        core: Core,
        sqs: Sqs,
        destinations: Callable[[], Destinations],
        object_reader: Callable[[], ObjectReader],
    ) -> None:
        self.core = core
        self.object_reader = object_reader
        self.grace_s = core.limits.shutdown_seconds
        """For invocations to finish when the server stops."""
        self.destinations = destinations
        """A call, so that they are loaded only for a function that has some."""
        self.catalog = core.catalog
        self.endpoint_url = ""
        self.cipher = ProgramCipher(core.master_key)
        self.registry = registry = Registry(core)
        self.layers = Resources(core, LAYER)
        self.mappings = mappings = Mappings(core, sqs, registry)
        self.output_rights = OutputRights(sqs, registry, mappings)
        self.runner = Runner(
            core.clock,
            core.limits,
            counters=registry.counters,
            output=core.output,
            read_zip=self._read_zip,
            read_program=self._read_program,
            read_variables=self.cipher.variables,
            issue_credentials=self._issue_credentials,
        )
        self.invocations = invocations = Invocations(core, registry, self.runner)
        self.async_invocations = AsyncInvocations(core, sqs, registry, invocations, destinations)
        self.supervisor = Supervisor(core, sqs, registry, mappings, invocations)
        sqs.repairs.destinations.function_storage = self.async_invocations.storage_for_redrive
        core.history.follow_functions(registry.collection, registry.counters)
        core.history.follow_mappings(mappings.collection, self.supervisor.counters)
        registry.collection.watch(self._retire_processes)
        registry.collection.watch(core.keys.sessions.follow_function)

    async def prepare(self) -> None:
        """Once the master key is unlocked, and before the server serves."""
        await self._encrypt_format_1()
        await self.invocations.slots.join()

    def start(self, endpoint_url: str, *, write_bytecode: bool) -> None:
        """`endpoint_url` is where handlers reach this server."""
        self.endpoint_url = endpoint_url
        self.invocations.slots.start()
        self.runner.start(endpoint_url, write_bytecode=write_bytecode)
        self.async_invocations.start()
        self.supervisor.start()

    def reload_code(self) -> None:
        """Move declared functions to the code on disk. Mappings that wait for a fix try at once."""
        self.runner.reload_code()
        for poller in self.supervisor.pollers.values():
            if poller.blocked_reason is not None:
                poller.refresh()

    def jobs(self) -> set[asyncio.Task[None]]:
        """Those that start invocations. Each waits for work only through the clock."""
        return self.supervisor.jobs() | self.async_invocations.jobs()

    async def stop(self) -> None:
        grace_s = self.grace_s
        await self.async_invocations.stop()
        await asyncio.gather(self.supervisor.stop(grace_s), self.invocations.stop(grace_s))
        await self.runner.stop()
        await self.invocations.slots.stop()

    @retried
    async def _encrypt_format_1(self) -> None:
        """It held URLs and arguments in clear."""
        changes = []
        for entry in self.registry:
            encrypted = self.cipher.encrypted_function(entry.address, entry.value)
            if encrypted != entry.value:
                changes.append(entry.replaced(**structs.asdict(encrypted)))
        if changes:
            await self.catalog.write(*changes)
            logger.info("Encrypted the stored URLs and arguments of %d functions", len(changes))
        await self.core.store.erase_old_secrets()

    def _issue_credentials(self, function: Runnable) -> Credentials:
        """With its role as it is now. Any change to a function replaces its processes."""
        entry, role_arn = self.registry.collection.get(function.address), ""
        if entry is not None:
            versions = entry.value.versions
            role_arn = versions.get(function.version, versions[LATEST]).role
        return self.core.keys.sessions.issue(function.address, function.function_id, role_arn)

    def _retire_processes(self, before: FunctionEntry | None, after: FunctionEntry | None) -> None:
        if before is not None:
            self.runner.retire(before.address)

    def _read_program(self, function: Runnable) -> Program | None:
        program = function.program
        if not isinstance(program.code, Upload):  # It is declared, and a reload may have come.
            entry = self.registry.collection.get(function.address)
            if entry is None or entry.id != function.function_id:
                return None
            if function.version not in entry.value.versions:
                return None
            latest = entry.value.versions[function.version].program
            # Its messages were hidden for the timeout that it had then.
            program = structs.replace(latest, timeout_s=min(latest.timeout_s, program.timeout_s))
        return structs.replace(program, code=self.cipher.code(function.address, program))

    async def _read_zip(self, sha256: str) -> bytes:
        data = await self.core.store.blob_read(sha256)
        if data is None:
            raise FileNotFoundError("the function's zip is no longer in the store")
        return data
