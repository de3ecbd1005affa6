import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepq.services.lambda_.runtime.zips import check_zip, unpack
from tests.services.lambda_.runtime.support import zip_of


def claiming(size_bytes):
    """A zip of one 1,000-byte file, whose directory gives another size."""
    data = bytearray(zip_of({"a": bytes(1000)}))
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, size_bytes)
    return bytes(data)


REFUSED = {
    "not a zip": b"text",
    "empty": zip_of(),
    "parent": zip_of({"a/../../b": ""}),
    "backslashes": zip_of({"..\\b": ""}),
    "absolute": zip_of({"/b": ""}),
    "file and folder": zip_of({"a": "", "a/b": ""}),
    "loop of links": zip_of(links={"a": "b", "b": "a"}),
    "file below a link": zip_of({"a/b": ""}, links={"a": "c"}),
    "larger than it claims": claiming(10),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_broken_or_escaping_zip_is_refused(kind):
    with pytest.raises(ValueError, match="Could not unzip uploaded file"):
        check_zip(REFUSED[kind])


def test_links_that_point_outside_are_left_out(tmp_path):
    links = {
        "absolute": "/etc",
        "a/up": "../..",
        "here": ".",
        "chain": "here/..",
        "via": "absolute",
    }
    unpack(zip_of({"kept": ""}, links), tmp_path / "code")
    assert {path.name for path in tmp_path.rglob("*")} == {"code", "a", "here", "kept"}


def test_a_zip_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="Unzipped size must be smaller than 262144000 bytes"):
        check_zip(claiming(262_144_000))


@given(st.dictionaries(st.integers(0, 10_000), st.integers(0, 255), max_size=4))
def test_damage_raises_only_lambdas_errors(changes):
    data = bytearray(zip_of({"a/b": "text"}, links={"c": "a/b"}))
    for place, value in changes.items():
        data[place % len(data)] = value
    try:
        check_zip(bytes(data))
    except ValueError as error:
        assert str(error).startswith(("Could not unzip", "Unzipped size"))


def test_unpacking_keeps_modes_and_inner_links(tmp_path):
    unpack(zip_of({"lib/tool": "text"}, {"bin/tool": "../lib/tool"}, 0o4755), tmp_path / "code")
    link = tmp_path / "code/bin/tool"
    assert link.is_symlink()
    assert (link.read_text(), link.stat().st_mode & 0o7777) == ("text", 0o755)
