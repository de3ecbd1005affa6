"""Queue URLs, which are `<base>/<account>/<name>`, or ElasticMQ's `<base>/queue/<name>`."""

import re
from functools import lru_cache

from keepq.base.address import Address
from keepq.base.errors import MissingParameter
from keepq.http.service import Call
from keepq.services.sqs.errors import InvalidAddress
from keepq.services.sqs.shapes import OnQueue, SendMessage
from keepq.wire.errors import InvalidAction
from keepq.wire.query_protocol import Form

_ACCOUNT = re.compile(r"[0-9]{12}")
_REMEMBERED_LENGTH_MAX = 512


def url_of(call: Call, account: str, name: str) -> str:
    return f"{call.base_url}/{account}/{name}"


def address_of(call: Call, request: OnQueue | SendMessage) -> Address:
    """The host is ignored, because clients know one server by many names."""
    url = request.queue_url
    if not url:
        raise MissingParameter("QueueUrl")
    if "/" not in url:
        return call.caller.address(url)
    parse = _remembered_address if len(url) <= _REMEMBERED_LENGTH_MAX else _address
    return parse(url, call.caller.account, call.caller.region)


def _address(url: str, own_account: str, region: str) -> Address:
    if found := _account_and_name(url):
        return Address(found[0] or own_account, region, found[1])
    raise InvalidAddress(f"The address {url} is not valid for this endpoint.")


_remembered_address = lru_cache(maxsize=1024)(_address)


def parameters_in_path(action: str, path: str) -> Form:
    """A Query request may be sent to the URL of the queue that it is about."""
    if _account_and_name(path) is None:
        return {}
    if action in ("CreateQueue", "ListQueues"):
        raise InvalidAction(action)
    return {"QueueUrl": path}


def _account_and_name(url: str) -> tuple[str, str] | None:
    """The account is empty if it is the caller's."""
    rest, _, name = url.rstrip("/").rpartition("/")
    account = rest.rpartition("/")[2]
    if account == "queue":
        return "", name
    return (account, name) if _ACCOUNT.fullmatch(account) else None
