"""Benchmark figures as Markdown and as JSON. An infinite figure is a run that diverged."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np


def plain(value: float) -> float | None:
    return value if np.isfinite(value) else None


def markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str | float]]) -> str:
    """A table that also lines up as plain text, with numbers to three significant digits."""
    cells = [list(headings), *([_cell(value) for value in row] for row in rows)]
    first, *others = (max(4, *map(len, column)) for column in zip(*cells, strict=True))
    cells.insert(1, ["-" * first, *(":".rjust(width, "-") for width in others)])
    lines = ([row[0].ljust(first), *map(str.rjust, row[1:], others)] for row in cells)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: str | float) -> str:
    if isinstance(value, str):
        return value
    if not np.isfinite(value):
        return "diverged"
    return f"{value:,.0f}" if 99.95 <= value < 1e6 else f"{value:#.3g}"


def scores_as_json(scores: Mapping[str, Any], figures: Mapping[str, float]) -> dict[str, Any]:
    """Named tuples by record, and the figures over all. None stands for a run that diverged."""
    records = {
        name: {key: plain(value) for key, value in score._asdict().items()}
        for name, score in scores.items()
    }
    return {"records": records, "summary": {key: plain(value) for key, value in figures.items()}}


def scores_as_tables(
    scores: Mapping[str, Any],
    figures: Mapping[str, float],
    headings: Sequence[str],
    labels: Mapping[str, str],
) -> str:
    """The same in Markdown."""
    records = markdown_table(("Record", *headings), [(name, *row) for name, row in scores.items()])
    rows = [(labels[key], str(v) if isinstance(v, int) else v) for key, v in figures.items()]
    return f"{records}\n\n{markdown_table((f'Records: {len(scores)}', 'streamgp'), rows)}"
