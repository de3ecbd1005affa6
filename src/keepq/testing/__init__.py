"""A real keepq server inside your tests."""

from typing import TYPE_CHECKING

__all__ = ["Server"]

if TYPE_CHECKING:
    from keepq.testing.server import Server
else:
    # pytest imports this package with the plugin, whether or not a test needs a server.
    def __getattr__(name: str) -> type:
        if name != "Server":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from keepq.testing.server import Server

        return Server
