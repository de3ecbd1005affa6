"""Evaluates intrinsic functions, conditions and dynamic references."""

import base64
import ipaddress
import json
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, Protocol

from keepq.base.address import Address, partition
from keepq.services.cloudformation.errors import Place, TemplateError, shown, suggestion
from keepq.services.cloudformation.templates.parsing import EXPANDED_SIZE_MAX, VALUE_SIZE
from keepq.services.cloudformation.templates.template import check_keys
from keepq.services.cloudformation.templates.values import (
    as_boolean,
    as_integer,
    as_list,
    as_map,
    as_text,
    plain,
)

EVALUATED_SIZE_MAX = 4 * EXPANDED_SIZE_MAX
"""Of all that functions produce for one template, on the way as well as in the end."""

_VARIABLE = re.compile(r"\$\{([^${}]*)\}")
_DYNAMIC_REFERENCE = re.compile(r"\{\{resolve:(ssm|ssm-secure|secretsmanager):([^{}]+)\}\}")
_CIDR_COUNT_MAX = 256
_OUTPUT_KEYS = ("StackName", "OutputName", "Region", "RoleArn")


class Surroundings(Protocol):
    """What a template refers to, apart from its own text and parameters."""

    def resource(self, logical_id: str, attribute: str | None, place: Place) -> Any: ...
    def export(self, name: str, place: Place) -> str: ...
    def output(self, stack: str, name: str, region: str, role_arn: str, place: Place) -> str: ...
    def stored_value(self, service: str, key: str, place: Place) -> str | None: ...


class Unknown(Exception):
    """Raised by surroundings that cannot tell a value yet, or at all."""


def pseudo_parameters(stack: Address, stack_id: str, topic_arns: list[str]) -> dict[str, Any]:
    return {
        "AWS::AccountId": stack.account,
        "AWS::NotificationARNs": topic_arns,
        "AWS::NoValue": None,
        "AWS::Partition": partition(stack.region),
        "AWS::Region": stack.region,
        "AWS::StackId": stack_id,
        "AWS::StackName": stack.name,
        "AWS::URLSuffix": "amazonaws.com.cn" if stack.region.startswith("cn-") else "amazonaws.com",
    }


class StandIn(str):
    """Text in place of what only a service that keepq lacks could say. It fits any function."""

    __slots__ = ()


class Evaluator:
    """`AWS::NoValue` is None, which takes its key or item away."""

    def __init__(
        self, sections: dict[str, Any], parameters: Mapping[str, Any], surroundings: Surroundings
    ) -> None:
        self._sections = sections
        self._parameters = parameters
        self._surroundings = surroundings
        self._conditions: dict[str, bool | None] = {}
        self._size = 0
        self._stand_ins = 0

    def evaluate(self, value: Any, place: Place) -> Any:
        self._spend(VALUE_SIZE + (len(value) if isinstance(value, str) else 0), place)
        if isinstance(value, list):
            items = ((each, self.evaluate(each, (*place, n))) for n, each in enumerate(value))
            return [result for given, result in items if result is not None or given is None]
        if not isinstance(value, dict):
            return value
        if name := next((key for key in value if key.startswith("Fn::")), None):
            if len(value) > 1 and name != "Fn::Transform":
                raise TemplateError(place, f"{shown(name)} must be the only key of its map.")
            return self._call(name, value[name], place)
        if value.keys() == {"Ref"}:
            return self._ref(self.text(value["Ref"], place), place)
        results = {key: self.evaluate(each, (*place, key)) for key, each in value.items()}
        return {key: v for key, v in results.items() if v is not None or value[key] is None}

    def text(self, value: Any, place: Place) -> str:
        return as_text(self.evaluate(value, place), place)

    def with_dynamic_references(self, value: Any, place: Place) -> Any:
        """For an evaluated value. One that cannot be resolved stays as it is."""
        if isinstance(value, dict):
            return {key: self.with_dynamic_references(v, (*place, key)) for key, v in value.items()}
        if isinstance(value, list):
            return [self.with_dynamic_references(v, (*place, n)) for n, v in enumerate(value)]
        if not isinstance(value, str) or "{{resolve:" not in value:
            return value

        def resolved(found: re.Match[str]) -> str:
            text = self._surroundings.stored_value(found[1], found[2], place)
            return found[0] if text is None else str(self._counted(text, place))

        return _DYNAMIC_REFERENCE.sub(resolved, value)

    def condition(self, name: object, place: Place) -> bool:
        name, known = as_text(name, place), self._sections["Conditions"]
        if name not in known:
            problem = f"there is no condition {shown(name)}.{suggestion(name, known)}"
            raise TemplateError(place, problem)
        if name not in self._conditions:
            self._conditions[name] = None
            self._conditions[name] = self.truth(known[name], ("Conditions", name))
        if (holds := self._conditions[name]) is None:
            raise TemplateError(place, f"the condition {shown(name)} depends on itself.")
        return holds

    def truth(self, value: Any, place: Place) -> bool:
        if isinstance(value, dict) and value.keys() == {"Condition"}:
            return self.condition(value["Condition"], place)
        return as_boolean(self.evaluate(value, place), place)

    def _call(self, name: str, argument: Any, place: Place) -> Any:
        if name not in _FUNCTIONS:
            problem = f"there is no function {shown(name)}.{suggestion(name, _FUNCTIONS)}"
            raise TemplateError(place, problem)
        function, counts = _FUNCTIONS[name]
        if counts is None:
            return function(self, place, argument)
        if name in ("Fn::Sub", "Fn::GetAtt") and isinstance(argument, str):
            argument = [argument] if name == "Fn::Sub" else argument.split(".", 1)
        if not isinstance(argument, list) or len(argument) not in counts:
            count = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
            raise TemplateError(place, f"{name} takes a list of {count}.")
        return function(self, place, *argument)

    def _ref(self, name: str, place: Place) -> Any:
        if name in self._parameters:
            return self._counted(self._parameters[name], place)
        return self._counted(self._surroundings.resource(name, None, place), place)

    def _get_att(self, place: Place, logical_id: Any, *parts: Any) -> Any:
        attribute = ".".join(self.text(each, place) for each in parts)
        found = self._surroundings.resource(self.text(logical_id, place), attribute, place)
        return self._counted(found, place)

    def _sub(self, place: Place, text: Any, variables: Any = None) -> str:
        given = {key: self.evaluate(v, place) for key, v in as_map(variables, place).items()}

        def replaced(found: re.Match[str]) -> str:
            name = found[1].strip()
            if name.startswith("!"):
                return "${" + found[1].replace("!", "", 1) + "}"
            if name in given:
                value = self._counted(given[name], place)
            elif "." in name and name not in self._parameters:
                value = self._get_att(place, *name.split(".", 1))
            else:
                value = self._ref(name, place)
            return "" if value is None else as_text(value, place)

        return _VARIABLE.sub(replaced, self.text(text, place))

    def _join(self, place: Place, delimiter: Any, items: Any) -> str:
        texts = [as_text(each, place) for each in self._list(items, place)]
        delimiter = self.text(delimiter, place)
        self._spend(len(delimiter) * len(texts), place)
        return str(delimiter.join(texts))

    def _split(self, place: Place, delimiter: Any, source: Any) -> list[str]:
        if not (delimiter := self.text(delimiter, place)):
            raise TemplateError(place, "Fn::Split needs a delimiter that is not empty.")
        return self.text(source, place).split(delimiter)

    def _select(self, place: Place, index: Any, source: Any) -> Any:
        stand_ins_before = self._stand_ins
        number = self.evaluate(index, place)
        if isinstance(source, list):  # Here AWS::NoValue keeps its position.
            items = [self.evaluate(each, place) for each in source]
        else:
            items = self._list(source, place)
        position = 0 if isinstance(number, StandIn) else as_integer(number, place)
        if 0 <= position < len(items):
            return items[position]
        if self._stand_ins > stand_ins_before:
            return StandIn("placeholder")
        raise TemplateError(place, f"Fn::Select cannot take item {position} of {len(items)}.")

    def _find_in_map(self, place: Place, *arguments: Any) -> Any:
        keys, found = [self.text(each, place) for each in arguments[:3]], self._sections["Mappings"]
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        if found is not None:
            return self._counted(found, place)
        if arguments[3:]:
            return self.evaluate(as_map(arguments[3], place).get("DefaultValue"), place)
        raise TemplateError(place, f"Mappings has nothing at {shown('.'.join(keys))}.")

    def _if(self, place: Place, name: Any, if_true: Any, if_false: Any) -> Any:
        holds = self.truth(name, place) if isinstance(name, dict) else self.condition(name, place)
        return self.evaluate(if_true if holds else if_false, place)

    def _equals(self, place: Place, *pair: Any) -> bool:
        first, second = (_comparable(self.evaluate(each, place), place) for each in pair)
        return first == second

    def _and(self, place: Place, *parts: Any) -> bool:
        return False not in [self.truth(each, place) for each in parts]

    def _or(self, place: Place, *parts: Any) -> bool:
        return True in [self.truth(each, place) for each in parts]

    def _not(self, place: Place, part: Any) -> bool:
        return not self.truth(part, place)

    def _contains(self, place: Place, items: Any, wanted: Any) -> bool:
        return self.text(wanted, place) in self._texts(items, place)

    def _each_member_equals(self, place: Place, items: Any, wanted: Any) -> bool:
        return self._texts(items, place) <= {self.text(wanted, place)}

    def _each_member_in(self, place: Place, items: Any, allowed: Any) -> bool:
        return self._texts(items, place) <= self._texts(allowed, place)

    def _base64(self, place: Place, source: Any) -> str:
        encoded = base64.b64encode(self.text(source, place).encode()).decode()
        return str(self._counted(encoded, place))

    def _cidr(self, place: Place, block: Any, count: Any, host_bits: Any = 8) -> list[str]:
        stand_ins_before = self._stand_ins
        text, wanted = self.text(block, place), as_integer(self.evaluate(count, place), place)
        bits, subnets = as_integer(self.evaluate(host_bits, place), place), []
        if self._stand_ins > stand_ins_before:
            return [StandIn("10.0.0.0/24")]
        try:
            network = ipaddress.ip_network(text, strict=False)
            found: Iterator[object] = network.subnets(new_prefix=network.max_prefixlen - bits)
            subnets = [str(each) for each in islice(found, min(wanted, _CIDR_COUNT_MAX))]
        except ValueError:
            pass
        if not subnets or len(subnets) != wanted:
            raise TemplateError(place, f"Fn::Cidr cannot cut {wanted} blocks from {shown(text)}.")
        return list(self._counted(subnets, place))

    def _get_azs(self, place: Place, region: Any) -> list[str]:
        name = self.text(region or "", place) or self._parameters["AWS::Region"]
        return list(self._counted([name + letter for letter in "abc"], place))

    def _import_value(self, place: Place, name: Any) -> Any:
        return self._counted(self._surroundings.export(self.text(name, place), place), place)

    def _get_stack_output(self, place: Place, argument: Any) -> Any:
        given = as_map(self.evaluate(argument, place), place)
        check_keys(given, _OUTPUT_KEYS, place)
        stack, name, region, role_arn = (as_text(given.get(k) or "", place) for k in _OUTPUT_KEYS)
        if not (stack and name):
            raise TemplateError(place, "Fn::GetStackOutput needs StackName and OutputName.")
        return self._counted(self._surroundings.output(stack, name, region, role_arn, place), place)

    def _length(self, place: Place, items: Any) -> int:
        return len(self._list(items, place))

    def _to_json_string(self, place: Place, value: Any) -> Any:
        document = plain(self.evaluate(value, place))
        return self._counted(json.dumps(document, separators=(",", ":"), ensure_ascii=False), place)

    def _about_ec2(self, place: Place, argument: Any) -> Any:
        raise Unknown("it asks about resources of EC2")

    def _macro(self, place: Place, argument: Any) -> Any:
        name = as_map(argument, place).get("Name")
        if name == "AWS::Include":
            raise Unknown("its AWS::Include is neither a local file nor in a bucket of this server")
        raise Unknown(f"keepq does not run the macro {shown(name)}")

    def _list(self, value: Any, place: Place) -> list[Any]:
        found = self.evaluate(value, place)
        return [found] if isinstance(found, StandIn) else as_list(found, place)

    def _texts(self, value: Any, place: Place) -> set[str]:
        return {as_text(each, place) for each in self._list(value, place)}

    def _counted(self, value: Any, place: Place) -> Any:
        self._stand_ins += isinstance(value, StandIn)
        self._spend(len(value if isinstance(value, str) else repr(value)), place)
        return value

    def _spend(self, size: int, place: Place) -> None:
        self._size += size
        if self._size > EVALUATED_SIZE_MAX:
            problem = f"the template's functions produce over {EVALUATED_SIZE_MAX} characters."
            raise TemplateError(place, problem)


def _comparable(value: Any, place: Place) -> object:
    if isinstance(value, list):
        return [_comparable(each, place) for each in value]
    return value if isinstance(value, dict) else "" if value is None else as_text(value, place)


_FUNCTIONS: dict[str, tuple[Callable[..., Any], range | None]] = {
    "Fn::And": (Evaluator._and, range(1, 11)),
    "Fn::Base64": (Evaluator._base64, None),
    "Fn::Cidr": (Evaluator._cidr, range(2, 4)),
    "Fn::Contains": (Evaluator._contains, range(2, 3)),
    "Fn::EachMemberEquals": (Evaluator._each_member_equals, range(2, 3)),
    "Fn::EachMemberIn": (Evaluator._each_member_in, range(2, 3)),
    "Fn::Equals": (Evaluator._equals, range(2, 3)),
    "Fn::FindInMap": (Evaluator._find_in_map, range(3, 5)),
    "Fn::GetAtt": (Evaluator._get_att, range(2, 5)),
    "Fn::GetAZs": (Evaluator._get_azs, None),
    "Fn::GetStackOutput": (Evaluator._get_stack_output, None),
    "Fn::If": (Evaluator._if, range(3, 4)),
    "Fn::ImportValue": (Evaluator._import_value, None),
    "Fn::Join": (Evaluator._join, range(2, 3)),
    "Fn::Length": (Evaluator._length, None),
    "Fn::Not": (Evaluator._not, range(1, 2)),
    "Fn::Or": (Evaluator._or, range(1, 11)),
    "Fn::RefAll": (Evaluator._about_ec2, None),
    "Fn::Select": (Evaluator._select, range(2, 3)),
    "Fn::Split": (Evaluator._split, range(2, 3)),
    "Fn::Sub": (Evaluator._sub, range(1, 3)),
    "Fn::ToJsonString": (Evaluator._to_json_string, None),
    "Fn::Transform": (Evaluator._macro, None),
    "Fn::ValueOf": (Evaluator._about_ec2, None),
    "Fn::ValueOfAll": (Evaluator._about_ec2, None),
}
"""Each with the lengths that its list of arguments may have, or None if it takes one value."""
