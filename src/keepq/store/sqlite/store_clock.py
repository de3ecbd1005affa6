"""The store's own time, on which timeouts, delays, deduplication and retention are measured.

It starts as the wall clock, and from then on only counts time that passes, so setting the wall
clock does not move it. While the server is down the machine's uptime does the counting. Only across
a reboot is there nothing but the wall clock to say how long that took.

Running time is that time less the outages in which no server ran. Retention is measured in it.
"""

from bisect import bisect_right

import apsw

from keepq.base.clock import Clock

_STEP_MS = 1_000
"""A smaller difference is not worth a write of its own."""
_HEARTBEAT_MS = 60_000
"""After a crash, up to this much of an idle server's running time is taken for an outage."""


class StoreClock:
    def __init__(self, connection: apsw.Connection, clock: Clock, *, downtime_counts: bool) -> None:
        self._connection = connection
        self._clock = clock
        self.wall_ms = clock.now_ms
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
        self._saved_at_ms: int = now_ms

        self._downtime_counts = downtime_counts
        self._outages_at_ms: list[int] = []
        """In running time."""
        self._outage_ends_ms: list[int] = []
        self._downtimes_ms = [0]
        """Before the first outage, and by the end of each."""
        for outage in connection.execute("SELECT * FROM outage ORDER BY running_at"):
            self._append_outage(*outage)
        self._outages_at_start = self._outages_saved = len(self._outages_at_ms)
        if saved_ms is not None and now_ms > saved_ms:
            self._note_outage(saved_ms, now_ms - saved_ms)
        self._awake_at_ms, self._awake_steady_ms = now_ms, clock.steady_ms()

    def now_ms(self) -> int:
        now_ms = self._booted_at_ms + self._clock.uptime_ms()
        if now_ms - self._awake_at_ms > _STEP_MS:
            self._notice_sleep(now_ms)
        return now_ms

    def running_ms(self, at_ms: int) -> int:
        """The running time of a moment at which a server ran."""
        return at_ms - self._downtimes_ms[bisect_right(self._outage_ends_ms, at_ms)]

    def age_ms(self, since_ms: int, now_ms: int) -> int:
        return self.running_ms(now_ms) - self.running_ms(since_ms)

    def earlier_ms(self, now_ms: int, by_running_ms: int) -> int:
        """The latest moment since which servers have run for that long."""
        running_ms = now_ms - self._downtimes_ms[-1] - by_running_ms
        return running_ms + self._downtimes_ms[bisect_right(self._outages_at_ms, running_ms)]

    def heartbeat_is_due(self) -> bool:
        return self.now_ms() - self._saved_at_ms >= _HEARTBEAT_MS

    def has_unsaved_step(self) -> bool:
        """After a reboot, a step of the wall clock that was not saved would count as downtime."""
        if self._saved_lead_ms is None:
            return True
        return abs(self.now_ms() - self._clock.now_ms() - self._saved_lead_ms) > _STEP_MS

    def save(self) -> None:
        """Call before each commit that writes, so that no start is earlier than a stored time."""
        now_ms, wall_ms = self.now_ms(), self._clock.now_ms()
        uptime_ms = now_ms - self._booted_at_ms
        self._connection.execute(
            """UPDATE store
               SET saved_at = ?, saved_wall_ms = ?, saved_uptime_ms = ?, saved_boot_id = ?""",
            (now_ms, wall_ms, uptime_ms, self._boot_id),
        )
        for number in range(self._outages_saved, len(self._outages_at_ms)):
            outage = (self._outages_at_ms[number], self._downtimes_ms[number + 1])
            self._connection.execute("INSERT OR REPLACE INTO outage VALUES (?, ?)", outage)
        self._outages_saved = len(self._outages_at_ms)
        self._saved_lead_ms, self._saved_at_ms = now_ms - wall_ms, now_ms

    def forget_saved(self) -> None:
        """Call after a rollback."""
        self._saved_lead_ms = None
        self._outages_saved = self._outages_at_start

    def _notice_sleep(self, now_ms: int) -> None:
        """No server runs while the machine sleeps, and only its uptime goes on."""
        steady_ms = self._clock.steady_ms()
        slept_ms = int(now_ms - self._awake_at_ms - (steady_ms - self._awake_steady_ms))
        if slept_ms > _STEP_MS:
            self._note_outage(self._awake_at_ms, slept_ms)
        self._awake_at_ms, self._awake_steady_ms = now_ms, steady_ms

    def _note_outage(self, from_ms: int, length_ms: int) -> None:
        if not self._downtime_counts:
            earlier_ms = self._downtimes_ms[-1]
            self._append_outage(from_ms - earlier_ms, earlier_ms + length_ms)

    def _append_outage(self, running_at_ms: int, downtime_ms: int) -> None:
        self._outages_at_ms.append(running_at_ms)
        self._outage_ends_ms.append(running_at_ms + downtime_ms)
        self._downtimes_ms.append(downtime_ms)
