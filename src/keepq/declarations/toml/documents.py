"""Patterns, policies and other JSON that the file gives as TOML or as text."""

import json

from keepq.config.errors import ConfigError, wrong_value


def json_text(where: str, document: object) -> str:
    """TOML has no null, so a document may also be JSON text."""
    if isinstance(document, str):
        return document
    try:
        return json.dumps(document, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        raise wrong_value(where, document, "quotes around dates, times, nan and inf") from None
    except RecursionError:
        raise ConfigError(where, "it is nested too deeply. Flatten it.") from None
