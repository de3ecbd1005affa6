"""Why a pattern is refused."""


class InvalidPattern(ValueError):
    """Its text is the reason, which EventBridge puts after "Event pattern is not valid"."""
