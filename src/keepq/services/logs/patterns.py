"""FilterLogEvents' patterns of terms."""

import re
from collections.abc import Callable

from keepq.services.logs.groups import InvalidParameterException
from keepq.services.logs.json_patterns import compile_json_pattern

_TERM = re.compile(r'\s*([?-]?)\s*(?:"((?:[^"\\]|\\.)*)"|([^\s"]+))')
_ESCAPE = re.compile(r'\\(["\\])')
_UNSUPPORTED = (
    'keepq matches JSON, and terms such as ERROR, "two words", ?this ?that and -unwanted. It has'
    " no space-delimited or regular expression patterns. Put a term with symbols in quotes."
)


def compile_pattern(pattern: str) -> Callable[[str], bool] | None:
    """None if it matches everything."""
    pattern = pattern.strip()
    if pattern.startswith("{"):
        return compile_json_pattern(pattern)
    if pattern.startswith("["):
        raise InvalidParameterException(_UNSUPPORTED)
    terms: dict[str, list[str]] = {"": [], "?": [], "-": []}
    at = 0
    while at < len(pattern):
        found = _TERM.match(pattern, at)
        if found is None:
            raise InvalidParameterException("Invalid filter pattern: a quote is not closed.")
        sign, quoted, bare = found.groups()
        if bare and bare.startswith("%"):
            raise InvalidParameterException(_UNSUPPORTED)
        if (term := bare or _ESCAPE.sub(r"\1", quoted)).strip():
            terms[sign].append(term)
        at = found.end()
    required, optional, unwanted = terms.values()
    if required or unwanted:  # As on AWS, terms with a question mark then do not count.
        return lambda text: (
            all(term in text for term in required) and not any(term in text for term in unwanted)
        )
    if optional:
        return lambda text: any(term in text for term in optional)
    return None
