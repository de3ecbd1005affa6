"""Finds the queue, topic, bus or function whose discarded messages a person asks for."""

from keepq.admin_api.names import QUEUE_URL, queue_named
from keepq.base.address import Caller
from keepq.base.errors import AccessDenied, InvalidParameterValue, ResourceNotFoundException
from keepq.base.text import excerpt
from keepq.services.events.documents import DEFAULT_BUS, Bus
from keepq.services.lambda_.registry import Function
from keepq.services.sns.documents import Topic
from keepq.services.sqs.documents import Queue
from keepq.services.sqs.drops import parse_source_arn, source_arn
from keepq.services.sqs.repair.inspection import refusal
from keepq.services.sqs.service import Sqs
from keepq.store.records import DocumentKey

_DOCUMENTS: dict[str, type[Queue | Topic | Bus | Function]] = {
    "queue": Queue,
    "topic": Topic,
    "bus": Bus,
    "function": Function,
}


async def source_named(sqs: Sqs, caller: Caller, text: str) -> DocumentKey:
    """`text` is a name, an ARN or a queue's URL. What does not exist is known by its messages."""
    named = parse_source_arn(text)
    if named.kind == "queue" if named else QUEUE_URL.fullmatch(text):
        address = await queue_named(sqs, caller, text, "ReceiveMessage")
        return (await sqs.directory.find_unguarded(address)).key
    account, _, name = named.address if named else caller.address(text)
    sees_all = sqs.discards.is_admin(caller) or sqs.authorizer.is_at_home(caller, account)

    await sqs.janitor.sweep()  # It is what keeps the events of a function that has just gone.
    # Each with whether it is declared, and so found from every region.
    sources = {each.source: False for each in await sqs.discards.counts(caller)}
    for kind, document in _DOCUMENTS.items():
        for entry in sqs.catalog.collection(kind, document):
            if entry.address.name == name and (
                sqs.directory.permits(caller, entry.address, "ReceiveMessage")
                if kind == "queue"
                else sees_all or entry.key in sources
            ):
                sources[entry.key] = entry.value.declaration is not None
    found = [key for key in sources if (key.address.account, key.address.name) == (account, name)]
    if named in found and named is not None:
        return named
    if named is not None:
        found = [key for key in found if key.kind == named.kind and sources[key]]
    if len(found) > 1:
        arns = " or ".join(sorted(map(source_arn, found)))
        raise InvalidParameterValue(f"{name} is the name of several. Choose one by its ARN: {arns}")
    if found:
        return found[0]
    bus = named or DocumentKey("bus", caller.address(name))
    if (bus.kind, name) == ("bus", DEFAULT_BUS):
        return bus  # It exists without a document.
    if not sqs.discards.is_admin(caller):
        refused = refusal(text, ["ReceiveMessage"])
        raise AccessDenied(f"{refused.message} Or the name is wrong.")
    raise ResourceNotFoundException(
        f"There is no queue, topic, bus or function {excerpt(text)},"
        " and no discarded message is kept under that name."
    )
