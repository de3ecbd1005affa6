"""`keepq exec`: runs a command whose AWS tools call this server, and never Amazon."""

import os
import re
import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import click

from keepq.cli.client import Client, Profile, Refused, endpoint_of, endpoint_option, load_profile
from keepq.cli.output import fail, note

_PRELOAD = Path(__file__).with_name("aws_sdk_v2.cjs")
_NOT_FOUND_STATUS = 127
_NOT_EXECUTABLE_STATUS = 126
# Serverless also reads credentials with a stage in their names, such as AWS_PROD_PROFILE.
_LEADS_ELSEWHERE = re.compile(
    r"(AWS|AMAZON)_(\w+_)?(PROFILE|ACCESS_KEY(_ID)?|SECRET_(ACCESS_)?KEY|(SESSION|SECURITY)_TOKEN)"
    r"|AWS_(ENDPOINT_URL\w*|\w+_ENDPOINT|IGNORE_CONFIGURED_ENDPOINT_URLS|ACCOUNT_ID|CONTAINER_\w+"
    r"|CREDENTIAL_\w+|ROLE_(ARN|SESSION_NAME)|WEB_IDENTITY_TOKEN(_FILE)?|BEARER_TOKEN_\w+)"
    r"|AMAZON_REGION"
)
_DEPLOY_TOOLS = {
    "CDK_S3_FORCE_PATH_STYLE": "1",
    # Otherwise each waits 5 s before it looks at a stack, which here is ready at once.
    "SAM_CLI_POLL_DELAY": "0.2",
    "SLS_AWS_MONITORING_FREQUENCY": "200",
}


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option("--region", metavar="REGION", help="[default: the server's]")
@endpoint_option
def exec_(command: tuple[str, ...], region: str | None, endpoint: str | None) -> None:
    """Run a command with the variables that point AWS tools at the server.

    For example: keepq exec -- aws sqs list-queues

    The command sees none of your AWS profiles or credentials, except a key that the server accepts.
    """
    # With a name, some tools would look for a bucket at BUCKET.localhost.
    url = re.sub(r"^http://localhost(?=[:/]|$)", "http://127.0.0.1", endpoint_of(endpoint))
    profile = _profile_for(url)
    environment = _environment(os.environ, url, replace(profile, region=region or profile.region))
    _become(_with_endpoint_flag(command, url), environment)


def _profile_for(url: str) -> Profile:
    """With the server's region, and a key that it accepts: a made-up one if it needs none."""
    ca_bundle = os.environ.get("AWS_CA_BUNDLE") or None
    nobody = Profile("", "", "", "us-east-1", ca_bundle)
    try:
        own, problem = load_profile(), None
    except SystemExit as failure:  # A profile for Amazon need not be one that keepq can read.
        own, problem = nobody, failure
    nobody = replace(nobody, ca_bundle=own.ca_bundle)
    admin = replace(
        nobody,
        access_key_id=os.environ.get("KEEPQ_ADMIN_ACCESS_KEY_ID", "").strip(),
        secret=os.environ.get("KEEPQ_ADMIN_SECRET_ACCESS_KEY", "").strip(),
    )
    for profile in [nobody, *(each for each in (own, admin) if each.access_key_id)]:
        try:
            server = Client(url, profile=profile).call("GET", "identity")
        except Refused as refusal:
            problem = problem if problem and profile is nobody else refusal
            continue
        if profile is nobody:
            # CDK remembers which account a key belongs to, so each account has its own.
            profile = replace(nobody, access_key_id=f"keepq{server['Account']}", secret="keepq")
        return replace(profile, region=server["Region"])
    assert problem is not None
    raise problem


def _environment(inherited: Mapping[str, str], url: str, profile: Profile) -> dict[str, str]:
    kept = {name: text for name, text in inherited.items() if not _LEADS_ELSEWHERE.fullmatch(name)}
    preload = str(_PRELOAD).replace("\\", "\\\\").replace('"', '\\"')
    variables = {
        "AWS_ENDPOINT_URL": url,
        "AWS_REGION": profile.region,
        "AWS_DEFAULT_REGION": profile.region,
        "AWS_ACCESS_KEY_ID": profile.access_key_id,
        "AWS_SECRET_ACCESS_KEY": profile.secret,
        "AWS_EC2_METADATA_DISABLED": "true",
        # A profile that the command names itself would otherwise beat these variables.
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NODE_OPTIONS": f'{kept.get("NODE_OPTIONS", "")} --require "{preload}"'.strip(),
    }
    if profile.session_token:
        variables["AWS_SESSION_TOKEN"] = profile.session_token
    if profile.ca_bundle and url.startswith("https:"):
        ca_bundle = str(Path(profile.ca_bundle).absolute())
        variables |= {"AWS_CA_BUNDLE": ca_bundle, "NODE_EXTRA_CA_CERTS": ca_bundle}
    # The call above went straight to the server, and a server without keys refuses proxies.
    direct = kept.get("no_proxy") or kept.get("NO_PROXY")
    if direct != "*":
        hosts = ",".join(filter(None, [direct, urlsplit(url).hostname]))
        variables |= {"no_proxy": hosts, "NO_PROXY": hosts}
    return _DEPLOY_TOOLS | kept | variables


def _with_endpoint_flag(command: Sequence[str], url: str) -> list[str]:
    """Version 1 of the AWS CLI ignores the variable for SQS. A later flag beats this one."""
    program, *arguments = command
    flag = ["--endpoint-url", url] if Path(program).stem == "aws" else []
    return [program, *flag, *arguments]


def _become(command: list[str], environment: Mapping[str, str]) -> None:
    """The command takes this process's place, and so gets its signals and gives its status."""
    if not command[0]:
        fail("the command is empty.")
    try:
        if sys.platform == "win32":
            import subprocess

            sys.exit(subprocess.call(command, env=environment))
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvpe(command[0], command, environment)
    except OSError as error:
        note(f"keepq: cannot run {command[0]}: {error.strerror}.")
        is_missing = isinstance(error, FileNotFoundError)
        sys.exit(_NOT_FOUND_STATUS if is_missing else _NOT_EXECUTABLE_STATUS)
