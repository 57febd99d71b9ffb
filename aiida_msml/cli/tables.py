"""Results whose lists of rows are printed as tables."""

import click
from rich.cells import cell_len

from aiida_msml.cli.common import Result, _plain


def tabulated(result: Result) -> Result:
    """The result as it is if the command was given `--json`, and otherwise with each list of rows as text."""
    if click.get_current_context().params["as_json"]:
        return result
    return {
        key: "\n" + table(value) if isinstance(value, list) and value and isinstance(value[0], dict) else value
        for key, value in result.items()
    }


def table(rows: list[Result]) -> str:
    """Numbers stand to the right. Empty columns are left out, and so are UUIDs, since the pk is shorter."""
    columns = []
    for name in rows[0]:
        values = [row[name] for row in rows]
        if name != "uuid" and any(value is not None for value in values):
            cells = [name, *(" ".join(_plain(value).split()) for value in values)]
            width = max(map(cell_len, cells))
            gaps = [" " * (width - cell_len(cell)) for cell in cells]
            is_text = any(isinstance(value, str) for value in values)
            columns.append([cell + gap if is_text else gap + cell for cell, gap in zip(cells, gaps, strict=True)])
    return "\n".join("  " + "  ".join(line).rstrip() for line in zip(*columns, strict=True))
