from torture.run import Scenario, run


async def test_a_failed_run_prints_its_seed_and_keeps_its_history(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    async def crash_unannounced(rig):
        rig.nodes[0].process.kill()

    scenario = Scenario("crash", [crash_unannounced], messages=0, per_second=2_000)
    result = await run(scenario, seed=42)

    printed = capsys.readouterr().out
    assert not result.passed
    assert "a node ended by itself" in printed
    assert "python -m torture crash --seed 42" in printed
    [history] = tmp_path.glob("*/history")
    assert "FAULT crash_unannounced" in history.read_text()
