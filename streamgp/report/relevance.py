"""A heat map of which lags were relevant at which time."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints
from streamgp.dependence import LagTracker
from streamgp.dependence.arguments import many_rows, named_columns, on_the_grid
from streamgp.report.drawing import shortened
from streamgp.signals.arrays import Signals

_READINGS = 60
_SHORTEST_MEMORY = 500


class RelevanceHistory(NamedTuple):
    """Readings of a `LagTracker` along a record."""

    names: tuple[str, ...]  # inputs, then outputs
    samples: Ints  # (T,): how many samples had been seen at each reading
    scores: dict[str, Floats]  # for each output, (T, signals, lags); NaN where not relevant


def relevance_history(
    u: Any, y: Any, max_lag: int = 50, forgetting: float | None = None
) -> RelevanceHistory:
    """Track a record and read the scores at even steps.

    By default the tracker remembers about a tenth of the record, and at least 500 samples.
    """
    y = many_rows(y, "y")
    u, y = on_the_grid(Signals(y.values[:, :0], None, False) if u is None else many_rows(u, "u"), y)
    inputs, outputs = named_columns(u, "u"), named_columns(y, "y")
    count = max(map(len, [*inputs.values(), *outputs.values()]), default=0)
    if not count:
        raise ValueError("the record holds no samples")
    if forgetting is None:
        forgetting = 1 - 1 / max(count / 10, _SHORTEST_MEMORY)
    tracker = LagTracker(max_lag, forgetting=forgetting)
    edges = np.unique(np.linspace(0, count, _READINGS + 1).astype(int))
    readings: dict[str, list[Floats]] = {name: [] for name in outputs}
    for start, stop in pairwise(edges):
        u, y = ({k: v[start:stop] for k, v in side.items()} for side in (inputs, outputs))
        tracker.update_many(u or None, y)
        for name, earlier in readings.items():
            _, scores, _, relevant = tracker.scores(name)
            earlier.append(np.where(relevant, scores, np.nan))
    return RelevanceHistory(tracker.names, edges[1:], {k: np.array(v) for k, v in readings.items()})


def plot_relevance(axis: Any, history: RelevanceHistory, output: str | None = None) -> Any:
    """Draw time across and one band of lags for each signal; return the image, for a colour bar.

    `axis` is a Matplotlib axis. `output` defaults to the first. Irrelevant lags stay blank.
    """
    output = next(iter(history.scores)) if output is None else output
    if output not in history.scores:
        raise ValueError(f"output must be one of {list(history.scores)}, not {output!r}")
    readings, signals, lags = history.scores[output].shape
    image = axis.imshow(
        history.scores[output].reshape(readings, -1).T,
        extent=(0, history.samples[-1], signals * lags - 0.5, -0.5),
        aspect="auto",
        interpolation="nearest",
        cmap="viridis_r",
        vmin=0,
        vmax=1,
    )
    starts = lags * np.arange(signals)
    for start in starts[1:]:
        axis.axhline(start - 0.5, color="0.3", linewidth=0.6)
    axis.set_yticks(starts + (lags - 1) / 2, [*map(shortened, history.names)], parse_math=False)
    marks = 5 if signals <= 3 else 2
    marked = np.arange(0, lags, max(round(lags / marks), 1))[:marks]
    right = axis.secondary_yaxis("right")
    right.set_yticks((starts[:, None] + marked).ravel(), np.tile(marked, signals), fontsize=6)
    right.set_ylabel("lag")
    axis.set_xlabel("sample")
    axis.set_title(f"What {output} depends on", parse_math=False)
    return image
