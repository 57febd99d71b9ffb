"""The rows that benchmarks give, and the Markdown table of them."""

from dataclasses import dataclass

HEADINGS = ("Benchmark", "Work", "Ours", "Peer", "Ratio", "Bar", "Aim", "Result", "Note")


@dataclass(frozen=True)
class Row:
    """With a `ratio`, the bar and aim are the least speed-ups; without, they are the most that `ours` may be."""

    work: str
    unit: str = ""
    ours: float | None = None
    peer: float | None = None
    ratio: float | None = None
    bar: float | None = None
    aim: float | None = None
    note: str = ""
    status: str = ""  # in place of a verdict

    def verdict(self):
        if self.status or self.bar is None:
            return self.status
        met = [name for name, limit in (("aim met", self.aim), ("bar met", self.bar)) if self._meets(limit)]
        return met[0] if met else "MISSED"

    def _meets(self, limit):
        return limit is not None and (self.ours <= limit if self.ratio is None else self.ratio >= limit)


def render(rows, judged):
    """`rows` pairs each row with the name of its benchmark."""
    lines = [HEADINGS, *((name, *_cells(row, judged)) for name, row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    widths[-1] = len(HEADINGS[-1])  # one long note should not widen every line
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths, strict=True))} |" for line in lines)


def _cells(row, judged):
    sign, unit = ("<=", row.unit) if row.ratio is None else (">=", "x")
    return (
        row.work,
        _quantity(row.ours, row.unit),
        _quantity(row.peer, row.unit),
        _quantity(row.ratio, "x"),
        *("" if limit is None else f"{sign} {_quantity(limit, unit)}" for limit in (row.bar, row.aim)),
        row.verdict() if judged else row.status or "no measurement",
        row.note,
    )


def _quantity(value, unit):
    if value is None:
        return ""
    number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{number}x" if unit == "x" else f"{number} {unit}"
