"""What the commands that write a report share."""

from pathlib import Path
from typing import Any

from aiida_msml.cli.common import Result, check_writable
from aiida_msml.engine.errors import InputError


def check_report_path(path: Path, waits: bool = True) -> None:
    """An earlier report may be replaced, but no other kind of file. Only a command that `waits` writes one."""
    if not waits:
        raise InputError(f"This command would end without writing {path.name}: leave out `-o`, and use `msml report`.")
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page: give {path.name} the suffix .html.")
    check_writable(path, force=True)
    if path.exists():
        with path.open("rb") as existing:
            if b'content="aiida-msml"' not in existing.read(1024):
                raise InputError(f"{path} exists and is not a report: choose another name.")


def report_on(process: Any, path: Path, folder: Path | None = None, force: bool = False) -> Result:
    from aiida_msml.report import write_report

    tables = write_report(process, path, folder, force)
    return {"report": str(path.resolve()), **({"csv": [str(table.resolve()) for table in tables]} if folder else {})}
