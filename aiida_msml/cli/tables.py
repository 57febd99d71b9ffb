"""Results as text for people."""

from typing import Any

from rich.cells import cell_len


def plain(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {plain(item)}" for key, item in value.items())
    if isinstance(value, list):
        return f"[{', '.join(map(plain, value))}]"
    if isinstance(value, bool) or value is None:
        return {True: "yes", False: "no", None: "-"}[value]
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def table(rows: list[dict[str, Any]]) -> str:
    """Numbers stand to the right. Empty columns are left out, and so are UUIDs, since the pk is shorter."""
    columns = []
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        if name != "uuid" and any(value is not None for value in values):
            cells = [name, *(" ".join(plain(value).split()) for value in values)]
            width = max(map(cell_len, cells))
            gaps = [" " * (width - cell_len(cell)) for cell in cells]
            is_text = any(isinstance(value, str) for value in values)
            columns.append([cell + gap if is_text else gap + cell for cell, gap in zip(cells, gaps, strict=True)])
    return "\n".join("  " + "  ".join(line).rstrip() for line in zip(*columns, strict=True))
