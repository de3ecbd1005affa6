import sys
import venv

import pytest

from keepq.config.errors import ConfigError
from keepq.declarations.toml.functions import read_functions
from tests.services.lambda_.runtime.support import error, function_of, reply, write_files

REPORT = """
import importlib.util, sys
def handler(names, _):
    return sys.executable, [getattr(importlib.util.find_spec(n), "origin", None) for n in names]
"""


def declared(folder, **keys):
    [function] = read_functions({"f": {"handler": "app.handler", **keys}}, folder).values()
    return function_of(function.program.code)


@pytest.mark.parametrize(
    ("place", "keys"),
    [
        ("src/.venv", {}),
        (".venv", {}),
        ("env", {"python": "env/bin/python"}),
        ("env", {"python": "env"}),
    ],
)
async def test_a_virtualenv_gets_boto3_and_no_other_package_of_the_servers(
    runner, tmp_path, place, keys
):
    venv.create(tmp_path / place, symlinks=True)
    [packages] = (tmp_path / place).glob("lib/*/site-packages")
    write_files(tmp_path, {"src/app.py": REPORT, packages / "six.py": ""})
    function = declared(tmp_path, code="src", **keys)
    python, (six, boto3, *others) = await reply(
        runner, function, ["six", "boto3", "click", "keepq"]
    )
    assert (python, six) == (str(tmp_path / place / "bin/python"), str(packages / "six.py"))
    assert boto3.endswith("boto3/__init__.py")
    assert others == [None, None]


async def test_a_broken_virtualenv_is_named(runner, tmp_path):
    write_files(tmp_path, {"app.py": REPORT, ".venv/pyvenv.cfg": ""})
    assert ".venv/bin/python" in (await error(runner, declared(tmp_path)))["errorMessage"]


@pytest.mark.parametrize(
    "keys", [{"python": "env/bin/python"}, {"python": "sh", "runtime": "node"}]
)
def test_a_wrong_python_key_is_refused(tmp_path, keys):
    with pytest.raises(ConfigError, match=r"no Python at|does not go with"):
        declared(tmp_path, **keys)


async def test_a_zip_gets_the_python_that_it_names_or_the_log_says_which(
    runner, uploaded, tmp_path, monkeypatch, caplog
):
    write_files(tmp_path, {"shims/python3.13": "#!/bin/sh\nexit 127"})
    (tmp_path / "shims/python3.13").chmod(0o755)
    (tmp_path / "python3.13").symlink_to(sys.executable)
    monkeypatch.setenv("PATH", f"{tmp_path}/shims:{tmp_path}")
    named, _ = await reply(runner, uploaded("python3.13", {"app.py": REPORT}), [])
    assert (named, caplog.text) == (str(tmp_path / "python3.13"), "")
    other, _ = await reply(runner, uploaded("python3.14", {"app.py": REPORT}), [])
    assert other == sys.executable
    assert "names python3.14" in caplog.text and sys.executable in caplog.text


async def test_a_handlers_module_may_have_a_name_from_the_standard_library(runner, written):
    function = written("handler = lambda *_: 'sent'", "email.py", "email.handler")
    assert await reply(runner, function) == "sent"
