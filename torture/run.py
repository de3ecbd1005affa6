"""One run: start, load, faults, drain and verdict."""

import asyncio
import math
import shutil
import tempfile
import traceback
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from torture import disks, lanes
from torture.checker import Violation, check
from torture.handler import handler
from torture.history import History
from torture.rig import Broken, Rig
from torture.workload import Workload

Fault = Callable[[Rig], Awaitable[None]]

_SHOWN_PER_RULE = 3
_FAULTS_PER_PROGRESS_LINE = 25
_WORKING_S_MAX = 90
_MESSAGES_BETWEEN_FAULTS = 200


class Scenario(Struct, frozen=True):
    name: str
    faults: Sequence[Fault] = ()
    """They come in random order, with the load spread between them."""
    store: Literal["sqlite", "postgres", "postgres with standby", "postgres with lag"] = "sqlite"
    """The standby is synchronous, or else it lags."""
    messages: int = 3_000
    """At least this many are acknowledged."""
    per_second: float = 400
    """The most that producers offer."""
    patches: Sequence[str] = ()
    """Each `module:function` is called in every keepq process before it starts."""
    prepare: Fault | None = None
    """Called before the first start."""
    awaits_expiry: bool = False
    """The load goes on until messages have expired, which takes a minute."""
    must_break: str | None = None
    """For a planted bug: the rule that has to object."""


class Result(Struct, frozen=True):
    passed: bool
    messages: int
    kills: int


async def run(scenario: Scenario, seed: int) -> Result:
    directory = Path(tempfile.mkdtemp(prefix="keepq-torture-"))
    history = History(lanes.LANES)
    rig = Rig(directory, seed, scenario.patches)
    rig.workload = Workload(history, rig.ports, seed, scenario.per_second)
    rig.workload.clock_is_right = disks.ON_STEPPED_CLOCK not in scenario.patches
    try:
        await _exercise(scenario, rig, seed)
    except Exception:
        passed, violations = False, [Violation("broken", traceback.format_exc(), [])]
    else:
        violations = await asyncio.to_thread(lambda: list(check(history)))
        rules = {violation.rule for violation in violations}
        passed = scenario.must_break in rules if scenario.must_break else not rules
    finally:
        await rig.close()

    result = Result(passed, rig.workload.acknowledged, rig.kills)
    print(_summary(scenario, result, history, violations), flush=True)
    if passed:
        shutil.rmtree(directory)
    else:
        _explain(history, violations, directory)
        print(f"  Repeat it: python -m torture {scenario.name} --seed {seed}", flush=True)
    return result


async def _exercise(scenario: Scenario, rig: Rig, seed: int) -> None:
    workload, history = rig.workload, rig.workload.history
    async with handler(history, seed, workload.mapped_sent_at_s) as handler_url:
        (rig.directory / "keepq.toml").write_text(lanes.config(handler_url))
        if scenario.store != "sqlite":
            await rig.start_database()
            if scenario.store != "postgres":
                await rig.start_standby(synchronous=scenario.store == "postgres with standby")
            rig.become_cluster()
        if scenario.prepare is not None:
            await scenario.prepare(rig)
        await rig.start()
        faults = rig.chance.sample(scenario.faults, len(scenario.faults))
        share = scenario.messages / (len(faults) + 1)
        async with workload.running():
            await _until_acknowledged(rig, share)
            for done, fault in enumerate(faults, start=1):
                await asyncio.sleep(rig.chance.uniform(0, 0.3))
                history.faults.append((history.now_s(), fault.__name__))
                await fault(rig)
                await _until_acknowledged(rig, share * (done + 1))
                if done % _FAULTS_PER_PROGRESS_LINE == 0:
                    progress = f"{done} of {len(faults)} faults, {workload.acknowledged:,} messages"
                    print(f"{scenario.name}: {progress} so far", flush=True)
            await workload.rotate(workload.client())  # Faults may have met every earlier one.
            if scenario.awaits_expiry:
                await _until_exercised(history, set(lanes.EXPIRING.values()))
            await workload.drain()
            await workload.read_objects()
            if not scenario.must_break and not history.left_behind:
                last_queues = {path.queues[-1] for path in lanes.PATHS} - {*lanes.EXPIRING.values()}
                await _until_exercised(history, {"purge", "rotate", "filtered", *last_queues})
        for node in rig.nodes:
            node.require_alive()


async def _until_acknowledged(rig: Rig, count: float) -> None:
    """Always some more, which shows that the servers work again."""
    workload = rig.workload
    count = max(count, workload.acknowledged + _MESSAGES_BETWEEN_FAULTS)
    while (before := workload.acknowledged) < count:
        async with asyncio.timeout(_WORKING_S_MAX):
            while workload.acknowledged == before:
                for node in rig.nodes:
                    node.require_alive()
                await asyncio.sleep(0.05)


async def _until_exercised(history: History, actions_and_queues: set[str]) -> None:
    """A lane whose calls are all refused would break no rule."""
    for _ in range(_WORKING_S_MAX):
        missing = set(actions_and_queues)
        for call in history.calls:
            if call.outcome == "succeeded":
                delivered = call.action == "receive" and call.messages
                missing.discard(call.target if delivered else call.action)
        if not missing:
            return
        await asyncio.sleep(1)
    raise Broken(f"these had no part in the run: {sorted(missing)}")


def _summary(
    scenario: Scenario, result: Result, history: History, violations: list[Violation]
) -> str:
    verdict = "FAILED" if not result.passed else "caught" if scenario.must_break else "ok"
    # A mapping's deletes and a schedule's repeats are always unknown, whatever the faults.
    outcomes = Counter(
        call.outcome
        for call in history.calls
        if (call.action != "delete" or call.target not in lanes.MAPPED)
        and (call.target != lanes.SCHEDULES or call.ended_s < math.inf)
    )
    rules = Counter(violation.rule for violation in violations)
    return (
        f"{scenario.name}: {verdict}. {result.messages:,} messages, {len(history.faults)} faults,"
        f" {result.kills} kills, {history.now_s():.0f} s. Calls: {_listed(outcomes)}."
        f" Violations: {_listed(rules) or 'none'}."
    )


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


def _explain(history: History, violations: list[Violation], directory: Path) -> None:
    shown: Counter[str] = Counter()
    for violation in violations:
        shown[violation.rule] += 1
        if shown[violation.rule] <= _SHOWN_PER_RULE:
            print(f"  {violation.rule}: {violation.text}")
            for call in violation.calls:
                print(f"    {call}")
    lines = [(call.began_s, str(call)) for call in history.calls]
    lines += [(at_s, f"{at_s:.3f} FAULT {name}") for at_s, name in history.faults]
    (directory / "history").write_text("".join(f"{line}\n" for _, line in sorted(lines)))
    print(f"  The history, with its faults, and the servers' log are in {directory}")
