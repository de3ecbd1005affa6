import sys

import pytest

from tests.disks.volatile import VolatileDisk


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def disk(monkeypatch, cleanup):
    """Servers that start afterwards are on it."""
    monkeypatch.setattr(sys, "unraisablehook", lambda _: None)  # apsw reports each planned fault.
    disk = VolatileDisk()
    cleanup.callback(disk.unregister)
    return disk
