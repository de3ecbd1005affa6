"""Reads what was typed into forms."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from keepq.base.errors import InvalidParameterValue
from keepq.services.sqs.repair.criteria import Criteria, Sequences
from keepq.store.records import Discard

_ID_LENGTH = 36
_LINE_END = re.compile(r"(\r\n|\r|\n)")


def scope_of(fields: Mapping[str, Any]) -> Criteria:
    state = fields.get("state") or None
    if state not in (None, "ready", "in-flight", "delayed"):
        raise InvalidParameterValue("The state must be ready, in-flight or delayed.")
    ids = fields.get("id", "").replace(",", " ").lower().split()
    are_whole = all(len(each) >= _ID_LENGTH for each in ids)
    discard = None
    if reason := fields.get("reason"):
        discard = Discard(reason, fields.get("cause", ""), fields.get("target") or None)
    return Criteria(
        text=fields.get("text") or None,
        text_in_attributes=bool(fields.get("text")),
        message_ids=frozenset(ids) if ids and are_whole else None,
        id_prefixes=("",) if are_whole else tuple(ids),
        group_id=fields.get("group", "").strip() or None,
        attribute_name=fields.get("attribute", "").strip() or None,
        attribute_value=fields.get("value") or None,
        state=state,
        discard=discard,
        failure_key=fields.get("failure") or None,
        last_sequence=whole_number(fields.get("last", ""), "The last position"),
        sequences=Sequences.unpacked(fields["found"]) if "found" in fields else None,
    )


def whole_number(text: str, what: str) -> int | None:
    """None if the field is empty."""
    if not text.strip():
        return None
    if not re.fullmatch(r"[0-9]{1,18}", text.strip()):
        raise InvalidParameterValue(f"{what} must be a whole number.")
    return int(text)


def typed_text(posted: str) -> str:
    """A browser posts every line break as CRLF, though its textarea held LF."""
    return _LINE_END.sub("\n", posted)


def edited_text(posted: str, original: str) -> str:
    """A textarea forgets how lines ended, so each gets back the ending that it had."""
    typed = typed_text(posted)
    if typed == typed_text(original):
        return original
    if "\r" not in original:
        return typed
    pieces = _LINE_END.split(original)
    endings = dict(zip(pieces[::2], pieces[1::2], strict=False))
    [(usual, _)] = Counter(pieces[1::2]).most_common(1)
    *lines, last = typed.split("\n")
    return "".join(line + endings.get(line, usual) for line in lines) + last
