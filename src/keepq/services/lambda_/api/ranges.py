"""Turns a range that keepq.toml shares into a constraint of a shape."""

from keepq.wire.constraints import Rule


def within(allowed: range) -> Rule:
    return Rule(least=allowed[0], most=allowed[-1])
