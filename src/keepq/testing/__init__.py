"""A real keepq server inside your tests."""

from keepq.testing.server import Server

__all__ = ["Server"]
