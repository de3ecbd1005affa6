"""`keepq serve` as Typer sees it, for its help and for mistakes in its flags."""

from inspect import Parameter, Signature
from typing import Annotated, Any

import typer

from keepq.cli.serve import serve
from keepq.config.settings import SETTINGS, Setting


def command(**flags: object) -> None:
    """Run the server.

    Each flag is also a variable (--like-aws is KEEPQ_LIKE_AWS) and a key under [server] in
    keepq.toml (like_aws). A flag beats a variable, which beats the file.
    """
    serve(flags)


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
command.__signature__ = Signature([*map(_parameter, SETTINGS.values())])  # type: ignore[attr-defined]
