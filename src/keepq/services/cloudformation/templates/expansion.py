"""Writes out what stands for other parts of a template, before SAM's translator sees it."""

import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Any

from keepq.services.cloudformation.errors import Place, TemplateError, shown
from keepq.services.cloudformation.templates.intrinsics import Evaluator, Unknown
from keepq.services.cloudformation.templates.parsing import EXPANDED_SIZE_MAX, VALUE_SIZE, parse
from keepq.services.cloudformation.templates.values import as_list, as_map, as_text

_LOOP = "Fn::ForEach::"
_VARIABLE = re.compile(r"([$&])\{(\w+)\}")
_TOO_LARGE = f"written out, the template is over {EXPANDED_SIZE_MAX} characters."


async def include_snippets(
    sections: dict[str, Any], evaluator: Evaluator, read: Callable[[str], Awaitable[str | None]]
) -> None:
    """In place. One that `read` does not have is left, and matters only if a resource needs it."""
    size = 0
    for holder, key, place in list(_includes(sections, ())):
        arguments = as_map(holder[key]["Fn::Transform"].get("Parameters"), place)
        location = evaluator.text(arguments.get("Location"), place)
        if (text := await read(location)) is None:
            continue
        try:
            snippet = parse(text)
        except TemplateError as error:
            raise TemplateError(place, f"in {shown(location)}, {error.message}") from None
        if (size := size + len(repr(snippet))) > EXPANDED_SIZE_MAX:
            raise TemplateError(place, _TOO_LARGE)
        others = {name: each for name, each in holder[key].items() if name != "Fn::Transform"}
        holder[key] = as_map(snippet, place) | others if others else snippet


def _includes(holder: Any, place: Place) -> Iterator[tuple[Any, Any, Place]]:
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(value, dict | list):
            yield from _includes(value, (*place, key))
        macro = value.get("Fn::Transform") if isinstance(value, dict) else None
        if isinstance(macro, dict) and macro.get("Name") == "AWS::Include":
            yield holder, key, (*place, key)


def simplified(value: Any, evaluator: Evaluator, place: Place) -> Any:
    """With each function that needs no resource evaluated, since SAM's translator knows few."""
    match value:
        case {"Fn::If": [str(name), if_true, if_false]}:
            branch = if_true if evaluator.condition(name, place) else if_false
            return simplified(branch, evaluator, place)
        case dict() if any(key == "Ref" or key.startswith("Fn::") for key in value):
            with suppress(TemplateError, Unknown):
                return evaluator.evaluate(value, place)
        case dict():
            members = ((k, simplified(each, evaluator, (*place, k))) for k, each in value.items())
            return {key: each for key, each in members if each is not None or value[key] is None}
        case list():
            items = ((v, simplified(v, evaluator, (*place, n))) for n, v in enumerate(value))
            return [result for given, result in items if result is not None or given is None]
    return value


class Loops:
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._size = 0

    def expand(self, value: Any, place: Place, variables: dict[str, str]) -> Any:
        self._spend(VALUE_SIZE + (len(value) if isinstance(value, str) else 0), place)
        if isinstance(value, list):
            return [self.expand(each, (*place, n), variables) for n, each in enumerate(value)]
        if not isinstance(value, dict):
            return value
        if len(value) == 1 and isinstance(name := value.get("Ref"), str) and name in variables:
            self._spend(len(variables[name]), place)
            return variables[name]
        expanded: dict[str, Any] = {}
        for key, each in value.items():
            at = (*place, key)
            if key.startswith(_LOOP):
                members = list(self._repeated(each, at, variables))
            else:
                each = self.expand(each, at, variables)
                if key == "Fn::Sub" and isinstance(each, list) and each:
                    each[0] = self._substituted(each[0], at, variables)
                elif key in ("Fn::Sub", "Fn::GetAtt", "Ref", "Condition", "DependsOn"):
                    each = self._substituted(each, at, variables)
                members = [(self._substituted(key, at, variables), each)]
            for name, member in members:
                if name in expanded:
                    raise TemplateError(at, f"the key {shown(name)} comes out twice.")
                expanded[name] = member
        return expanded

    def _repeated(
        self, loop: Any, place: Place, variables: dict[str, str]
    ) -> Iterator[tuple[str, Any]]:
        if not isinstance(loop, list) or len(loop) != 3:
            raise TemplateError(place, "Fn::ForEach takes an identifier, a list and a map.")
        items = self._evaluator.evaluate(self.expand(loop[1], place, variables), place)
        for item in as_list(items, place):
            inner = variables | {as_text(loop[0], place): as_text(item, place)}
            yield from as_map(self.expand(loop[2], (*place, 2), inner), place).items()

    def _substituted(self, text: Any, place: Place, variables: dict[str, str]) -> Any:
        def replaced(found: re.Match[str]) -> str:
            value = variables.get(found[2], found[0])
            self._spend(len(value), place)
            is_stripped = found[1] == "&" and found[2] in variables
            return re.sub(r"[^A-Za-z0-9]", "", value) if is_stripped else value

        if not isinstance(text, str):
            return text
        self._spend(len(text), place)
        return _VARIABLE.sub(replaced, text) if variables else text

    def _spend(self, size: int, place: Place) -> None:
        self._size += size
        if self._size > EXPANDED_SIZE_MAX:
            raise TemplateError(place, _TOO_LARGE)
