"""Lengths of time, for people to read."""

_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1))


def duration(seconds: int) -> str:
    """In its largest unit and the next, as in `2 h 5 min`."""
    parts: list[tuple[int, str]] = []
    for unit, size_s in _UNITS:
        count, seconds = divmod(seconds, size_s)
        if count or parts:
            parts.append((count, unit))
    return " ".join(f"{count} {unit}" for count, unit in parts[:2] if count) or "0 s"
