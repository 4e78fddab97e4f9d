"""Score the default model on the public records, beside an ARX model and published results."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamgp.benchmarks.arx import ARX
from streamgp.benchmarks.indices import error_indices
from streamgp.benchmarks.records import Benchmark, Published, Span, Split
from streamgp.compiled import Floats
from streamgp.errors import DivergenceError
from streamgp.identifier import Identifier


class Model(Protocol):
    def simulate(self, u: Any, y_init: Any) -> Any: ...


class Score(NamedTuple):
    """The free-run RMSE (q,) of each output on one test. It is infinite if the run diverged."""

    test: str
    rmse: Floats
    arx_rmse: Floats
    unit: str = ""
    outputs: tuple[str, ...] = ()
    published: Published | None = None

    @property
    def ratio(self) -> float:
        """Our error over the ARX model's, as the geometric mean of the outputs."""
        return geometric_mean(self.rmse) / geometric_mean(self.arx_rmse)


def geometric_mean(values: Any) -> float:
    return float(np.exp(np.mean(np.log(values))))


def free_run_rmse(model: Model, test: Span, window: int) -> Floats:
    """(q,): the error after the `window` outputs that the model is given."""
    try:
        simulated = model.simulate(test.u, test.y[:window])
    except DivergenceError:
        return np.full(test.y.shape[1], np.inf)
    if not (np.abs(simulated) < 1e100).all():
        return np.full(test.y.shape[1], np.inf)
    return error_indices(test.y[window:], simulated[window:]).rmse


def score_split(split: Split) -> list[Score]:
    """Fit both models to the training data with their defaults, and run each test."""
    ours, linear = Identifier().fit(*split.train), ARX.fit(*split.train)
    return [
        Score(
            name, free_run_rmse(ours, test, split.window), free_run_rmse(linear, test, split.window)
        )
        for name, test in split.tests.items()
    ]


def score_benchmark(benchmark: Benchmark, folder: Path) -> list[Score]:
    """The same for a public record, in its published unit."""
    published = {name: figures for name, _, figures in benchmark.tests}
    gain, labels = benchmark.gain, (benchmark.unit, benchmark.outputs)
    return [
        Score(each.test, gain * each.rmse, gain * each.arx_rmse, *labels, published.get(each.test))
        for each in score_split(benchmark.read(folder))
    ]


def summarise(scores: Sequence[Score]) -> dict[str, Any]:
    """Plain values for JSON. None stands for a run that diverged."""

    def plain(value: float) -> float | None:
        return float(value) if np.isfinite(value) else None

    ratios = [score.ratio for score in scores if not score.published]
    tests = {
        score.test: {
            "unit": score.unit or None,
            "rmse": [*map(plain, score.rmse)],
            "arx_rmse": [*map(plain, score.arx_rmse)],
            "ratio": plain(score.ratio),
            "published": score.published and score.published._asdict(),
        }
        for score in scores
    }
    return {"tests": tests, "geometric_mean": plain(geometric_mean(ratios)) if ratios else None}


def format_tables(scores: Sequence[Score]) -> str:
    """Markdown: the official splits, then the other records."""
    tables = []
    if official := [(score, score.published) for score in scores if score.published]:
        headings = (
            "Test",
            "streamgp",
            "ARX",
            "Published linear",
            "Published GP-NARX",
            "Best published",
        )
        rows = [(f"{s.test}, {s.unit}", *s.rmse, *s.arx_rmse, *figures) for s, figures in official]
        tables.append(markdown_table(headings, rows))
    if others := [score for score in scores if not score.published]:
        mean = "Geometric mean of the records", "", "", geometric_mean([s.ratio for s in others])
        rows = [row for score in others for row in _ratio_rows(score)]
        tables.append(markdown_table(("Record", "streamgp", "ARX", "Ratio"), [*rows, mean]))
    return "\n\n".join(tables)


def _ratio_rows(score: Score) -> list[tuple[Any, ...]]:
    if len(score.rmse) == 1:
        return [(score.test, *score.rmse, *score.arx_rmse, score.ratio)]
    errors = zip(score.outputs, score.rmse.tolist(), score.arx_rmse.tolist(), strict=True)
    rows = [(f"- {name}", ours, linear, ours / linear) for name, ours, linear in errors]
    return [(score.test, "", "", score.ratio), *rows]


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
