"""CloudFormation's refusals."""

from collections.abc import Callable, Collection
from difflib import get_close_matches

from keepq.base.errors import AwsError

Place = tuple[str | int, ...]
"""The keys that lead to a value of a template."""
Warn = Callable[[Place, str], None]

_NAME_CHARACTERS_MAX = 300


class ValidationError(AwsError):
    pass


class TemplateError(ValidationError):
    def __init__(self, place: Place, problem: str, line: int | None = None, file: str = "") -> None:
        self.place, self.problem, self.line, self.file = place, problem, line, file
        position = ", ".join(filter(None, [file, f"line {line}" if line else ""]))
        super().__init__(": ".join(filter(None, [position, dotted(place), problem])))

    @property
    def logical_id(self) -> str | None:
        """Of the resource to blame, if there is one."""
        return str(self.place[1]) if self.place[:1] == ("Resources",) and self.place[1:] else None


def dotted(place: Place) -> str:
    steps = (f"[{key}]" if isinstance(key, int) else f".{shown(key)}" for key in place)
    return "".join(steps).removeprefix(".")


def shown(value: object) -> str:
    """A template's text on one short line, harmless to a terminal."""
    text = str(value)
    if len(text) > _NAME_CHARACTERS_MAX:
        text = text[:_NAME_CHARACTERS_MAX] + "..."
    return text if text.isprintable() else ascii(text)


def suggestion(name: str, known: Collection[str]) -> str:
    """A sentence to append, or nothing."""
    by_lower_case = {each.lower()[:_NAME_CHARACTERS_MAX]: each for each in known}
    close = get_close_matches(name.lower()[:_NAME_CHARACTERS_MAX], by_lower_case, n=1, cutoff=0.8)
    return f" Did you mean {shown(by_lower_case[close[0]])}?" if close else ""
