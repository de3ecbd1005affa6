"""What a target is sent: the event, fixed text, a part of the event, or a filled template."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from keepq.base.address import Address
from keepq.base.text import excerpt, forbidden_character
from keepq.patterns import Budget
from keepq.patterns.documents import is_nested_beyond, parse_json
from keepq.services.events.documents import Target, Transformer, rule_arn, split_rule_address
from keepq.services.events.envelope import (
    CHARACTERS_COPIED_PER_STEP,
    DETAIL_DEPTH_MAX,
    Event,
    JsonPath,
    parse_path,
)
from keepq.services.events.errors import ValidationException
from keepq.services.fanout.routes import to_json

Render = Callable[[Event, Address, Budget], str]
"""Takes the rule's address. Raises TooCostly or OutputTooLarge."""

OUTPUT_LENGTH_MAX = 1_048_576
_PATHS_MAX = 100
_VARIABLE = re.compile(r"[A-Za-z0-9_-]{1,256}")
_TOKEN = re.compile(r'\\.|"|<([A-Za-z0-9_.-]+)>', re.DOTALL)
_STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)"')
_BUILT_IN: dict[str, Render] = {
    "aws.events.rule-arn": lambda event, rule, _: to_json(rule_arn(rule)),
    "aws.events.rule-name": lambda event, rule, _: to_json(split_rule_address(rule)[1]),
    "aws.events.event.ingestion-time": lambda event, *_: to_json(event.ingestion_time),
    "aws.events.event.json": lambda event, *_: event.text,
    "aws.events.event": lambda event, *_: event.text_without_detail,
}


class OutputTooLarge(Exception):
    def __init__(self) -> None:
        super().__init__(f"It would be longer than {OUTPUT_LENGTH_MAX} characters.")


class _Placeholder(NamedTuple):
    name: str
    in_string: bool


def compile_input(target: Target) -> Render | None:
    """None if the target takes the whole event. Raises ValidationException."""
    given = (target.input, target.input_path, target.transformer)
    if sum(each is not None for each in given) > 1:
        raise ValidationException(
            "Only one of Input, InputPath, or InputTransformer must be provided"
            f" for target {target.id}."
        )
    if (fixed := target.input) is not None:
        if not _is_json(fixed):
            raise ValidationException(f"JSON syntax error in input for target {target.id}.")
        return lambda *_: fixed
    if target.input_path is not None:
        path = parse_path(target.input_path)
        if path is None:
            raise ValidationException(f"InputPath for target {target.id} is invalid.")
        return partial(_select, path, "{}")
    if target.transformer is not None:
        return _compile_transformer(target.transformer, target.id)
    return None


def _select(path: JsonPath, missing: str, event: Event, _: Address, budget: Budget) -> str:
    return event.root.select(path, budget) or missing


def _compile_transformer(transformer: Transformer, target_id: str) -> Render:
    if len(transformer.paths) > _PATHS_MAX:
        raise ValidationException(
            f"InputPathsMap for target {target_id} has more than {_PATHS_MAX} entries."
        )
    variables = dict(_BUILT_IN)
    for name, text in transformer.paths.items():
        path = parse_path(text)
        if path is None or not _VARIABLE.fullmatch(name):
            raise ValidationException(
                f"InputPathsMap for target {target_id} has an invalid entry {excerpt(name)}."
            )
        variables[name] = partial(_select, path, '""')
    parts = list(_split(transformer.template))
    sample = ""
    for part in parts:
        if isinstance(part, str):
            sample += part
        elif part.name in variables:
            # Neither can complete an escape, a number or a word that the template begins.
            sample += " " if part.in_string else "[]"
        else:
            raise ValidationException(
                f"InputTemplate for target {target_id} contains invalid placeholder {part.name}."
            )
    lines = [line for line in sample.split("\n") if line.strip()]
    if not (_is_json(sample) or (lines and all(map(_is_json, lines)))):
        raise ValidationException(
            f"Invalid InputTemplate for target {target_id} : it must be JSON,"
            " or lines that are each in double quotes."
        )
    return partial(_fill, parts, variables)


def _split(template: str) -> Iterator[str | _Placeholder]:
    in_string, position = False, 0
    for token in _TOKEN.finditer(template):
        if token[0] == '"':
            in_string = not in_string
        elif token[1]:
            yield template[position : token.start()]
            yield _Placeholder(token[1], in_string)
            position = token.end()
    yield template[position:]


def _fill(
    parts: list[str | _Placeholder],
    variables: dict[str, Render],
    event: Event,
    rule: Address,
    budget: Budget,
) -> str:
    pieces, length = [], 0
    for part in parts:
        if isinstance(part, str):
            piece = part
        else:
            piece = variables[part.name](event, rule, budget)
            if part.in_string:
                # Each string loses its quotes and keeps its escapes, so none can end this one.
                budget.spend(piece.count('"'))
                piece = "".join(_STRING.split(piece))
        length += len(piece)
        if length > OUTPUT_LENGTH_MAX:
            raise OutputTooLarge
        budget.spend(1 + len(piece) // CHARACTERS_COPIED_PER_STEP)
        pieces.append(piece)
    return "".join(pieces)


def _is_json(text: str) -> bool:
    if not (forbidden_character(text) or is_nested_beyond(text, DETAIL_DEPTH_MAX)):
        with suppress(ValueError):
            parse_json(text)
            return True
    return False
