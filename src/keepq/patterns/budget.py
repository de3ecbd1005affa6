"""A bound on the work of matching, which grows with both the event and the patterns."""

STEPS_MAX = 2_000_000
"""A step is about one operator tried on one value."""
CHARACTERS_PER_STEP = 32
"""Of a text that is read from end to end."""


class TooCostly(Exception):
    def __init__(self) -> None:
        super().__init__(f"It would take more than {STEPS_MAX} steps.")


class Budget:
    """Share one among all the patterns that a message meets."""

    def __init__(self, steps_max: int = STEPS_MAX) -> None:
        self.spent = 0
        self._steps_max = steps_max

    def spend(self, steps: int) -> None:
        """Call it before the work, so that a refusal is quick."""
        self.spent += steps
        if self.spent > self._steps_max:
            raise TooCostly
