"""Applies the server's files: at its start, and again on each reload.

In a cluster one node commits a reload. The others learn of it from the catalog, move to the code
on their own disks and read their own certificates, but apply no declarations.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from ssl import SSLContext
from typing import NamedTuple

from msgspec import Struct, structs

from keepq.base.errors import ServiceUnavailable, StartupError
from keepq.config import Config
from keepq.declarations.cluster import Cluster
from keepq.declarations.toml import with_specs
from keepq.http.listener import load_certificate
from keepq.resources.plans import Owner
from keepq.services.reconciler import Reconciler, Report
from keepq.services.registry import Services
from keepq.store.catalog import retried
from keepq.store.records import Put

_CHECK_S = 1
"""Between looks at the other nodes while a file waits for them. Like leases, in real time."""
_SERVERS_NAMED_MAX = 3
_DECLARING = ("template", "parameter")
"""Settings that a reload takes up."""

logger = logging.getLogger(__name__)


class Reloaded(NamedTuple):
    """Each change and note is one line, and holds no secret."""

    changes: list[str]
    notes: list[str]


class _Files(NamedTuple):
    config: Config
    """The settings that the server runs with, and the declarations that are on disk."""
    certificate: SSLContext | None
    need_restart: list[str]


class _Superseded(StartupError):
    pass


class _Overtaken(Exception):
    """Another node's reload came after the files were read, and may have read newer ones."""


class Reloader:
    """`read_settings` reads the files as the start did. `server` names this one to people.

    Templates' queue URLs start with `url`.
    """

    def __init__(
        self,
        config: Config,
        read_settings: Callable[[], Config],
        services: Services,
        server: str,
        url: str,
    ) -> None:
        core = services.core
        self.config = config
        self.catalog = core.catalog
        self._read_settings = read_settings
        self._services = services
        self._url = url
        self._functions = services.lambda_
        self._queues = services.sqs.directory
        self._owner = Owner(core.account, core.region)
        self._reconciler = Reconciler(core, services.sqs.drops)
        self._cluster = Cluster(core, core.leases, server) if core.leases else None
        self._use_certificate: Callable[[SSLContext], None] = lambda certificate: None
        self._lock = asyncio.Lock()
        self._is_waiting = False
        """It started with a superseded file. A node whose file was superseded later does not wait:
        a restart in the middle of a rolling upgrade would then roll the cluster back."""
        self._reloads_of_code = 0
        self._reloads_of_files = 0
        self._applied_changed = asyncio.Event()
        self._following: asyncio.Task[None] | None = None

    async def apply_at_start(self, *, replaces_worker: bool) -> None:
        """Raises `StartupError`. A worker's replacement applies nothing: its server runs on."""
        cluster = self._cluster
        if cluster is None:
            await self._apply(self.config)
            return
        self._reloads_of_code = self._reloads_of_files = cluster.applied.reloads
        try:
            if replaces_worker:
                await self._catch_up_with_files(cluster)
            await cluster.show(self._fingerprint(self.config), self._reloads_of_files)
            await cluster.join()
            if not replaces_worker:
                await self._apply(self.config)
        except _Superseded as error:
            self._is_waiting = True
            logger.warning(
                "%s The declarations are left as they are, until every running node has this file"
                " or you run `keepq reload --force` here",
                error,
            )
        except StartupError:
            await cluster.leave()
            raise

    def start(self, use_certificate: Callable[[SSLContext], None]) -> None:
        self._use_certificate = use_certificate
        if cluster := self._cluster:
            cluster.watch(lambda: self._notice_reload(cluster))
            self._following = asyncio.create_task(self._follow(cluster))

    async def stop(self) -> None:
        async with self._lock:
            if self._following is not None:
                self._following.cancel()
                await asyncio.wait([self._following])

    async def reload(self, *, dry_run: bool = False, force: bool = False) -> Reloaded:
        """Raises `StartupError` if a file is wrong, and has then changed nothing."""
        try:
            # A caller who leaves must not part the commit from the move to the new code.
            reloaded = await asyncio.shield(self._reload_here(dry_run=dry_run, force=force))
        except StartupError as error:
            if not dry_run:
                logger.error("The reload changed nothing: %s", error)
            raise
        if self._cluster and not dry_run:
            for note in await self._await_others(self._cluster):
                logger.warning("%s", note)
                reloaded.notes.append(note)
        return reloaded

    def files(self) -> list[Path]:
        """Those that declare something, or that a declaration reads. `keepq dev` watches them."""
        file = self.config.file
        of_stacks = [
            path for each in self.config.templates for path in (each.path, *each.other_files)
        ]
        if of_stacks:
            of_stacks += sorted(self._services.cloudformation.included_files)
        if file is None:
            return of_stacks
        names = []
        for function in self.config.tables.get("functions", {}).values():
            sources = function.get("environment", {}).values()
            names += [each.get("file") for each in sources if isinstance(each, dict)]
            names.append(function.get("env_file"))
        return [
            file,
            *of_stacks,
            *(file.parent / Path(name).expanduser() for name in names if name),
        ]

    async def servers_with_another_file(self) -> list[str]:
        if self._cluster is None:
            return []
        await self.catalog.refresh()
        return sorted(await self._cluster.servers_without(self._cluster.applied.fingerprint))

    async def _reload_here(self, *, dry_run: bool, force: bool) -> Reloaded:
        async with self._lock:
            while True:
                await self.catalog.refresh()
                reloads = self._cluster.applied.reloads if self._cluster else 0
                files = await asyncio.to_thread(self._read)
                try:
                    report = await self._apply(
                        files.config, dry_run=dry_run, force=force, after_reloads=reloads
                    )
                    break
                except _Overtaken:
                    continue
                except _Superseded as error:
                    advice = "To go back to it all the same, run `keepq reload --force`."
                    raise StartupError(f"{error} {advice}") from None
            notes = _notes(files, dry_run=dry_run)
            if not dry_run:
                self._use(files)
                self._reloads_of_files = reloads + 1
                if self._cluster is None:
                    self._functions.reload_code()
                logger.info("%s", " ".join(["Reloaded.", *notes]))
            return Reloaded([*map(str, report.changes)], report.notes + notes)

    def _read(self) -> _Files:
        running, on_disk = self.config, self._read_settings()
        if on_disk.file_is_empty and running.tables:
            raise StartupError(
                f"{on_disk.file} is empty, as it may be while an editor saves it."
                " To drop every declaration, leave a comment in it."
            )
        need_restart = _changed_settings(running, on_disk)
        config = structs.replace(running, file=on_disk.file, tables=on_disk.tables, templates=())
        declaring = {key: getattr(on_disk.server, key) for key in _DECLARING}
        config = structs.replace(config, server=structs.replace(config.server, **declaring))
        try:
            config = with_specs(config)
        except StartupError as error:
            if need_restart:  # The file may rest on a limit that it has only just raised.
                raise StartupError(f"{error} {_restart_note(need_restart)}") from None
            raise
        chain, key = running.server.tls_cert, running.server.tls_key
        return _Files(config, load_certificate(chain, key) if chain and key else None, need_restart)

    def _use(self, files: _Files) -> None:
        if files.config.specs is not None or files.config.templates:
            self.config, self._is_waiting = files.config, False
            self._functions.runner.use_endpoints(files.config.endpoint_variables)
        if files.certificate is not None:
            self._use_certificate(files.certificate)

    @retried
    async def _apply(
        self,
        config: Config,
        *,
        dry_run: bool = False,
        force: bool = False,
        after_reloads: int | None = None,
    ) -> Report:
        """With `after_reloads` it is a reload, and the cluster must have had just so many."""
        cluster, fingerprint = self._cluster, self._fingerprint(config)
        others = await cluster.servers_without(fingerprint) - {cluster.server} if cluster else set()

        def record() -> list[Put]:
            if cluster is None:
                return []
            if after_reloads not in (None, cluster.applied.reloads):
                raise _Overtaken
            if others and not force and fingerprint in cluster.applied.superseded:
                raise _Superseded(
                    f"{config.file or config.server.template} has been superseded by a newer file,"
                    f" and another node runs with a different one: {_listed(others)}."
                )
            return cluster.record(fingerprint, is_reload=after_reloads is not None)

        if config.templates:
            from keepq.declarations.templates.stacks import apply_with_templates

            stacks = self._services.cloudformation
            return await apply_with_templates(stacks, config, self._url, record, dry_run=dry_run)
        if config.specs is not None:
            return await self._reconciler.reconcile(
                self._owner, config.specs, dry_run=dry_run, extra=record
            )
        # Without a file no declaration changes: it may only be that the folder is another.
        if any(queue.value.declaration for queue in self._queues):
            logger.info("There is no config file, so what an earlier one declared stays as it is")
        if not dry_run and (writes := record()):
            await self.catalog.write(*writes)
        return Report([], [])

    def _fingerprint(self, config: Config) -> str | None:
        if self._cluster is None or not (config.file or config.templates):
            return None
        stacks = [[each.stack_name, each.text, each.parameters] for each in config.templates]
        return self._cluster.fingerprint(config.tables | {"stacks": stacks})

    async def _await_others(self, cluster: Cluster) -> list[str]:
        try:
            behind = await cluster.await_reload(self._reloads_of_files)
            differing = await cluster.servers_without(cluster.applied.fingerprint)
        except ServiceUnavailable:
            return ["The database went away before the other nodes had confirmed the reload."]
        notes = [f"{each} has not confirmed the reload, and may run old code." for each in behind]
        if differing:
            notes.append(f"Still running with another file: {_listed(differing)}.")
        return notes

    def _notice_reload(self, cluster: Cluster) -> None:
        if cluster.applied.reloads != self._reloads_of_code:
            self._reloads_of_code = cluster.applied.reloads
            self._functions.reload_code()
        self._applied_changed.set()

    async def _follow(self, cluster: Cluster) -> None:
        while True:
            self._applied_changed.clear()
            is_settled = False
            try:
                async with self._lock:
                    if (reloads := cluster.applied.reloads) != self._reloads_of_files:
                        await self._catch_up_with_files(cluster)
                        self._reloads_of_files = reloads
                    await cluster.show(self._fingerprint(self.config), reloads)
                    await self._apply_if_all_agree(cluster)
                is_settled = not self._is_waiting
            except ServiceUnavailable:
                pass  # The store logs an outage itself.
            except Exception:
                logger.exception("Following the other nodes' reloads failed")
            with suppress(TimeoutError):
                async with asyncio.timeout(None if is_settled else _CHECK_S):
                    await self._applied_changed.wait()

    async def _catch_up_with_files(self, cluster: Cluster) -> None:
        """The file on disk becomes this node's only if it is the one that was applied."""
        try:
            files = await asyncio.to_thread(self._read)
        except StartupError as error:
            logger.warning("This node cannot read its own files again: %s", error)
            return
        if self._fingerprint(files.config) != cluster.applied.fingerprint:
            files = files._replace(config=structs.replace(files.config, specs=None, templates=()))
        self._use(files)

    async def _apply_if_all_agree(self, cluster: Cluster) -> None:
        fingerprint = self._fingerprint(self.config)
        self._is_waiting &= fingerprint != cluster.applied.fingerprint
        if not self._is_waiting or await cluster.servers_without(fingerprint):
            return
        try:
            await self._apply(self.config)
            logger.warning("Every running node now has %s, so it was applied", self.config.file)
        except _Superseded:
            return  # A node has just started with another.
        except StartupError as error:
            logger.error("Every running node now has this file, but it is wrong: %s", error)
        self._is_waiting = False


def _changed_settings(running: Config, on_disk: Config) -> list[str]:
    names = _changed_fields("server", running.server, on_disk.server)
    if running.server.like_aws == on_disk.server.like_aws:  # It changes many limits by itself.
        names += _changed_fields("limits", running.limits, on_disk.limits)
    if running.misbehaviour_keys != on_disk.misbehaviour_keys:
        names.append("misbehaviour")
    return [name for name in names if name.removeprefix("server.") not in ("config", *_DECLARING)]


def _changed_fields(table: str, before: Struct, after: Struct) -> list[str]:
    fields = before.__struct_fields__
    return [f"{table}.{each}" for each in fields if getattr(before, each) != getattr(after, each)]


def _notes(files: _Files, *, dry_run: bool) -> list[str]:
    specs, notes = files.config.specs, []
    if specs is None and not files.config.templates:
        notes.append("There is no keepq.toml, so the declarations are left as they are.")
    elif (files.config.templates or (specs and specs.of("function"))) and not dry_run:
        notes.append("Declared functions now run the code that is on disk.")
    if files.certificate is not None and not dry_run:
        notes.append("The TLS certificate was read again.")
    if files.need_restart:
        notes.append(_restart_note(files.need_restart))
    return notes


def _restart_note(settings: list[str]) -> str:
    return f"These settings need a restart: {', '.join(settings)}."


def _listed(servers: set[str]) -> str:
    more = len(servers) - _SERVERS_NAMED_MAX
    named = ", ".join(sorted(servers)[:_SERVERS_NAMED_MAX])
    return f"{named} and {more} more" if more > 0 else named
