"""`keepq dev`: the server, for whoever is writing its handlers."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from keepq.base.errors import StartupError
from keepq.cli.serve import run_server, serve
from keepq.config import TEMPLATE_NAMES, Config


@click.command(params=list(serve.params))
def dev(**options: object) -> None:
    """Run the server, reload on every save, and show each invocation.

    It takes the flags of `keepq serve`, and runs ./template.yaml unless keepq.toml has functions.
    A handler may stop at breakpoint(), or in debugpy or Node's inspector, without timing out.
    """
    run_server(options, _run, _find_template)


def _find_template() -> Path | None:
    for path in map(Path, TEMPLATE_NAMES):
        with suppress(OSError):
            # Other tools use these names too.
            if b"AWS::" in path.read_bytes().replace(b"\0", b""):
                return path
    return None


def _run(config: Config, read_settings: Callable[[], Config]) -> None:
    from keepq.cli.process import run_until_signalled
    from keepq.dev.session import developing
    from keepq.dev.terminal import LogHandler, Terminal

    if config.server.workers > 1:
        raise StartupError("keepq dev is one process with one terminal. Add --workers 1.")
    terminal = Terminal()
    if config.server.log_format == "text":
        logging.basicConfig(level=logging.WARNING, handlers=[LogHandler(terminal)])
    run_until_signalled(config, read_settings, alongside=partial(developing, terminal))
