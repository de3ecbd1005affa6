"""`keepq serve`: its flags, and how it reports a failed start."""

import os
import signal
import sys
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

import typer

from keepq.base.errors import StartupError
from keepq.config.settings import SETTINGS, Setting
from keepq.declarations.toml import load_config
from keepq.telemetry.logs import printable

_DEFAULT_FILE = Path("keepq.toml")


def serve(**flags: object) -> None:
    """Run the server.

    Each flag is also a variable (--like-aws is KEEPQ_LIKE_AWS) and a key under [server] in
    keepq.toml (like_aws). A flag beats a variable, which beats the file.
    """
    # Until the server takes these over, nothing is open that needs closing.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    try:
        # A broken link counts as present: starting without the file would hide the mistake.
        default_file = _DEFAULT_FILE if os.path.lexists(_DEFAULT_FILE) else None
        config = load_config(flags, os.environ, default_file)

        if config.server.workers > 1:
            from keepq.cli.workers import run_workers

            run_workers(config)
        else:
            from keepq.cli.process import run_until_signalled

            run_until_signalled(config)
    except StartupError as error:
        sys.exit(f"keepq: {printable(str(error))}")


def _parameter(setting: Setting) -> Parameter:
    """A flag that gives its text as it is: the config checks it, like that of a variable."""
    kind: Any = bool if setting.help.metavar is None else list[str] if setting.repeats else str
    default = f" [default: {setting.default}]" if setting.default else ""
    option = typer.Option(
        setting.flag, help=setting.help.text + default, metavar=setting.help.metavar
    )
    return Parameter(
        setting.key, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


# Typer reads a command's flags from its signature.
serve.__signature__ = Signature([*map(_parameter, SETTINGS.values())])  # type: ignore[attr-defined]
