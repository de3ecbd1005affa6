"""`keepq access-key` and `keepq encryption-key`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from keepq.cli.client import Client, EndpointOption
from keepq.cli.output import JsonOption, fail, note, print_rows

_POLICY_FILE_BYTES_MAX = 256 * 1024
_ENCRYPTION_KEY_COLUMNS = {
    "KEY": "KeyId",
    "ACCOUNT": "Account",
    "ENABLED": "Enabled",
    "VERSIONS": "Versions",
    "CREATED": "CreatedAt",
    "ROTATED": "RotatedAt",
}
_ENCRYPTION_KEY_CHANGES = {
    "rotate": "Give a key a new version. Old messages stay readable.",
    "disable": "Refuse sends and receives that need a key. Its messages are kept.",
    "enable": "Let a disabled key be used again.",
}

access_key = typer.Typer(no_args_is_help=True, help="Create, list and revoke access keys.")

encryption_key = typer.Typer(
    no_args_is_help=True, help="Manage the keys that queues name in KmsMasterKeyId."
)


@access_key.command()
def create(
    account: Annotated[
        str | None, typer.Option(metavar="ID", help="Its account, 12 digits. [default: yours]")
    ] = None,
    admin: Annotated[bool, typer.Option("--admin", help="Let it administer the server.")] = False,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An identity policy that limits it.")
    ] = None,
    endpoint: EndpointOption = None,
    as_json: JsonOption = False,
) -> None:
    """Create a key, and show its secret once.

    The first key must be an admin's. From then on, the server checks every caller.
    """
    text = None if policy is None else _read_policy(policy)
    request = {"Account": account, "Admin": admin, "Policy": text}
    key = Client(endpoint).call("POST", "access-keys", body=request)
    columns = {
        "ACCESS KEY ID": "AccessKeyId",
        "SECRET ACCESS KEY": "SecretAccessKey",
        "ACCOUNT": "Account",
        "ADMIN": "Admin",
    }
    print_rows([key], columns, as_json=as_json)
    if not as_json:
        note("Keep the secret now. It is not shown again.")
    if admin and policy:
        note("The policy does not stop an admin from making a key that has none.")


@access_key.command("list")
def list_access_keys(endpoint: EndpointOption = None, as_json: JsonOption = False) -> None:
    """List the keys of all accounts."""
    keys = Client(endpoint).call("GET", "access-keys")["AccessKeys"]
    if not as_json:
        keys = [
            key | {"Policy": bool(key["Policy"]), "CreatedAt": key["CreatedAt"] or "(variables)"}
            for key in keys
        ]
    columns = {
        "ACCESS KEY ID": "AccessKeyId",
        "ACCOUNT": "Account",
        "ADMIN": "Admin",
        "POLICY": "Policy",
        "CREATED": "CreatedAt",
    }
    print_rows(keys, columns, as_json=as_json, empty="There are no access keys.")


@access_key.command()
def revoke(
    access_key_id: Annotated[str, typer.Argument(metavar="ID")],
    endpoint: EndpointOption = None,
    as_json: JsonOption = False,
) -> None:
    """End a key for good, within a second on every node."""
    revoked = Client(endpoint).call("DELETE", "access-keys", access_key_id)
    print_rows([revoked], {"REVOKED": "AccessKeyId"}, as_json=as_json)
    if not revoked["AdminKeysLeft"]:
        note(
            "That was the last admin key, and the server stays closed. To get back in, start it "
            "with KEEPQ_ADMIN_ACCESS_KEY_ID and KEEPQ_ADMIN_SECRET_ACCESS_KEY."
        )


def _read_policy(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_POLICY_FILE_BYTES_MAX + 1)
        if len(content) > _POLICY_FILE_BYTES_MAX:
            fail(f"{path} is over 256 KiB. Check that --policy names the right file.")
        return content.decode("utf-8-sig")
    except OSError as error:
        fail(f"cannot read {path}: {error.strerror}")
    except UnicodeDecodeError:
        fail(f"{path} is not UTF-8 text. Save it as UTF-8.")


@encryption_key.command("list")
def list_encryption_keys(endpoint: EndpointOption = None, as_json: JsonOption = False) -> None:
    """List the keys of all accounts."""
    keys = Client(endpoint).call("GET", "encryption-keys")["EncryptionKeys"]
    empty = "There are no encryption keys. One is made when a queue first uses its KmsMasterKeyId."
    print_rows(keys, _ENCRYPTION_KEY_COLUMNS, as_json=as_json, empty=empty)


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
        print_rows([changed], _ENCRYPTION_KEY_COLUMNS, as_json=as_json)

    return command


for _change, _help in _ENCRYPTION_KEY_CHANGES.items():
    encryption_key.command(_change, help=_help)(_command(_change))
