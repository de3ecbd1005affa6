import asyncio
import json

import pytest

from keepq.base.errors import StartupError
from keepq.declarations.toml import load_config
from keepq.resources.plans import Owner, SpecError, Specs
from keepq.services.events.declarations import RuleSpec
from keepq.services.events.documents import RuleDeclaration, Target
from keepq.services.reconciler import Reconciler
from keepq.services.scheduler import shapes
from tests.support.accounts import ADMIN_KEY, HOME, arn
from tests.support.schedules import ROLE, Scheduled, at

HOURLY = '[queues.jobs]\n[schedules.tick]\nexpression = "rate(1 hour)"\nqueue = "jobs"\n'


def test_the_file_s_schedules_across_reloads_and_restarts(start_site, tmp_path):
    config = tmp_path / "keepq.toml"
    config.write_text(HOURLY + 'body = { job = "secret-report" }')
    site = start_site(tmp_path / "data", config=config, admin_key=ADMIN_KEY)
    assert list(map(json.loads, site.after(0))) == [{"job": "secret-report"}]
    assert site.server.reload() == []
    assert site.server.client("scheduler", region_name="eu-west-1").get_schedule(Name="tick")
    site.server.stop()
    assert not any(b"secret-report" in each.read_bytes() for each in tmp_path.glob("data/*.*"))
    site = Scheduled(site.server.start())
    assert site.after(3599) == []

    site.create("once", at(site.now_s + 1))
    once = f'[schedules.once]\nexpression = "{at(site.now_s)}"\nqueue = "jobs"\nbody = "file"\n'
    config.write_text(HOURLY + 'body = "new"\n' + once)
    assert site.server.reload()[:2] == [
        "update schedule tick: body changed",
        "create schedule once",
    ]
    assert site.after(1) == ["file", "new"]
    assert site.server.reload() == []
    assert site.names() == ["once", "tick"]

    config.write_text("[queues.jobs]")
    site.server.reload()
    assert (site.names(), site.after(7200)) == ([], [])


def test_a_fifo_queue_gets_every_occurrence_of_the_file_s_schedule(start_site, tmp_path):
    config = tmp_path / "keepq.toml"
    text = HOURLY.replace("1 hour", "1 minute").replace('"jobs"', '"jobs.fifo"')
    config.write_text(text + 'body = "same"\n[queues."jobs.fifo"]')
    site = start_site(config=config)
    assert site.after(60, "jobs.fifo") == ["same", "same"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (HOURLY.replace("rate(1 hour)", "0 3 * * *"), r"tick\.expression: .* six fields"),
        (HOURLY.replace("expression", "description"), r"tick\.expression: this key is missing"),
        (HOURLY + 'time_zone = "Berlin"', r"tick\.time_zone: .*Europe/Berlin"),
        (HOURLY + 'timezone = "UTC"', "time_zone"),
        (HOURLY.replace('= "jobs"', '= "job"'), "did you mean jobs"),
        (HOURLY + 'function = "f"', "does not go with queue"),
        (HOURLY.replace('queue = "jobs"', 'bus = "default"\nbody = "x"'), r"tick\.body: .*JSON"),
        (HOURLY.replace("tick", '"a b"'), "its name must be"),
    ],
)
def test_mistakes_in_the_file(tmp_path, text, complaint):
    (tmp_path / "keepq.toml").write_text(text)
    with pytest.raises(StartupError, match=complaint):
        load_config({"config": tmp_path / "keepq.toml"}, {})


def test_a_stack_owns_groups_schedules_and_scheduled_rules(site):
    run = site.server._run

    def deploy(**by_kind):
        reconciler = Reconciler(run.server.core, run.server.services.sqs.drops)
        specs = Specs("test", {kind.replace("_", "-"): {kind: x} for kind, x in by_kind.items()})
        deploying = reconciler.reconcile(Owner(HOME, "us-east-1", "stack app"), specs)
        return asyncio.run_coroutine_threadsafe(deploying, run.loop).result().changes

    def schedule(group):
        return shapes.CreateSchedule(
            name="a",
            group_name=group,
            schedule_expression="rate(1 hour)",
            flexible_time_window=shapes.FlexibleTimeWindow("OFF"),
            target=shapes.Target(arn("jobs"), ROLE, "stack"),
        )

    site.create("a", "rate(1 day)", State="DISABLED")
    with pytest.raises(SpecError, match="created over the API"):
        deploy(schedule=schedule("default"))
    target = Target(id="1", arn=arn("jobs"), input="1")
    app = {
        "schedule_group": shapes.CreateScheduleGroup("app"),
        "schedule": schedule("app"),
        "rule": RuleSpec(
            "default", RuleDeclaration(name="r", schedule="rate(1 hour)", targets=(target,))
        ),
    }
    assert len(deploy(**app)) == 3
    site.create("added", "rate(1 hour)", GroupName="app")
    assert site.after(0) == ["added", "stack"]
    assert site.after(1800) == deploy(**app) == []
    assert site.after(1800) == ["1", "added", "stack"]
    deploy()
    assert (site.names(), site.after(3600)) == (["a"], [])
