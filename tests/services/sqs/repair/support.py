import json
import uuid

from keepq.base.address import Caller
from keepq.base.limits import Limits
from keepq.base.messages import Failure, OutgoingMessage
from keepq.resources.core import Core
from keepq.services.sqs.consumers import Return
from keepq.services.sqs.directory import storage_of
from keepq.services.sqs.polls import Poll
from keepq.services.sqs.repair.criteria import Criteria
from keepq.services.sqs.service import Sqs
from keepq.store.records import NewMessage, Payload

ACCOUNT = "000000000000"
OWNER = Caller(account=ACCOUNT, region="us-east-1", principal_id=ACCOUNT, arn="")
at = OWNER.address


def key_allowing(*actions, queue="*", account=ACCOUNT, admin=False):
    """Without actions, a key that has no policy."""
    statement = {
        "Effect": "Allow",
        "Action": [f"sqs:{action}" for action in actions],
        "Resource": f"arn:aws:sqs:*:{account}:{queue}",
    }
    return Caller(
        account=account,
        region="us-east-1",
        principal_id="AKID",
        arn=f"arn:aws:iam::{account}:user/AKID",
        kind="key",
        admin=admin,
        policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]}) if actions else None,
    )


def raised(error_type, message, line=7):
    frame = f'  File "/srv/app.py", line {line}, in handler\n    charge(order)\n'
    return Failure(error_type=error_type, message=message, stack_trace=(frame,))


async def last(steps):
    return [step async for step in steps][-1]


class Site:
    @classmethod
    async def open(cls, store, clock, data):
        site = cls()
        site.store, site.clock, site.data = store, clock, data
        key = ("AKID", "secret")  # Or the callers of `key_allowing` would count as revoked.
        site.core = Core(
            store, clock, Limits(), account=ACCOUNT, region=OWNER.region, admin_key=key
        )
        site.sqs = Sqs(site.core)
        await site.core.master_key.unlock(data=data)
        return site

    async def create(self, name, *, dead=None, caller=OWNER, **attributes):
        if name.endswith(".fifo"):
            attributes["FifoQueue"] = "true"
        if dead:
            policy = {"deadLetterTargetArn": at(dead).arn("sqs"), "maxReceiveCount": 1}
            attributes["RedrivePolicy"] = json.dumps(policy)
        await self.sqs.queues.create(caller, name, attributes, {})

    async def send(self, name, *bodies, **fields):
        """Returns their ids."""
        fifo = name.endswith(".fifo")
        messages = [
            OutgoingMessage(
                body=body, deduplication_id=uuid.uuid4().hex if fifo else None, **fields
            )
            for body in bodies
        ]
        sent = await self.sqs.messages.send_batch(OWNER, at(name), messages)
        return [each.message_id for each in sent]

    async def send_damaged(self, name):
        message = NewMessage(message_id=str(uuid.uuid4()), payload=Payload(0, b"rotten"))
        await self.store.send([(storage_of(self.sqs.directory.get(at(name))), message)])
        return message.message_id

    async def lock(self, kms_key_id):
        await self.core.keyring.set_enabled(ACCOUNT, kms_key_id, enabled=False)

    async def take(self, name, limit=1):
        poll = Poll(limit=limit, wait_ms=0, abandoned=None)
        return (await self.sqs.consumers.take(OWNER, at(name), poll)).messages

    async def kill(self, name, failures):
        """Send the bodies, and have each fail its way to the dead-letter queue."""
        await self.send(name, *failures)
        returns = [
            Return(message, wait_ms=0, failure=failures[message.content.body])
            for message in await self.take(name, len(failures))
        ]
        await self.sqs.consumers.release(at(name), returns)
        assert await self.take(name) == []

    async def messages(self, name, caller=OWNER, **criteria):
        steps = self.sqs.inspection.search(caller, at(name), Criteria(**criteria))
        return [match async for step in steps for match in step.matches]

    async def bodies(self, name, **criteria):
        return [
            each.content and each.content.body for each in await self.messages(name, **criteria)
        ]

    async def redrive(self, name, to=None, caller=OWNER, **criteria):
        repairs = self.sqs.repairs
        return await last(repairs.redrive(caller, at(name), Criteria(**criteria), to=to and at(to)))

    async def delete(self, name, caller=OWNER, **criteria):
        return await last(self.sqs.repairs.delete(caller, at(name), Criteria(**criteria)))
