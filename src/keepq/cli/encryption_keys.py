"""`keepq encryption-key`."""

from collections.abc import Callable
from typing import Annotated

import typer

from keepq.cli.client import Client, EndpointOption
from keepq.cli.output import JsonOption, print_rows

_COLUMNS = {
    "KEY": "KeyId",
    "ACCOUNT": "Account",
    "ENABLED": "Enabled",
    "VERSIONS": "Versions",
    "CREATED": "CreatedAt",
    "ROTATED": "RotatedAt",
}
_CHANGES = {
    "rotate": "Give a key a new version. Old messages stay readable.",
    "disable": "Refuse sends and receives that need a key. Its messages are kept.",
    "enable": "Let a disabled key be used again.",
}

app = typer.Typer(no_args_is_help=True, help="Manage the keys that queues name in KmsMasterKeyId.")


@app.command("list")
def list_keys(endpoint: EndpointOption = None, as_json: JsonOption = False) -> None:
    """List the keys of all accounts."""
    keys = Client(endpoint).call("GET", "encryption-keys")["EncryptionKeys"]
    empty = "There are no encryption keys. One is made when a queue first uses its KmsMasterKeyId."
    print_rows(keys, _COLUMNS, as_json=as_json, empty=empty)


def _command(change: str) -> Callable[..., None]:
    def command(
        key: Annotated[str, typer.Argument(metavar="KEY", help="As in KmsMasterKeyId.")],
        account: Annotated[
            str | None, typer.Option(metavar="ID", help="The key's account. [default: yours]")
        ] = None,
        endpoint: EndpointOption = None,
        as_json: JsonOption = False,
    ) -> None:
        request = {"KeyId": key, "Account": account}
        changed = Client(endpoint).call("POST", "encryption-keys", change, body=request)
        print_rows([changed], _COLUMNS, as_json=as_json)

    return command


for _change, _help in _CHANGES.items():
    app.command(_change, help=_help)(_command(_change))
