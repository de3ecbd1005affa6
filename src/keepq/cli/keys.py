"""`keepq access-key` and `keepq encryption-key`."""

from pathlib import Path

import click

from keepq.cli.client import Client, endpoint_option
from keepq.cli.output import fail, json_option, note, print_rows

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

access_key = click.Group(help="Create, list and revoke access keys.")
encryption_key = click.Group(help="Manage the keys that queues name in KmsMasterKeyId.")


@access_key.command
@click.option("--account", metavar="ID", help="Its account, 12 digits. [default: yours]")
@click.option("--admin", is_flag=True, help="Let it administer the server.")
@click.option("--policy", type=Path, metavar="FILE", help="An identity policy that limits it.")
@endpoint_option
@json_option
def create(
    account: str | None, admin: bool, policy: Path | None, endpoint: str | None, as_json: bool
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
@endpoint_option
@json_option
def list_access_keys(endpoint: str | None, as_json: bool) -> None:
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


@access_key.command
@click.argument("access_key_id", metavar="ID")
@endpoint_option
@json_option
def revoke(access_key_id: str, endpoint: str | None, as_json: bool) -> None:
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
@endpoint_option
@json_option
def list_encryption_keys(endpoint: str | None, as_json: bool) -> None:
    """List the keys of all accounts."""
    keys = Client(endpoint).call("GET", "encryption-keys")["EncryptionKeys"]
    empty = "There are no encryption keys. One is made when a queue first uses its KmsMasterKeyId."
    print_rows(keys, _ENCRYPTION_KEY_COLUMNS, as_json=as_json, empty=empty)


def _add_change_of_encryption_key(change: str, summary: str) -> None:
    @encryption_key.command(change, help=f"{summary}\n\nKEY is as in KmsMasterKeyId.")
    @click.argument("key")
    @click.option("--account", metavar="ID", help="The key's account. [default: yours]")
    @endpoint_option
    @json_option
    def command(key: str, account: str | None, endpoint: str | None, as_json: bool) -> None:
        request = {"KeyId": key, "Account": account}
        changed = Client(endpoint).call("POST", "encryption-keys", change, body=request)
        print_rows([changed], _ENCRYPTION_KEY_COLUMNS, as_json=as_json)


for _change, _summary in _ENCRYPTION_KEY_CHANGES.items():
    _add_change_of_encryption_key(_change, _summary)
