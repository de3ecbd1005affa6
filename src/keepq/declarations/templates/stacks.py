"""Applies the server's templates, in one transaction with its config file."""

import logging
from collections.abc import Callable, Iterable

from keepq.base.address import Address, Caller
from keepq.base.errors import StartupError
from keepq.config import Config, TemplateFile
from keepq.resources.plans import Owner
from keepq.services.cloudformation.deployment import StackRequest
from keepq.services.cloudformation.errors import ValidationError
from keepq.services.cloudformation.stacks import Stacks
from keepq.services.reconciler import Report
from keepq.store.items import Change

logger = logging.getLogger(__name__)


async def apply_with_templates(
    stacks: Stacks,
    config: Config,
    url: str,
    extra: Callable[[], Iterable[Change]],
    *,
    dry_run: bool,
) -> Report:
    """Raises `StartupError`, or `Conflict` to be called again."""
    owner = Owner(config.server.account_id, config.server.region)
    requests = [
        _request(stacks, each, owner, config.server.public_url or url) for each in config.templates
    ]
    addresses = {each.address for each in requests}
    transaction = await stacks.begin(is_preview=dry_run)
    extra_writes = list(extra())
    try:
        for entry in list(stacks):
            is_ours = entry.value.file and entry.address.account == owner.account
            if is_ours and entry.address not in addresses:
                stacks.remove(transaction, entry.address, erases_messages=False)
        for request in requests:
            await stacks.add(transaction, request)
        plan = await stacks.plan(transaction, *([(owner, config.specs)] if config.specs else []))
    except ValidationError as error:
        raise StartupError(error.message) from None
    if not dry_run:
        await stacks.commit(transaction, plan, extra_writes)
    changes = [change for report in plan.reports.values() for change in report.changes]
    notes = plan.reports[owner].notes if config.specs else []
    for each in transaction.deployments:
        notes += [f"stack {each.address.name}: {notice}" for notice in each.stack.notices]
        if each.address.region != owner.region:
            region = each.address.region
            notes.append(
                f"stack {each.address.name}: its app puts it in {region}. Use that region."
            )
            logger.warning("%s", notes[-1])
    return Report(changes, notes)


def _request(stacks: Stacks, file: TemplateFile, owner: Owner, url: str) -> StackRequest:
    account, region = owner.account, file.region or owner.region
    root = Address(account, "", "root").arn("iam")
    return StackRequest(
        address=Address(account, region, file.stack_name),
        template=file.text,
        parameters=file.parameters,
        tags=file.tags,
        base_url=url.replace("{region}", region).rstrip("/"),
        caller=Caller(account=account, region=region, principal_id=account, arn=root),
        file=file.path,
        project_folder=file.project_folder,
        included_files=stacks.included_files,
    )
