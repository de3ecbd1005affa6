"""Puts the parts of functions and mappings together."""

import asyncio
from functools import partial
from typing import Any

from msgspec import structs

from keepq.resources.core import Core
from keepq.services.lambda_.admin import FunctionAdmin
from keepq.services.lambda_.async_invocations import storage_for_replay
from keepq.services.lambda_.documents import (
    LATEST,
    EventSourceMapping,
    Program,
    Runnable,
    Upload,
)
from keepq.services.lambda_.encryption import Environments
from keepq.services.lambda_.invocations import Invocations
from keepq.services.lambda_.mappings.admin import MappingAdmin
from keepq.services.lambda_.mappings.supervisor import Supervisor
from keepq.services.lambda_.output_rights import OutputRights
from keepq.services.lambda_.registry import Registry
from keepq.services.lambda_.runtime.runner import Runner
from keepq.services.lambda_.slots import LocalSlots, SharedSlots
from keepq.services.sqs.service import Sqs


class Functions:
    """With leases, limits on concurrency hold for all the nodes on the store together."""

    def __init__(self, core: Core, sqs: Sqs) -> None:
        store, clock, limits = core.store, core.clock, core.limits
        leases, sessions = core.leases, core.keys.sessions
        self._store = store
        self._limits = limits
        self._shared_slots = None if leases is None else SharedSlots(leases, clock)
        slots = self._shared_slots or LocalSlots(clock)
        self.registry = registry = Registry(sqs.catalog, sqs.authorizer)
        self.output_rights = OutputRights(sqs, registry)
        self._environments = environments = Environments(sqs.master_key)
        self.runner = runner = Runner(
            clock,
            limits,
            counters=registry.counters,
            output=core.output,
            read_zip=self._read_zip,
            read_program=self._read_program,
            read_variables=environments.variables,
            issue_credentials=sessions.issue,
        )
        self.admin = FunctionAdmin(store, sqs.catalog, registry, environments, sqs.drops, clock)
        self.mappings = MappingAdmin(sqs, registry, clock, limits)
        self.invocations = Invocations(sqs, store, registry, runner, slots, clock, limits)
        self.supervisor = Supervisor(sqs, registry, runner, slots, clock, limits)
        sqs.repairs.destinations.function_storage = partial(storage_for_replay, registry)
        core.history.runs.follow(registry.functions, registry.counters)
        core.history.runs.follow(
            core.catalog.collection("mapping", EventSourceMapping), self.supervisor.counters
        )
        registry.watch(runner.retire)
        registry.functions.watch(slots.follow_function)
        registry.functions.watch(sessions.follow_function)

    async def prepare(self) -> None:
        """Call it once, before the server takes requests."""
        await self.admin.seal_stored()
        if self._shared_slots is not None:
            await self._shared_slots.join()

    def start(self, endpoint_url: str, *, write_bytecode: bool) -> None:
        """`endpoint_url` is where handlers reach this server."""
        if self._shared_slots is not None:
            self._shared_slots.start()
        self.runner.start(endpoint_url, write_bytecode=write_bytecode)
        self.invocations.start()
        self.supervisor.start()

    def reload_code(self) -> None:
        """Move declared functions to the code on disk. Mappings that wait for a fix try at once."""
        self.runner.reload_code()
        for poller in self.supervisor.pollers.values():
            if poller.blocked_reason is not None:
                poller.replan()

    def jobs(self) -> set[asyncio.Task[None]]:
        """Those that start invocations. Each waits for work only through the clock."""
        return self.supervisor.jobs() | self.invocations.events.jobs()

    def running(self) -> set[asyncio.Task[Any]]:
        """The invocations that are running or being settled."""
        return self.supervisor.running() | self.invocations.running()

    def awaits_lease(self) -> bool:
        return self._shared_slots is not None and self._shared_slots.awaits_lease()

    async def stop(self) -> None:
        grace_s = self._limits.shutdown_seconds
        await asyncio.gather(self.supervisor.stop(grace_s), self.invocations.stop(grace_s))
        await self.runner.stop()
        if self._shared_slots is not None:
            await self._shared_slots.stop()

    def _read_program(self, function: Runnable) -> Program | None:
        program = function.program
        if not isinstance(program.code, Upload):  # It is declared, and a reload may have come.
            entry = self.registry.functions.get(function.address)
            if entry is None or entry.id != function.function_id:
                return None
            latest = entry.value.versions[LATEST].program
            # Its messages were hidden for the timeout that it had then.
            program = structs.replace(latest, timeout_s=min(latest.timeout_s, program.timeout_s))
        return structs.replace(program, code=self._environments.code(function.address, program))

    async def _read_zip(self, sha256: str) -> bytes:
        data = await self._store.blob_read(sha256)
        if data is None:
            raise FileNotFoundError("the function's zip is no longer in the store")
        return data
