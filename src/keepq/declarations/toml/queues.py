"""The `[queues.NAME]` tables."""

import json
from collections.abc import Mapping

from keepq.base.address import Address, parse_arn
from keepq.base.errors import AwsError
from keepq.base.limits import Limits
from keepq.config.errors import ConfigError, check_table, dotted, nearest, shown, wrong_value
from keepq.config.settings import ServerSettings
from keepq.config.tables import Table, named_table
from keepq.resources.tags import check_tags
from keepq.services.sqs.documents import QueueDeclaration, QueueSettings
from keepq.services.sqs.queue_attributes import MAX_RECEIVES_MAX, new_settings

# Each key is an AWS attribute in snake case. AWS's errors seldom say what would be right.
_EXPECTED = {
    "delay_seconds": "a whole number of seconds from 0 to 900",
    "maximum_message_size": "a whole number of bytes from 1024 to limits.max_message_bytes",
    "message_retention_period": "a whole number of seconds from 60 to 1209600",
    "receive_message_wait_time_seconds": "a whole number of seconds from 0 to 20",
    "visibility_timeout": "a whole number of seconds from 0 to 43200",
    "policy": "a policy document, as a table or as JSON text",
    "redrive_policy": 'dead_letter = { queue = "NAME", max_receives = 3 }',
    "redrive_allow_policy": 'a table such as { redrivePermission = "denyAll" }',
    "sqs_managed_sse_enabled": "true or false, and not true beside kms_master_key_id",
    "kms_master_key_id": "the id, alias or ARN of a key",
    "kms_data_key_reuse_period_seconds": "a whole number of seconds from 60 to 86400",
    "fifo_queue": "a name that ends in .fifo for a FIFO queue, and leave this key out",
    "content_based_deduplication": "true or false, on a queue whose name ends in .fifo",
    "deduplication_scope": '"queue" or "messageGroup", on a queue whose name ends in .fifo',
    "fifo_throughput_limit": (
        '"perQueue", or "perMessageGroupId" with deduplication_scope = "messageGroup", '
        "on a queue whose name ends in .fifo"
    ),
}
_KEYS = (*_EXPECTED, "dead_letter", "tags")
_DOCUMENTS = ("policy", "redrive_policy", "redrive_allow_policy")


def declare_queues(
    tables: object, server: ServerSettings, limits: Limits
) -> tuple[QueueDeclaration, ...]:
    queues = {
        name: _QueueTable(Address(server.account_id, server.region, name), table, limits)
        for name, table in check_table("queues", tables).items()
    }
    for queue in queues.values():
        queue.check_dead_letter_target(queues)
    return tuple(queue.declaration for queue in queues.values())


def attribute_name(key: str) -> str:
    return key.title().replace("_", "")


def declared_tags(table: Table) -> dict[str, str]:
    tags = table.texts("tags")
    try:
        check_tags(tags)
    except AwsError as error:
        raise table.mistake("tags", error.message) from None
    return tags


class _QueueTable:
    """One checked table."""

    def __init__(self, address: Address, table: object, limits: Limits) -> None:
        self._address = address
        self._limits = limits
        checked = named_table("queues", address.name, table, _KEYS)
        self._where, self._table = checked.where, checked.values
        texts = {key: self._text(key) for key in self._table if key in _EXPECTED}
        if "dead_letter" in self._table:
            texts["redrive_policy"] = self._dead_letter_policy()
        self._settings = self._checked_settings(texts)
        self.declaration = QueueDeclaration(
            name=address.name, attributes=self._attributes(texts), tags=declared_tags(checked)
        )

    def check_dead_letter_target(self, queues: Mapping[str, "_QueueTable"]) -> None:
        if self._settings.redrive is None:
            return
        key = "dead_letter" if "dead_letter" in self._table else "redrive_policy"
        where = f"{self._where}.{key}"
        address = parse_arn(self._settings.redrive.target_arn, "sqs")
        if address is None or address._replace(name=self._address.name) != self._address:
            raise ConfigError(
                where,
                f"the target is in another account or region. Use {_EXPECTED['redrive_policy']}.",
            )
        target = queues.get(address.name)
        if target is None:
            others = queues.keys() - {self._address.name}
            guess = f", or did you mean {nearest(address.name, others)}?" if others else "."
            raise ConfigError(
                where,
                f"no queue {shown(address.name)} is in this file. "
                f"Add [{dotted('queues', address.name)}]{guess}",
            )
        if target is self:
            raise ConfigError(
                where, "a queue cannot take its own dead letters. Name another queue."
            )
        if target._settings.fifo != self._settings.fifo:
            raise ConfigError(
                where, "only one of the two queues is FIFO. Name one of the same kind."
            )
        allowed = target._settings.redrive_allow
        if allowed is not None and not allowed.admits(self._address.arn("sqs")):
            raise ConfigError(
                where, f"the target refuses it. Change {target._where}.redrive_allow_policy."
            )

    def _text(self, key: str) -> str:
        """The value as CreateQueue would be given it."""
        value = self._table[key]
        if isinstance(value, str):
            return value
        if isinstance(value, dict if key in _DOCUMENTS else int):
            return json.dumps(value, default=lambda moment: moment.isoformat())
        raise wrong_value(f"{self._where}.{key}", value, _EXPECTED[key])

    def _dead_letter_policy(self) -> str:
        where = f"{self._where}.dead_letter"
        if "redrive_policy" in self._table:
            raise ConfigError(where, "redrive_policy sets the same thing. Keep only one.")
        dead_letter = self._table["dead_letter"]
        if isinstance(dead_letter, dict):
            check_table(where, dead_letter, ("queue", "max_receives"))
        match dead_letter:
            case {"queue": str(name), "max_receives": count} if name:
                if type(count) is not int or not 1 <= count <= MAX_RECEIVES_MAX:
                    expected = f"a whole number from 1 to {MAX_RECEIVES_MAX}"
                    raise wrong_value(f"{where}.max_receives", count, expected)
                target_arn = self._address._replace(name=name).arn("sqs")
                return json.dumps({"deadLetterTargetArn": target_arn, "maxReceiveCount": count})
            case _:
                raise wrong_value(where, dead_letter, '{ queue = "NAME", max_receives = 3 }')

    def _attributes(self, texts: Mapping[str, str]) -> dict[str, str]:
        implied = {"FifoQueue": "true"} if self._address.name.endswith(".fifo") else {}
        return implied | {attribute_name(key): text for key, text in texts.items()}

    def _parse(self, texts: Mapping[str, str]) -> QueueSettings | str:
        """The settings, or AWS's reason for refusing them."""
        try:
            return new_settings(self._address.name, self._attributes(texts), self._limits)
        except AwsError as error:
            return error.message

    def _checked_settings(self, texts: Mapping[str, str]) -> QueueSettings:
        if isinstance(self._parse({}), str):
            expected = "up to 80 letters, digits, hyphens and underscores, with .fifo for FIFO"
            raise wrong_value(self._where, self._address.name, f"a name of {expected}")
        outcome = self._parse(texts)
        if isinstance(outcome, QueueSettings):
            return outcome
        # Attributes are only valid together, so blame the key without which this refusal goes.
        for key in reversed(list(texts)):
            rest = {other: text for other, text in texts.items() if other != key}
            if key in self._table and self._parse(rest) != outcome:
                reason = outcome.rstrip(".")
                raise ConfigError(f"{self._where}.{key}", f"{reason}. Use {_EXPECTED[key]}.")
        raise ConfigError(self._where, outcome)
