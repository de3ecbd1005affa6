"""`keepq serve`: its flags, and how it reports a failed start."""

import os
import signal
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import click

from keepq.base.errors import StartupError
from keepq.cli.output import fail
from keepq.config import Config, load_settings
from keepq.config.settings import SETTINGS, Setting
from keepq.declarations.toml import with_specs

_DEFAULT_FILE = Path("keepq.toml")


def _option(setting: Setting) -> click.Option:
    """A flag that gives its text as it is: the config checks it, like that of a variable."""
    default = f" [default: {setting.default}]" if setting.default else ""
    return click.Option(
        [setting.flag],
        is_flag=setting.help.metavar is None,
        multiple=setting.repeats,
        metavar=setting.help.metavar,
        help=setting.help.text + default,
    )


@click.command(params=[*map(_option, SETTINGS.values())])
def serve(**options: object) -> None:
    """Run the server.

    Each flag is also a variable (--like-aws is KEEPQ_LIKE_AWS) and a key under [server] in
    keepq.toml (like_aws). A flag beats a variable, which beats the file.
    """
    run_server(options, _run)


def run_server(
    options: Mapping[str, object],
    run: Callable[[Config, Callable[[], Config]], None],
    find_template: Callable[[], Path | None] | None = None,
) -> None:
    # Until the server takes these over, nothing is open that needs closing.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])  # It waits for `reload_signal`.
    flags = {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in options.items()
        if value not in (False, ())
    }
    if isinstance(database := flags.get("database"), str):
        from keepq.cli.process_list import hide_argument

        hide_argument(database)
    try:
        read_settings = partial(_read_settings, flags, find_template)
        run(with_specs(read_settings()), read_settings)
    except StartupError as error:
        fail(str(error))


def _run(config: Config, read_settings: Callable[[], Config]) -> None:
    if config.server.workers > 1:
        from keepq.cli.workers import run_workers

        run_workers(config, read_settings)
    else:
        from keepq.cli.process import run_until_signalled

        run_until_signalled(config, read_settings)


def _read_settings(
    flags: Mapping[str, object], find_template: Callable[[], Path | None] | None
) -> Config:
    # A broken link counts as present: starting without the file would hide the mistake.
    default_file = _DEFAULT_FILE if os.path.lexists(_DEFAULT_FILE) else None
    return load_settings(flags, os.environ, default_file, find_template=find_template)
