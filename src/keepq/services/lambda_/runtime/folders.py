"""A declared function runs from a folder, which one node of a cluster may lack."""

from pathlib import Path

from keepq.services.lambda_.documents import Command, Handler, Program

FOLDER_CHECK_MS = 1_000


def missing_folder(program: Program) -> str | None:
    code = program.code
    if isinstance(code, Handler | Command) and not Path(code.directory).is_dir():
        return code.directory
    return None
