"""Score the default model on the public records, beside an ARX model and published results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamgp.benchmarks.arx import ARX
from streamgp.benchmarks.indices import error_indices
from streamgp.benchmarks.records import Benchmark, Published, Span
from streamgp.benchmarks.tables import markdown_table, plain
from streamgp.compiled import Floats
from streamgp.errors import DivergenceError
from streamgp.identifier import Identifier
from streamgp.selection.validation import geometric_mean

STARTS = 10


class Model(Protocol):
    def simulate(self, u: Any, y_init: Any) -> Any: ...


class Score(NamedTuple):
    """The free-run RMSE (q,) of each output on one test. It is infinite if the run diverged.

    With several starts, `rmse` is their median.
    """

    test: str
    rmse: Floats
    arx_rmse: Floats
    unit: str = ""
    outputs: tuple[str, ...] = ()
    published: Published | None = None
    worst_rmse: Floats | None = None  # None for a single start

    @property
    def ratio(self) -> float:
        """Our error over the ARX model's, as the geometric mean of the outputs."""
        return geometric_mean(self.rmse) / geometric_mean(self.arx_rmse)


def has_diverged(simulated: Floats) -> bool:
    return not (np.abs(simulated) < 1e100).all()


def free_run_rmse(model: Model, test: Span, window: int) -> Floats:
    """(q,): the error after the `window` outputs that the model is given."""
    try:
        simulated = model.simulate(test.u, test.y[:window])
    except DivergenceError:
        return np.full(test.y.shape[1], np.inf)
    if has_diverged(simulated):
        return np.full(test.y.shape[1], np.inf)
    return error_indices(test.y[window:], simulated[window:]).rmse


def cuts(length: int, starts: int) -> list[int]:
    """How many samples each start leaves out of the training data: 0 to 4.5% of them."""
    return np.linspace(0, 9 * (length // 200), starts).round().astype(int).tolist()


def score_benchmark(benchmark: Benchmark, folder: Path, starts: int = STARTS) -> list[Score]:
    """Fit with the defaults from each start, and ARX once; run each test, in its published unit."""
    (u, y), tests, window = benchmark.read(folder)
    models: list[Model] = [ARX.fit(u, y)]
    models += [Identifier().fit(u[cut:], y[cut:]) for cut in cuts(len(y), starts)]
    published, scores = {name: figures for name, _, figures in benchmark.tests}, []
    for name, test in tests.items():
        linear, *ours = (benchmark.gain * free_run_rmse(model, test, window) for model in models)
        labels = benchmark.unit, benchmark.outputs, published.get(name)
        worst = np.max(ours, axis=0) if starts > 1 else None
        scores.append(Score(name, np.median(ours, axis=0), linear, *labels, worst))
    return scores


def summarise(scores: Sequence[Score]) -> dict[str, Any]:
    """Plain values for JSON. None stands for a run that diverged."""
    ratios = [score.ratio for score in scores if not score.published]
    tests = {
        score.test: {
            "unit": score.unit or None,
            "rmse": [*map(plain, score.rmse.tolist())],
            "worst_rmse": [*map(plain, _errors(score)[-2].tolist())],
            "arx_rmse": [*map(plain, score.arx_rmse.tolist())],
            "ratio": plain(score.ratio),
            "published": score.published and score.published._asdict(),
        }
        for score in scores
    }
    return {"tests": tests, "geometric_mean": plain(geometric_mean(ratios)) if ratios else None}


def format_tables(scores: Sequence[Score]) -> str:
    """Markdown: the official splits, then the other records."""
    tables = []
    ours = ("streamgp",) if scores[0].worst_rmse is None else ("streamgp, median", "Worst")
    if official := [(score, score.published) for score in scores if score.published]:
        peers = "ARX", "Published linear", "Published GP-NARX", "Best published"
        rows = [(f"{s.test}, {s.unit}", *_errors(s)[:, 0], *figures) for s, figures in official]
        tables.append(markdown_table(("Test", *ours, *peers), rows))
    if others := [score for score in scores if not score.published]:
        rows = [row for score in others for row in _ratio_rows(score)]
        mean = geometric_mean([score.ratio for score in others])
        rows.append(("Geometric mean of the records", *[""] * (len(ours) + 1), mean))
        tables.append(markdown_table(("Record", *ours, "ARX", "Ratio"), rows))
    return "\n\n".join(tables)


def _errors(score: Score) -> Floats:
    """(2 or 3, q): our error, the worst start's if there are several, and ARX's."""
    errors = score.rmse, score.worst_rmse, score.arx_rmse
    return np.array([each for each in errors if each is not None])


def _ratio_rows(score: Score) -> list[tuple[Any, ...]]:
    errors = _errors(score).T.tolist()
    if len(errors) == 1:
        return [(score.test, *errors[0], score.ratio)]
    rows = [(f"- {name}", *e, e[0] / e[-1]) for name, e in zip(score.outputs, errors, strict=True)]
    return [(score.test, *[""] * len(errors[0]), score.ratio), *rows]
