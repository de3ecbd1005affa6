"""The table of routes that a REST service gives to the dispatcher."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, NamedTuple, get_type_hints

from keepq.http.messages import Response
from keepq.http.service import Call
from keepq.wire.rest_json import match_path
from keepq.wire.shapes import Shape

RestHandler = Callable[[Call, Any], Awaitable[Shape | Response | None]]


class Route(NamedTuple):
    """The handler's `request` is annotated with its shape. A `{Label}` names a member of it."""

    method: str
    path: str
    handler: RestHandler
    status: int = 200
    body: Literal["shape", "zip", "raw"] = "shape"
    """A zip comes inside the shape, and needs more room. A raw body is left to the handler."""

    @property
    def shape(self) -> type[Shape]:
        shape: type[Shape] = get_type_hints(self.handler)["request"]
        return shape


def find_route(
    routes: Sequence[Route], method: str, raw_path: str
) -> tuple[Route, dict[str, str]] | None:
    for route in routes:
        if route.method == method and (labels := match_path(route.path, raw_path)) is not None:
            return route, labels
    return None
