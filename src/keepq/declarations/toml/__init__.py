"""Turns the tables of keepq.toml into specs.

This knows the file's keys and types, and that a name must be one of the file's own. Whether a
spec is valid is for its service's plan to say.
"""

import json
from collections.abc import Collection
from typing import Any

from msgspec import structs

from keepq.base.address import Address
from keepq.config import Config, load_settings
from keepq.config.errors import check_table, wrong_value
from keepq.config.file import errors_in
from keepq.config.tables import Table, attribute_name, named_table
from keepq.resources.plans import Owner, Specs
from keepq.services.reconciler import check_specs
from keepq.services.sqs.declarations import ATTRIBUTES
from keepq.services.sqs.documents import QueueDeclaration
from keepq.services.sqs.queue_attributes import MAX_RECEIVES_MAX

_QUEUE_KEYS = (*ATTRIBUTES, "dead_letter", "tags")
_DOCUMENTS = ("policy", "redrive_policy", "redrive_allow_policy")


def load_config(*arguments: Any, **options: Any) -> Config:
    """`load_settings`, with the file's specs. Raises StartupError for the first mistake."""
    return with_specs(load_settings(*arguments, **options))


def with_specs(config: Config) -> Config:
    if config.server.template is not None:
        from keepq.declarations.templates.files import read_templates

        templates = read_templates(config.server.template, config.server.parameter)
        config = structs.replace(config, templates=templates)
    variables = {}
    if "endpoints" in config.tables:
        from keepq.declarations.toml.endpoints import read_endpoints

        with errors_in(config.file):
            variables = read_endpoints(config.tables["endpoints"])
    return structs.replace(config, specs=read_specs(config), endpoint_variables=variables)


def read_specs(config: Config) -> Specs | None:
    """Checked as far as they can be without a store. Raises StartupError."""
    if config.file is None:
        return None
    owner = Owner(config.server.account_id, config.server.region)
    specs, tables = Specs(str(config.file)), config.tables
    with errors_in(config.file):
        queues = check_table("queues", tables.get("queues", {}))
        _read_queues(specs, queues, owner)
        if tables.keys() & {"functions", "mappings"}:
            from keepq.declarations.toml.functions import read_functions, read_mappings

            functions = tables.get("functions", {})
            specs.by_kind["function"] = read_functions(functions, config.file.parent)
            mappings = tables.get("mappings", [])
            specs.by_kind["mapping"] = read_mappings(mappings, owner, queues, functions)
            if any("policy" in table for table in functions.values()):
                from keepq.declarations.toml.roles import read_function_policies

                read_function_policies(specs, functions, owner)
        plurals = {"queue": "queues", "function": "functions", "topic": "topics", "bus": "buses"}
        names = {kind: check_table(key, tables.get(key, {})) for kind, key in plurals.items()}
        if tables.keys() & {"topics", "buses"}:
            from keepq.declarations.toml.routes import read_buses, read_topics

            specs.by_kind.update(read_topics(tables.get("topics", {}), owner, names))
            specs.by_kind.update(read_buses(tables.get("buses", {}), owner, names))
        if "buckets" in tables:
            from keepq.declarations.toml.buckets import read_buckets

            specs.by_kind["bucket"] = read_buckets(tables["buckets"], owner, names)
        if "schedules" in tables:
            from keepq.declarations.toml.schedules import read_schedules

            read_schedules(specs, tables["schedules"], owner, names)
    check_specs(owner, specs, config.limits)
    return specs


def _read_queues(specs: Specs, tables: Any, owner: Owner) -> None:
    queues = specs.by_kind["queue"] = {}
    for name, value in tables.items():
        table = named_table("queues", name, value, _QUEUE_KEYS)
        attributes = {"FifoQueue": "true"} if name.endswith(".fifo") else {}
        for key in table.values:
            if key in ATTRIBUTES:
                attributes[attribute_name(key)] = _attribute_text(table, key)
        if "dead_letter" in table.values:
            attributes["RedrivePolicy"] = _redrive_policy(table, owner, tables)
            specs.spellings[f"{table.where}.redrive_policy"] = f"{table.where}.dead_letter"
        queues[table.where] = QueueDeclaration(
            name=name, attributes=attributes, tags=table.texts("tags")
        )


def _attribute_text(table: Table, key: str) -> str:
    """The value as CreateQueue would be given it."""
    value = table.values[key]
    if isinstance(value, str):
        return value
    if isinstance(value, dict if key in _DOCUMENTS else int):
        return json.dumps(value, default=lambda moment: moment.isoformat())
    raise table.wrong(key, ATTRIBUTES[key])


def _redrive_policy(queue: Table, owner: Owner, names: Collection[str]) -> str:
    if "redrive_policy" in queue.values:
        raise queue.error("dead_letter", "redrive_policy sets the same thing. Keep only one.")
    where, value = f"{queue.where}.dead_letter", queue.values["dead_letter"]
    table = Table(where, value if isinstance(value, dict) else {}, ("queue", "max_receives"))
    count = table.whole_number("max_receives", range(1, MAX_RECEIVES_MAX + 1))
    if count is None or "queue" not in table.values:
        raise wrong_value(where, value, '{ queue = "NAME", max_receives = 3 }')
    target = Address(owner.account, owner.region, table.reference("queue", "queue", names))
    return json.dumps({"deadLetterTargetArn": target.arn("sqs"), "maxReceiveCount": count})
