"""From the text of a template, in JSON or YAML, to plain values.

YAML's own loaders would make a date of 2010-09-09 and an octal number of 012345670123, and let
aliases multiply without end. So values are built here, from the events of its parser.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from keepq.base.text import size_bytes
from keepq.services.cloudformation.errors import Place, TemplateError, shown
from keepq.services.cloudformation.templates.values import decimal

TEMPLATE_BYTES_MAX = 1_048_576
DEPTH_MAX = 64
EXPANDED_SIZE_MAX = 4 * TEMPLATE_BYTES_MAX
"""In characters, with aliases and loops written out."""
VALUE_SIZE = 8
"""What a value counts for besides its text."""

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,17})\.[0-9]{1,18}")
_JSON_START = re.compile(r'\s*\{\s*["}]')
_SURROGATE = re.compile("[\ud800-\udfff]")
_SLIPS = {
    r"(?m)^ *\t": "a tab is used to indent",
    "(?m)(:|^ *)\N{NO-BREAK SPACE}": "it has a no-break space. Type a plain one",
    r"(?m)^```": "it has a code fence. Remove the lines of backticks",
    r"(?m)^\s*/[/*]": "neither it nor JSON has such comments. Remove them",
}
"""What pasted text brings along, which YAML's own errors do not name."""
_TOO_DEEP = f"the template is nested more than {DEPTH_MAX} levels deep."


def parse(text: str) -> Any:
    if size_bytes(text) > TEMPLATE_BYTES_MAX:
        raise TemplateError((), f"the template is over {TEMPLATE_BYTES_MAX} bytes. Split it.")
    text = text.removeprefix("\ufeff")
    if not _JSON_START.match(text):
        return _Yaml(text).document()
    try:
        document = json.loads(
            text, object_pairs_hook=_without_repeats, parse_float=decimal, parse_constant=str
        )
    except json.JSONDecodeError as error:
        with suppress(TemplateError):  # YAML may start with a brace too.
            return _Yaml(text).document()
        raise TemplateError((), f"it is not valid JSON. {error.msg}.", error.lineno) from None
    except _RepeatedKey as error:
        _Yaml(text.replace("\t", " ")).document()  # It knows the line.
        raise _repeated(str(error), None) from None
    except RecursionError:
        raise TemplateError((), _TOO_DEEP) from None
    except ValueError:
        raise TemplateError((), "a number has too many digits. Put it in quotes.") from None
    _check_json(document, ())
    return document


def line_of(text: str, place: Place) -> int | None:
    """The line of the value, or else of the nearest one around it. JSON is also YAML."""
    line = None
    with suppress(yaml.YAMLError, UnicodeError):
        text = text.replace("\t", " ") if _JSON_START.match(text.removeprefix("\ufeff")) else text
        node = yaml.compose(text, Loader=yaml.CSafeLoader)
        for step in place:
            if isinstance(node, yaml.MappingNode):
                key, node = next((p for p in node.value if p[0].value == step), (None, None))
            elif isinstance(node, yaml.SequenceNode) and step in range(len(node.value)):
                key = node = node.value[step]
            else:
                break
            line = key.start_mark.line + 1 if key else line
    return line


class _RepeatedKey(Exception):
    pass


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = {}
    for key, value in pairs:
        if key in members:
            raise _RepeatedKey(key)
        members[key] = value
    return members


def _repeated(key: str, line: int | None) -> TemplateError:
    return TemplateError((), f"the key {shown(key)} is repeated. Remove or rename one.", line)


def _check_json(value: object, place: Place) -> None:
    if len(place) > DEPTH_MAX:
        raise TemplateError(place[:4], _TOO_DEEP)
    if isinstance(value, dict):
        for key, each in value.items():
            _check_json(key, place)
            _check_json(each, (*place, key))
    elif isinstance(value, list):
        for number, each in enumerate(value):
            _check_json(each, (*place, number))
    elif isinstance(value, str) and _SURROGATE.search(value):
        raise TemplateError(place, "the text is not valid Unicode.")


class _Anchored(NamedTuple):
    value: Any
    size: int
    height: int


class _Yaml:
    def __init__(self, text: str) -> None:
        self._events: Iterator[Any] = yaml.parse(text, Loader=yaml.CSafeLoader)
        self._text = text
        self._anchors: dict[str, _Anchored] = {}
        self._size = 0
        self._deepest = 0

    def document(self) -> Any:
        documents = []
        try:
            for event in self._events:
                if not isinstance(event, yaml.NodeEvent):
                    continue
                if (value := self._value(event, 0)) is not None:
                    documents.append(value)
                if len(documents) > 1:
                    raise _error(event, "a second document starts here. Keep only one.")
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line if error.problem_mark else 0
            near = "\n".join(self._text.split("\n")[max(line - 2, 0) : line + 1])
            slips = (cause for pattern, cause in _SLIPS.items() if re.search(pattern, near))
            cause = next(slips, error.problem)
            raise TemplateError((), f"it is not valid YAML: {cause}.", line + 1) from None
        except (yaml.YAMLError, UnicodeError):
            raise TemplateError((), "it holds a character that YAML does not allow.") from None
        return documents[0] if documents else None

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._aliased(event, depth)
        size_before, deepest_before, self._deepest = self._size, self._deepest, depth
        self._grow(event, VALUE_SIZE + len(getattr(event, "value", "")), depth)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(each, depth + 1) for each in self._until(yaml.SequenceEndEvent)]
        else:
            value = self._mapping(depth + 1)
        if event.tag and event.tag.startswith("!") and (name := event.tag[1:]):
            value = {name if name in ("Ref", "Condition") else f"Fn::{name}": value}
        if event.anchor:
            size, height = self._size - size_before, self._deepest - depth
            self._anchors[event.anchor] = _Anchored(value, size, height)
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for event in self._until(yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise _error(event, "a key must be text. A value such as {{...}} needs quotes.")
            self._value(event, depth)
            key, value = event.value, self._value(next(self._events), depth)
            if key == "<<" and not event.style:
                for each in value if isinstance(value, list) else [value]:
                    if not isinstance(each, dict):
                        raise _error(event, "only maps can be merged with <<.")
                    merged.update({name: v for name, v in each.items() if name not in merged})
            elif key in own:
                raise _repeated(key, _line(event))
            else:
                own[key] = value
        return merged | own

    def _aliased(self, event: Any, depth: int) -> Any:
        if (anchored := self._anchors.get(event.anchor)) is None:
            raise _error(event, f"no anchor &{shown(event.anchor)} ends before this alias.")
        self._grow(event, anchored.size, depth + anchored.height)
        return _copy(anchored.value)  # Transforms change values in place.

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _grow(self, event: Any, size: int, depth: int) -> None:
        self._size += size
        self._deepest = max(self._deepest, depth)
        if depth > DEPTH_MAX:
            raise _error(event, _TOO_DEEP)
        if self._size > EXPANDED_SIZE_MAX:
            limit = f"{EXPANDED_SIZE_MAX} characters"
            raise _error(event, f"with its aliases written out, the template is over {limit}.")


def _scalar(event: Any) -> Any:
    text: str = event.value
    if event.style or (event.tag and not event.tag.endswith((":int", ":bool", ":float", ":null"))):
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    return decimal(text) if _DECIMAL.fullmatch(text) else _WORDS.get(text, text)


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(each) for key, each in value.items()}
    return [_copy(each) for each in value] if isinstance(value, list) else value


def _line(event: Any) -> int:
    return int(event.start_mark.line + 1)


def _error(event: Any, problem: str) -> TemplateError:
    return TemplateError((), problem, _line(event))
