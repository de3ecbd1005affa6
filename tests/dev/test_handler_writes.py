import math

import pytest

from keepq.dev.handler_writes import HandlerWrites
from tests.services.lambda_.runtime.support import write_files


@pytest.mark.parametrize(
    ("name", "source", "is_imported"),
    [
        ("out.py", "import os\nopen('out.py', 'w')", False),
        ("out.py", "from lib import (\r\n    a,\r\n    out,\r\n)", True),
        ("out.py", "import a, \\\n    out", True),
        ("out.py", "importlib.import_module('lib.out')", True),
        ("out.js", "require('fs').writeFileSync('out.js', '')", False),
        ("out.ts", "import {\n  a,\n} from './out'", True),
        ("out.js", "require(path.join(__dirname, 'out.js'))", True),
        ("lib/index.js", "require('./lib')", True),
        ("out/index.js", "require('./lib/index'); require('./index'); require('.')", False),
        ("index.js", "require('./lib')", False),
        ("index.js", "require('./')", True),
        ("index.ts", "import { a } from './index'", True),
        ("lib/__init__.py", "import lib.words", True),
        ("out/__init__.py", "from . import lib", False),
        ("__init__.py", "import os", False),
        ("__init__.py", "from . import lib", True),
        ("out.sh", "echo", False),
        ("package.json", "", True),
        ("main.py", "", True),
        ("api/__init__.py", "", True),
    ],
)
def test_a_save_during_an_invocation_counts_if_it_is_imported(tmp_path, name, source, is_imported):
    file = tmp_path / name
    write_files(tmp_path, {name: "", f"app{file.suffix}": source})
    sources = [file, tmp_path / f"app{file.suffix}"]
    declared = [(tmp_path, "api.main.handler")]
    found = HandlerWrites().among([file], [(0, math.inf)], sources, declared)
    assert found == (set() if is_imported else {file})
    assert not HandlerWrites().among([file], [(0, 1)], sources, declared)


def test_a_handler_named_index_is_only_the_one_in_its_own_folder(tmp_path):
    write_files(tmp_path, {"index.js": "", "out/index.js": ""})
    files = [tmp_path / "index.js", tmp_path / "out/index.js"]
    found = HandlerWrites().among(files, [(0, math.inf)], files, [(tmp_path, "index.handler")])
    assert found == {tmp_path / "out/index.js"}
