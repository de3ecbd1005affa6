"""Reads a property as the type that a service wants, and blames the exact key if it cannot."""

from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from msgspec import Struct, structs

from keepq.services.cloudformation.errors import Place, TemplateError, suggestion
from keepq.services.cloudformation.templates import values
from keepq.wire.constraints import Rule

Ignore = Callable[[Place, str], None]
"""Told of each key that its shape lacks, with a suggestion."""

_SCALARS: dict[object, Callable[[Any, Place], Any]] = {
    str: values.as_text,
    int: values.as_integer,
    float: values.as_number,
    bool: values.as_boolean,
}


def convert(value: Any, wanted: Any, place: Place, ignore: Ignore) -> Any:
    origin, arguments = get_origin(wanted), get_args(wanted)
    if origin is Annotated:
        converted = convert(value, arguments[0], place, ignore)
        for rule in arguments[1:]:
            if isinstance(rule, Rule) and (broken := rule.broken_by(converted)):
                raise TemplateError(place, f"it must {broken}.")
        return converted
    if origin in (Union, UnionType):
        return convert(value, next(t for t in arguments if t is not NoneType), place, ignore)
    if origin is Literal:
        if (text := values.as_text(value, place)) not in arguments:
            raise values.wrong_type(value, place, " or ".join(arguments))
        return text
    if origin in (list, tuple):
        items = enumerate(values.as_list(value, place))
        return origin(convert(each, arguments[0], (*place, n), ignore) for n, each in items)
    if origin is dict:
        pairs = values.as_map(value, place).items()
        return {key: convert(each, arguments[1], (*place, key), ignore) for key, each in pairs}
    if wanted in _SCALARS:
        return _SCALARS[wanted](value, place)
    if isinstance(wanted, type) and issubclass(wanted, Struct):
        given, known = values.as_map(value, place), fields_of(wanted)
        for key in given:
            if key not in known:
                ignore((*place, key), suggestion(key, known))
        return build(wanted, given, place, ignore, {})
    return values.plain(value)


def build(
    shape: type[Struct], given: dict[str, Any], place: Place, ignore: Ignore, fixed: dict[str, Any]
) -> Any:
    """`fixed` holds attributes that are not to be read."""
    attributes = dict(fixed)
    for key, field in fields_of(shape).items():
        if field.name in fixed:
            continue
        if given.get(key) is not None:
            attributes[field.name] = convert(given[key], field.type, (*place, key), ignore)
        elif field.required:
            raise missing(place, key, given)
    return shape(**attributes)


def missing(place: Place, key: str, given: dict[str, Any]) -> TemplateError:
    other = next((each for each in given if each != key and each.lower() == key.lower()), None)
    return TemplateError(place, f"{key} is required." + (f" Correct {other}." if other else ""))


@cache
def fields_of(shape: type[Struct]) -> dict[str, structs.FieldInfo]:
    return {field.encode_name: field for field in structs.fields(shape)}
