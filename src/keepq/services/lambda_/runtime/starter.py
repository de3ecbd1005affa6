"""Gathers what a handler process needs, such as code, layers and variables, and starts it."""

import asyncio
import logging
import shutil
import time
import uuid
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from keepq.base.address import Address
from keepq.base.clock import Clock
from keepq.base.errors import ServiceUnavailable
from keepq.services.lambda_.documents import (
    Endpoint,
    Handler,
    Layer,
    Program,
    Runnable,
    Upload,
)
from keepq.services.lambda_.layers import missing_layers_advice
from keepq.services.lambda_.runtime.debugger import Developer
from keepq.services.lambda_.runtime.handler_process import HandlerProcess
from keepq.services.lambda_.runtime.interpreters import Interpreters
from keepq.services.lambda_.runtime.launch import Launch
from keepq.services.lambda_.runtime.layer_folders import merge_layers
from keepq.services.lambda_.runtime.process import Reaper
from keepq.services.lambda_.runtime.sandbox import Sandbox
from keepq.services.lambda_.runtime.sources import read_sources
from keepq.services.lambda_.runtime.zips import Uploads
from keepq.services.lambda_.variables import VariableError, read_variables

logger = logging.getLogger(__name__)


class Starter:
    def __init__(
        self,
        clock: Clock,
        read_zip: Callable[[str], Awaitable[bytes]],
        read_variables: Callable[[Address, Program], dict[str, str]],
    ) -> None:
        self.endpoint_url = ""
        self.service_urls: dict[str, str] = {}
        self.write_bytecode = True
        self.sandbox = Sandbox()
        self._read_variables = read_variables
        self._reaper = Reaper()
        self._interpreters = Interpreters()
        self._uploads = Uploads(clock, self._reaper, read_zip)
        self._logged_layers: set[tuple[int, str]] = set()
        self._removals: set[asyncio.Future[None]] = set()
        self._started_at_ns = time.time_ns()

    async def stop(self) -> None:
        """Once every process has ended."""
        await self._uploads.stop()
        await asyncio.gather(*self._removals)
        await self._reaper.stop()

    async def discard_if_damaged(self, code: Upload) -> Path | None:
        """A cleaner may have taken only the files that had not been used. Returns their folder."""
        return await self._uploads.discard_if_damaged(code.sha256)

    async def start(
        self, process: HandlerProcess, ready_by: float, developer: Developer | None
    ) -> None:
        function = process.function
        code = function.program.code
        assert not isinstance(code, Endpoint)
        if isinstance(code, Upload):
            directory = await self._unpacked(code, process, ready_by)
            process.needed_paths.append(str(directory))
        else:
            directory = Path(code.directory)
            process.sources = await asyncio.to_thread(read_sources, function.program)
        await process.start(
            directory,
            self.service_urls | await self._variables(function),
            self._reaper,
            self.endpoint_url,
            python=await self._interpreters.python_for(function),
            write_bytecode=self.write_bytecode,
            server_started_at_ns=self._started_at_ns,
            confine=partial(self._confine, process),
            developer=developer,
            layers=await self._merged_layers(process, ready_by),
        )

    async def _merged_layers(self, process: HandlerProcess, ready_by: float) -> Path | None:
        function, folders = process.function, []
        advice = missing_layers_advice(function.program.layers)
        if advice and (function.function_id, advice) not in self._logged_layers:
            self._logged_layers.add((function.function_id, advice))
            logger.warning("The function %s lacks a layer. %s", function.address.name, advice)
        for layer in function.program.layers:
            if layer.sha256:
                await self._uploads.discard_if_damaged(layer.sha256)
                folders.append((layer, await self._unpacked(layer, process, ready_by)))
            elif layer.directory:
                folders.append((layer, Path(layer.directory)))
        if not folders:
            return None
        merged = self._reaper.scratch_folder() / f"opt-{uuid.uuid4().hex[:8]}"
        process.needed_paths.append(str(merged))
        try:
            await asyncio.to_thread(merge_layers, folders, merged)
        finally:
            process.gone.add_done_callback(lambda _: self._remove(merged))
        return merged

    async def _variables(self, function: Runnable) -> dict[str, str]:
        program = function.program
        given = self._read_variables(function.address, program)
        if not program.variable_files and not program.variable_sources:
            return given
        for file in program.variable_files:
            if self.sandbox.holds_secret(Path(file)):
                raise VariableError(f"{file} is a secret of the server, and not for handlers.")
        return await asyncio.to_thread(read_variables, program, given)

    async def _confine(self, process: HandlerProcess, launch: Launch) -> Launch:
        program = process.function.program
        own_tmp = self._reaper.scratch_folder() / f"tmp-{uuid.uuid4().hex[:8]}"
        own_tmp.mkdir(mode=0o700)
        process.needed_paths.append(str(own_tmp))
        process.gone.add_done_callback(lambda _: self._remove(own_tmp))
        project = program.code.project_directory if isinstance(program.code, Handler) else ""
        return await asyncio.to_thread(
            self.sandbox.confined, launch, own_tmp, project=project, shared_tmp=program.shared_tmp
        )

    def _remove(self, folder: Path) -> None:
        remove = partial(shutil.rmtree, folder, ignore_errors=True)
        removal = asyncio.get_running_loop().run_in_executor(None, remove)
        self._removals.add(removal)
        removal.add_done_callback(self._removals.discard)

    async def _unpacked(
        self, code: Layer | Upload, process: HandlerProcess, ready_by: float
    ) -> Path:
        try:
            async with asyncio.timeout_at(ready_by):
                return await self._uploads.folder(code.sha256, until=process.gone)
        except TimeoutError:
            if self._uploads.awaits_store(code.sha256):
                raise ServiceUnavailable("The store has not given the function's zip.") from None
            raise
