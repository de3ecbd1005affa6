"""Declaring resources without a file, for tests that build a core and SQS themselves."""

from keepq.resources.plans import Owner, Specs
from keepq.services.reconciler import Reconciler


async def declare(site, queue):
    owner = Owner(site.core.account, site.core.region)
    specs = Specs("test", {"queue": {queue.name: queue}})
    await Reconciler(site.core, site.sqs.drops).reconcile(owner, specs)
