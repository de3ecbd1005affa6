"""Joins the terminal and the watcher to a running server."""

import ast
import asyncio
import logging
import os
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from keepq.base.errors import ServiceUnavailable, StartupError
from keepq.config import TEMPLATE_NAMES
from keepq.dev.feed import Feed
from keepq.dev.handler_writes import HandlerWrites
from keepq.dev.terminal import Terminal
from keepq.dev.watcher import Watched, Watcher
from keepq.server import Running
from keepq.services.lambda_.documents import Command, FunctionVersion, Handler, Runnable
from keepq.services.lambda_.names import function_arn
from keepq.services.lambda_.runtime.sources import is_source
from keepq.telemetry.invocation_records import InvocationRecord
from keepq.telemetry.logs import printable

_NAMED_FILES_MAX = 3
_STOP_GRACE_S = 2
"""Whoever presses Ctrl-C does not want to wait, and messages that are cut short come back."""

logger = logging.getLogger(__name__)


@asynccontextmanager
async def developing(terminal: Terminal, server: Running) -> AsyncIterator[None]:
    session = _Session(terminal, server)
    following = asyncio.create_task(session.follow_saves())
    try:
        yield
    finally:
        following.cancel()
        await asyncio.wait([following])
        session.feed.sum_up()


class _Session:
    def __init__(self, terminal: Terminal, server: Running) -> None:
        self.feed = Feed(terminal)
        self._terminal = terminal
        self._server = server
        self._handler_writes = HandlerWrites()
        self._is_broken = False
        """The last reload failed."""
        server.watch(self._attach)
        self._watcher = Watcher(self._watched)

    async def follow_saves(self) -> None:
        self._greet()
        try:
            async with asyncio.TaskGroup() as tasks:
                preloading = tasks.create_task(self._preload([]))
                async for changed in self._watcher.saves():
                    files = await self._without_handlers_writes(changed)
                    if files and await self._reload(files):
                        preloading.cancel()
                        preloading = tasks.create_task(self._preload(files))
        except Exception:
            logger.exception("Saves are no longer noticed. Use `keepq reload`, or start again")

    def _attach(self) -> None:
        functions = self._server.services.lambda_
        self._server.core.output.observers.extend([self.feed, self._handler_writes])
        functions.runner.developer = self._terminal
        functions.grace_s = min(functions.grace_s, _STOP_GRACE_S)

    def _greet(self) -> None:
        show, names = self._terminal.show, [each.address.name for each in self._local_functions()]
        show(f"The console is at {self._server.url}/_keepq/console/")
        if names:
            show(f"Watching the declarations, and the code of {', '.join(sorted(names))}.")
            show("Handlers get a private /tmp where the system allows, unless shared_tmp = true.")
        elif self._declaration_files():
            show("Watching the declarations. They have no function with code on this machine.")
        else:
            show("There is no keepq.toml or template.yaml here. Save one, and it is applied.")

    async def _without_handlers_writes(self, changed: list[Path]) -> list[Path]:
        writes, known = self._handler_writes, set(self._handler_writes.files)
        declared = [
            (
                code.directory,
                code.handler if isinstance(code, Handler) else " ".join(code.arguments),
            )
            for code in self._local_code()
        ]
        sources = [file for file in self._watcher.files() if is_source(file.name)]
        theirs = await asyncio.to_thread(
            writes.among, changed, writes.busy_periods_s(), sources, declared
        )
        if new := sorted(theirs - known):
            self._terminal.show(
                f"No reload for {_listed(new)}: written while a handler ran, and not imported."
            )
        return [file for file in changed if file not in theirs]

    async def _reload(self, files: list[Path]) -> bool:
        self._terminal.show(self._terminal.styled(f"{_listed(files)} changed", "cyan"))
        self.feed.forget_errors()
        try:
            await self._server.reloader.reload()
            self._is_broken = False
        except StartupError:
            self._is_broken = True  # The reloader has logged it.
        except ServiceUnavailable as error:
            logger.error("The reload failed, so save again: %s", error.message)
        return not self._is_broken

    async def _preload(self, saved: list[Path]) -> None:
        """Loading shows a mistake before any message meets it, and makes the next one quick."""
        all_loaded, never_run = True, set()
        if self._server.reloader.config.templates:
            never_run = self._server.services.cloudformation.custom_resource_handlers()
        for function in list(self._local_functions()):
            if function.reserved_concurrency == 0 or function_arn(function.address) in never_run:
                continue
            record = InvocationRecord(
                function=function.address,
                version=function.version,
                request_id="",
                source=None,
                event=b"",
                started_at_ms=self._server.core.clock.now_ms(),
            )
            self._handler_writes.began(record)
            try:
                await self._server.services.lambda_.runner.preload(function, record)
            finally:
                self._handler_writes.ended(record)
            if record.status != "running":
                self.feed.ended(record)
            all_loaded &= record.status != "failed"
        if all_loaded:  # A module that a handler imports only later has not been read yet.
            for file in saved:
                if error := await asyncio.to_thread(_python_syntax_error, file):
                    self._terminal.show(self._terminal.styled(error, "red"))

    def _local_functions(self) -> Iterator[Runnable]:
        for entry in self._server.services.lambda_.registry:
            function = FunctionVersion(entry).runnable()
            if isinstance(function.program.code, Handler | Command):
                yield function

    def _local_code(self) -> Iterator[Handler | Command]:
        for function in self._local_functions():
            code = self._server.services.lambda_.cipher.code(function.address, function.program)
            assert isinstance(code, Handler | Command)
            yield code

    def _declaration_files(self) -> list[Path]:
        return self._server.reloader.files()

    def _watched(self) -> Watched:
        config = self._server.reloader.config
        main_file = (config.file or Path("keepq.toml")).absolute()
        files = {main_file, *(file.absolute() for file in self._declaration_files())}
        files.update(main_file.with_name(name) for name in TEMPLATE_NAMES)
        folders = set()
        for code in self._local_code():
            folders.add(Path(code.directory))
            if isinstance(code, Command) and "/" in code.arguments[0]:
                files.add(Path(code.directory, code.arguments[0]))
        for function in self._local_functions():
            folders.update(
                Path(each.directory) for each in function.program.layers if each.directory
            )
        if self._is_broken:  # What the file lacks may be about to appear beside it.
            folders.add(
                config.templates[0].project_folder if config.templates else main_file.parent
            )
            files.add(main_file.with_name(".env"))
        has_data = not config.server.ephemeral and config.server.database is None
        skipped = [config.server.data] if has_data else []
        return Watched(frozenset(files), frozenset(folders), frozenset(skipped))


def _python_syntax_error(file: Path) -> str | None:
    if file.suffix == ".py":
        with suppress(OSError, ValueError, RecursionError, MemoryError):
            try:
                ast.parse(file.read_bytes())
            except SyntaxError as error:
                version = f"Python {sys.version_info.major}.{sys.version_info.minor}"
                place = f"{_listed([file])}, line {error.lineno}"
                return f"{place} is a syntax error in {version}: {printable(error.msg)}"
    return None


def _listed(files: list[Path]) -> str:
    names = [os.path.relpath(file) for file in files[:_NAMED_FILES_MAX]]
    more = f" and {len(files) - len(names)} more" if len(files) > len(names) else ""
    return printable(", ".join(names) + more)
