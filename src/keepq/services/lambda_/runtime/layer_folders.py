"""Puts a function's layers together in one folder, which stands for Lambda's /opt."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from keepq.services.lambda_.documents import Layer


def merge_layers(layers: Sequence[tuple[Layer, Path]], target: Path) -> None:
    """Each comes with the folder that holds it, and later ones win. Call it in a thread."""
    target.mkdir()
    for layer, folder in layers:
        _make_folder(target / layer.subfolder)
        _overlay(folder, target / layer.subfolder, is_unpacked=bool(layer.sha256))


def _overlay(source: Path, target: Path, *, is_unpacked: bool) -> None:
    """Links are copied and never followed, so nothing is written through one."""
    for path in source.iterdir():
        copy = target / path.name
        if _is_folder(path):
            _make_folder(copy)
            _overlay(path, copy, is_unpacked=is_unpacked)
            continue
        if _is_folder(copy):
            shutil.rmtree(copy)
        copy.unlink(missing_ok=True)
        if is_unpacked and not path.is_symlink():
            os.link(path, copy)  # Both are in the scratch folder, so no bytes need be copied.
        else:
            shutil.copy2(path, copy, follow_symlinks=False)


def _make_folder(path: Path) -> None:
    if not _is_folder(path):
        path.unlink(missing_ok=True)
        path.mkdir()


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
