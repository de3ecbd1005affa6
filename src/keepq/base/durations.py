"""Lengths of time, for people to read."""

_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1))


def duration(seconds: int, *, brief: bool = False) -> str:
    """In its largest unit and the next, as in `2 h 5 min`. If brief, 10 or more stand alone."""
    parts: list[tuple[int, str]] = []
    for unit, size_s in _UNITS:
        count, seconds = divmod(seconds, size_s)
        if count or parts:
            parts.append((count, unit))
    shown = parts[:1] if brief and parts and parts[0][0] >= 10 else parts[:2]
    return " ".join(f"{count} {unit}" for count, unit in shown if count) or "0 s"
