import pytest

from keepq.services.lambda_.runtime import machine

VERSION_1 = "4:memory:/a\n3:cpu,cpuacct:/a\n"
PERIOD = {"cpu/a/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        (VERSION_1, {"cpu/a/cpu.cfs_quota_us": "200000", **PERIOD}, 2),
        (VERSION_1, {"cpu/a/cpu.cfs_quota_us": "-1", **PERIOD}, 64),
    ],
)
def test_a_cgroup_limits_cores_and_memory(tmp_path, monkeypatch, groups, files, cores):
    memory = {"memory.max": "4096\n", "memory/a/memory.limit_in_bytes": "4096\n"}
    for name, text in {"own": groups, **memory, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_GROUPS_ROOT", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    assert (machine.usable_cores(), machine.machine_bytes()) == (cores, 4096)
