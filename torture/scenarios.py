"""The runs, and the suites that they belong to."""

from torture import disks, faults
from torture.run import Scenario
from torture.soak import soak

_KILLS = [
    faults.kill,
    faults.kill_during_start_up,
    faults.kill_during_purge,
    faults.kill_during_redrive,
    faults.kill_during_key_rotation,
    faults.kill_during_first_start,
]
_OTHERS = [faults.kill_during_master_key_rotation, faults.pause, faults.vanish]
_DATABASE = [faults.cut_connections, faults.restart_database, faults.crash_database]
_DISK = [
    disks.power_loss,
    disks.power_loss_during_sync,
    disks.kill_during_sync_then_power_loss,
    disks.failing_syncs,
    disks.failing_syncs_then_power_loss,
    disks.full_disk,
]
_CLOCK = [disks.clock_steps, disks.clock_step_while_down]

SLICE = [
    Scenario(
        "cluster",
        [
            *_KILLS[:4],
            faults.pause,
            faults.cut_connections,
            faults.crash_database,
            faults.fail_over,
        ],
        store="postgres with standby",
        per_second=200,
        awaits_expiry=True,
    ),
    Scenario("sqlite", [*_KILLS, *_OTHERS], awaits_expiry=True),
    Scenario(
        "lagging-standby",
        [faults.fail_over_with_loss],
        store="postgres with lag",
        messages=1_500,
        per_second=200,
    ),
    Scenario("migration", [faults.kill_during_migration]),
    Scenario("calm"),
    Scenario(
        "reply-before-commit",
        [faults.kill] * 3,
        messages=1_000,
        patches=["torture.planted:reply_before_commit"],
        must_break="lost",
    ),
    Scenario(
        "notify-after-commit",
        [faults.kill] * 4,
        messages=1_000,
        patches=["torture.planted:notify_after_commit"],
        must_break="torn",
    ),
    Scenario(
        "record-after-firing",
        [faults.kill] * 4,
        messages=1_000,
        patches=["torture.planted:record_after_firing"],
        must_break="doubled",
    ),
    Scenario("no-group-lock", patches=["torture.planted:no_group_lock"], must_break="disordered"),
    Scenario(
        "disk-and-clock",
        [*_DISK, *_CLOCK],
        patches=[disks.ON_FAULTY_DISK, disks.ON_STEPPED_CLOCK],
    ),
    Scenario(
        "sync-off",
        [disks.clean_power_loss] * 2,
        messages=1_000,
        patches=[disks.ON_FAULTY_DISK, "torture.disks:sync_off"],
        must_break="lost",
    ),
]

KILLS = [
    Scenario(
        "sqlite-long",
        [*_KILLS * 12, *[faults.kill] * 50, *_OTHERS * 3],
        messages=800_000,
        per_second=6_000,
    ),
    Scenario(
        "cluster-long",
        [*_KILLS * 5, *[faults.kill_all] * 5, *_OTHERS * 2, *_DATABASE * 3, faults.fail_over],
        store="postgres with standby",
        messages=200_000,
        per_second=1_500,
    ),
    Scenario(
        "lagging-standby-long",
        [*_KILLS, *_DATABASE, faults.pause, faults.fail_over_with_loss],
        store="postgres with lag",
        messages=30_000,
        awaits_expiry=True,
    ),
    Scenario("migration-long", [faults.kill_during_migration, *_KILLS], messages=10_000),
    Scenario("cluster-calm", store="postgres", messages=10_000),
    Scenario(
        "cluster-reply-before-commit",
        [faults.kill_all] * 2,
        store="postgres",
        patches=["torture.planted:reply_before_commit"],
        must_break="lost",
    ),
    Scenario("disk-long", _DISK * 8, messages=40_000, patches=[disks.ON_FAULTY_DISK]),
    Scenario("clock-long", _CLOCK * 5, messages=10_000, patches=[disks.ON_STEPPED_CLOCK]),
    Scenario("cluster-clock", _CLOCK * 3, store="postgres", patches=[disks.ON_STEPPED_CLOCK]),
]

SOAK = [
    Scenario("sqlite-soak", [soak], per_second=200),
    Scenario("cluster-soak", [soak], store="postgres", per_second=100),
]

SUITES = {"slice": SLICE, "kills": KILLS, "soak": SOAK}
