import math

import pytest

from keepq.dev.handler_writes import HandlerWrites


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
        ("index.js", "require('./lib')", True),
        ("main.py", "", True),
    ],
)
def test_a_save_during_an_invocation_counts_if_it_is_imported(tmp_path, name, source, is_imported):
    file = tmp_path / name
    file.touch()
    importer = file.with_stem("app")
    importer.write_text(source)
    found = HandlerWrites().among([file], [(0, math.inf)], [file, importer], "main.handler")
    assert found == (set() if is_imported else {file})
    assert not HandlerWrites().among([file], [(0, 1)], [file, importer], "main.handler")
