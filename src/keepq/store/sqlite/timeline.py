"""The store's own time, on which timeouts, delays, deduplication and retention are measured.

It starts as the wall clock, and from then on only counts time that passes, so setting the wall
clock does not move it. While the server is down the machine's uptime does the counting. Only across
a reboot is there nothing but the wall clock to say how long that took.
"""

import apsw

from keepq.model.clock import Clock

_STEP_MS = 1_000
"""A smaller difference is not worth a write of its own."""


class Timeline:
    def __init__(self, connection: apsw.Connection, clock: Clock) -> None:
        self._connection = connection
        self._clock = clock
        self._boot_id = clock.boot_id()
        saved_ms, wall_ms, uptime_ms, boot_id = connection.execute(
            "SELECT saved_at, saved_wall_ms, saved_uptime_ms, saved_boot_id FROM store"
        ).get
        if saved_ms is None:
            now_ms = clock.now_ms()
        elif boot_id is not None and boot_id == self._boot_id:
            now_ms = saved_ms + max(0, clock.uptime_ms() - uptime_ms)
        else:
            now_ms = saved_ms + max(0, clock.now_ms() - wall_ms)
        self._booted_at_ms: int = now_ms - clock.uptime_ms()
        self._saved_lead_ms: int | None = 0 if saved_ms is None else saved_ms - wall_ms

    def now_ms(self) -> int:
        return self._booted_at_ms + self._clock.uptime_ms()

    def has_unsaved_step(self) -> bool:
        """After a reboot, a step of the wall clock that was not saved would count as downtime."""
        if self._saved_lead_ms is None:
            return True
        return abs(self.now_ms() - self._clock.now_ms() - self._saved_lead_ms) > _STEP_MS

    def save(self) -> None:
        """Call before each commit that writes, so that no start is earlier than a stored time."""
        uptime_ms, wall_ms = self._clock.uptime_ms(), self._clock.now_ms()
        now_ms = self._booted_at_ms + uptime_ms
        self._connection.execute(
            """UPDATE store
               SET saved_at = ?, saved_wall_ms = ?, saved_uptime_ms = ?, saved_boot_id = ?""",
            (now_ms, wall_ms, uptime_ms, self._boot_id),
        )
        self._saved_lead_ms = now_ms - wall_ms

    def forget_saved(self) -> None:
        """Call after a commit that failed."""
        self._saved_lead_ms = None
