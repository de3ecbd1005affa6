"""Flags, variables and the [server] and [limits] tables."""

from pathlib import Path

import pytest

from keepq.base.errors import StartupError
from keepq.base.limits import LIKE_AWS, Limits
from keepq.config.settings import SETTINGS
from keepq.declarations.toml import load_config


@pytest.fixture
def load(tmp_path):
    def load(text="", env=None, **flags):
        path = tmp_path / "keepq.toml"
        path.write_text(text)
        return load_config(flags, env or {}, path)

    return load


def test_flag_beats_variable_beats_file(serve, tmp_path):
    (tmp_path / "keepq.toml").write_text(
        '[server]\naccount_id = "111111111111"\npublic_url = "http://file/"\nephemeral = true\n'
    )
    variable = {"KEEPQ_ACCOUNT_ID": "222222222222"}
    servers = [serve(), serve(env=variable), serve("--account-id", "333333333333", env=variable)]
    assert [server.client().create_queue(QueueName="q")["QueueUrl"] for server in servers] == [
        "http://file/111111111111/q",
        "http://file/222222222222/q",
        "http://file/333333333333/q",
    ]


def test_a_variable_turns_off_a_switch_of_the_file_and_an_empty_one_does_not(load):
    text = "[server]\nlike_aws = true"
    assert load(text, {"KEEPQ_LIKE_AWS": "false"}).limits == Limits()
    assert load(text, {"KEEPQ_LIKE_AWS": ""}).limits == LIKE_AWS


def test_a_key_may_be_spelled_like_its_flag(load):
    assert load("[server]\nlike-aws = true").limits == LIKE_AWS


def test_a_store_chosen_higher_replaces_one_chosen_lower(load):
    on_disk = load("[server]\nephemeral = true", {"KEEPQ_DATA": "/srv/q"}).server
    assert (on_disk.ephemeral, on_disk.data) == (False, Path("/srv/q"))
    assert load(env={"KEEPQ_DATA": "/srv/q"}, ephemeral=True).server.ephemeral


def test_turning_ephemeral_off_keeps_the_directory_chosen_lower(load):
    settings = load('[server]\ndata = "/srv/q"', {"KEEPQ_EPHEMERAL": "0"}).server
    assert (settings.ephemeral, settings.data) == (False, Path("/srv/q"))


def test_two_stores_at_one_level_are_refused(load):
    with pytest.raises(StartupError, match=r"^--data and --ephemeral: "):
        load(data="d", ephemeral=True)
    with pytest.raises(StartupError, match=r"^KEEPQ_DATA and KEEPQ_EPHEMERAL: "):
        load(env={"KEEPQ_DATA": "d", "KEEPQ_EPHEMERAL": "true"})
    with pytest.raises(StartupError, match=r"toml: server\.data and server\.ephemeral: "):
        load('[server]\ndata = "d"\nephemeral = true')


def test_only_paths_in_the_file_are_relative_to_it(load, tmp_path):
    assert load('[server]\ndata = "state"').server.data == tmp_path / "state"
    assert load(data="state").server.data == Path("state")
    assert load('[server]\ndata = "~/state"').server.data == Path.home() / "state"


def test_allowed_hosts_come_as_repeated_flags_a_comma_list_or_an_array(load):
    configs = [
        load(allow_host=["a.test", "b.test"]),
        load(env={"KEEPQ_ALLOW_HOST": "a.test, b.test"}),
        load('[server]\nallow_host = ["a.test", "b.test"]'),
    ]
    assert {config.server.allow_host for config in configs} == {("a.test", "b.test")}


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("KEEPQ_PORT", "65536"),
        ("KEEPQ_ACCOUNT_ID", "123"),
        ("KEEPQ_REGION", "us:east"),
        ("KEEPQ_PUBLIC_URL", "queue.example.com"),
        ("KEEPQ_PUBLIC_URL", "http://{zone}.example.com"),
        ("KEEPQ_NO_AUTH", "maybe"),
        ("KEEPQ_ALLOW_HOST", "http://queue.example.com"),
    ],
)
def test_a_bad_variable_is_named_with_its_value(load, variable, value):
    with pytest.raises(StartupError) as refusal:
        load(env={variable: value})
    assert str(refusal.value).startswith(f'{variable}: "{value}" is not valid. Use ')


def test_the_port_variable_that_kubernetes_sets_is_ignored(load):
    assert load(env={"KEEPQ_PORT": "tcp://10.0.0.1:80"}).server.port == 9324


def test_limits_override_single_figures_of_like_aws(load):
    limits = load("[limits]\nmax_in_flight = 20_000", like_aws=True).limits
    assert (limits.max_in_flight, limits.queue_reuse_seconds) == (20_000, 60)


def test_the_manual_names_every_setting_and_limit():
    manual = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    names = [*(setting.flag for setting in SETTINGS.values()), *Limits.__struct_fields__]
    assert [name for name in names if f"`{name}" not in manual] == []
