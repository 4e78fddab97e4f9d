"""The choice of inputs and outputs by their dependence, after Chernyshev."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.dependence.arguments import beside, gap_rows, many_rows, named_columns, on_the_grid
from streamgp.dependence.multiple import MultipleDependence
from streamgp.dependence.pairwise import MaximalCorrelation
from streamgp.dependence.tracker import LagTracker
from streamgp.signals.arrays import Signals, as_signals
from streamgp.signals.checks import checked_number

_FEWEST_SAMPLES = 20
_SHIFTS = np.linspace(0.1, 0.9, 9)  # of the record's length
_MOST_COLUMNS = 40  # lagged inputs behind one output's multiple dependence


class Decision(NamedTuple):
    """What became of one variable, and why."""

    name: str
    kept: bool
    score: float  # an input's dependence with the output; an output's on its inputs
    reason: str
    lags: tuple[int, ...] = ()  # an input's relevant lags, strongest first


@dataclass(frozen=True)
class Selection:
    """The decisions, highest score first. Index it by name, or print it."""

    decisions: tuple[Decision, ...]

    @property
    def kept(self) -> list[str]:
        return [decision.name for decision in self.decisions if decision.kept]

    @property
    def dropped(self) -> list[str]:
        return [decision.name for decision in self.decisions if not decision.kept]

    @property
    def heterogeneity(self) -> float:
        """η of the kept variables."""
        return heterogeneity([decision.score for decision in self.decisions if decision.kept])

    def __getitem__(self, name: str) -> Decision:
        return {decision.name: decision for decision in self.decisions}[name]

    def __str__(self) -> str:
        width = max((len(decision.name) for decision in self.decisions), default=0)
        return "\n".join(
            f"{name:{width}}  {score:.2f}  {'kept' if kept else 'dropped'}: {reason}"
            for name, kept, score, reason, _ in self.decisions
        )


def heterogeneity(scores: Any) -> float:
    """η = Σ v_k μ_k / Σ μ_k for the sorted scores μ, with v_k running evenly from -1 to 1.

    It is 0 when all are equal and 1 when only one is above zero.

    >>> heterogeneity([0.0, 0.8, 0.0])
    1.0
    """
    ordered = np.sort(as_signals(scores, "scores").values.ravel())
    if not (ordered >= 0).all():
        raise ValueError("scores must be finite and not negative")
    if len(ordered) < 2 or ordered[0] == ordered[-1]:
        return 0.0
    return float(np.clip(np.linspace(-1, 1, len(ordered)) @ ordered / ordered.sum(), 0, 1))


def select_inputs(
    u: Any,
    y: Any,
    kappa: float = 0.9,
    *,
    measure: Any = None,
    max_lag: int = 0,
    past_output: bool = False,
    screen: bool = True,
) -> Selection:
    """Keep the input that y depends on most, drop those that repeat it, and go on with the rest.

    u is (n, k), a data frame or a dict of columns, and y is (n,). An input repeats another when
    their dependence is at least `kappa`. Each input is taken at its strongest lag up to `max_lag`,
    and with `past_output` the past of y is one of them. With `screen`, an input whose dependence
    could be chance is dropped first.

    `measure` is a function of two arrays, or a statistic (or its class) with `update` and `get`.
    The default is the maximal correlation.
    """
    inputs, output = _records(u, y, max_lag)
    return _select_inputs(inputs, output, kappa, measure, max_lag, past=past_output, screen=screen)


def select_outputs(
    u: Any,
    y: Any,
    mu_min: float = 0.3,
    eta_max: float = 0.1,
    *,
    kappa: float = 0.9,
    measure: Any = None,
    multiple: Any = MultipleDependence,
    max_lag: int = 0,
) -> Selection:
    """Drop the weakest output while its dependence is at most `mu_min` and η at least `eta_max`.

    An output's dependence is `multiple` on the relevant lags of the inputs that `select_inputs`
    keeps for it. `multiple` takes the same forms as `measure`, with an x of shape (n, k).
    """
    mu_min = checked_number(mu_min, "mu_min", 0, 1)
    eta_max = checked_number(eta_max, "eta_max", 0, 1)
    inputs, outputs = _records(u, y, max_lag)
    columns = named_columns(inputs, "u")
    remaining = []
    for name, target in named_columns(outputs, "y").items():
        output = Signals(target[:, None], (name,), True)
        chosen = _select_inputs(inputs, output, kappa, measure, max_lag, past=False, screen=True)
        gaps = gap_rows(beside(inputs, output, "u"))
        each = max(_MOST_COLUMNS // max(len(chosen.kept), 1), 1)
        x = [_delayed(columns[k], lag, gaps) for k in chosen.kept for lag in chosen[k].lags[:each]]
        score = _evaluate(multiple, np.column_stack(x), target) if x else 0.0
        remaining.append((score, name, ", ".join(chosen.kept) or "no input"))

    remaining.sort(key=lambda entry: entry[0])
    decisions = []
    while remaining:
        score, name, _ = remaining[0]
        eta = heterogeneity([entry[0] for entry in remaining])
        if score > mu_min or eta < eta_max or len(remaining) == 1:
            break
        reason = f"dependence at most {mu_min:g}, and heterogeneity {eta:.2f} at least {eta_max:g}"
        decisions.append(Decision(name, False, score, reason))
        del remaining[0]
    for score, name, sources in remaining:
        weak = "" if score > mu_min else f"; weak, but heterogeneity is only {eta:.2f}"
        decisions.append(Decision(name, True, score, f"depends on {sources}{weak}"))
    return Selection(tuple(reversed(decisions)))


def _records(u: Any, y: Any, max_lag: int) -> tuple[Signals, Signals]:
    """Without lags, rows may have any times and any order."""
    inputs, outputs = many_rows(u, "u"), many_rows(y, "y")
    return on_the_grid(inputs, outputs) if max_lag else (inputs, outputs)


def _select_inputs(
    u: Signals, y: Signals, kappa: float, measure: Any, max_lag: int, past: bool, screen: bool
) -> Selection:
    kappa = checked_number(kappa, "kappa", 0, 1)
    rows = beside(u, y, "u")
    target, gaps = rows[:, -1], gap_rows(rows)
    if np.count_nonzero(~np.isnan(target)) < _FEWEST_SAMPLES:
        raise ValueError(f"at least {_FEWEST_SAMPLES} known samples of the output are needed")
    if past and not max_lag:
        raise ValueError("past_output needs a max_lag of 1 or more")
    tracker = LagTracker(max_lag)
    tracker.update_many(u.values, target)
    ranking = tracker.ranking()
    names = u.labels("u") + (y.labels("y") if past else ())

    candidates = []
    for s, name in enumerate(names):
        lags = tuple(lag for signal, lag, _ in ranking if signal == tracker.names[s])
        taken = lags or (int(s == u.values.shape[1]),)
        column = _delayed(rows[:, s], taken[0], gaps)
        candidates.append((_evaluate(measure, column, target), name, column, taken, bool(lags)))

    decisions: list[Decision] = []
    kept: dict[str, list[Floats]] = {}
    for score, name, column, lags, relevant in sorted(candidates, key=lambda entry: -entry[0]):
        if screen and not relevant and not _beats_shifts(measure, column, target, score):
            decisions.append(
                Decision(name, False, score, "no more dependence than chance could give")
            )
            continue
        # A copy shows at equal times, and a delayed copy at the two strongest lags.
        views = [column, rows[:, names.index(name)]] if max_lag else [column]
        overlaps = {
            other: max(_evaluate(measure, *pair) for pair in zip(kept[other], views, strict=True))
            for other in kept
        }
        nearest = max(overlaps, key=overlaps.__getitem__, default=None)
        if nearest is None:
            keep, reason = True, "the strongest"
        elif keep := overlaps[nearest] < kappa:
            reason = f"distinct from the stronger ones ({overlaps[nearest]:.2f} with {nearest})"
        else:
            reason = f"repeats {nearest} ({overlaps[nearest]:.2f}, at least {kappa:g})"
        if keep:
            kept[name] = views
        decisions.append(Decision(name, keep, score, reason, lags))
    return Selection(tuple(decisions))


def _beats_shifts(measure: Any, x: Floats, y: Floats, score: float) -> bool:
    """Whether the measure sees a clear dependence that is too intricate for the lag tracker."""
    shifted = (np.roll(x, int(share * len(x))) for share in _SHIFTS)
    return score > 0.1 and all(score > 0.1 + 2 * _evaluate(measure, far, y) for far in shifted)


def _delayed(values: Floats, lag: int, gaps: Flags) -> Floats:
    """values[t - lag], or NaN where that lies before the start or across a gap."""
    delayed, record = np.full(len(values), np.nan), np.cumsum(gaps)
    end = len(values) - lag  # the lag has pairs, so it is shorter than the record
    delayed[lag:] = np.where(record[lag:] == record[:end], values[:end], np.nan)
    return delayed


def _maximal_correlation(x: Floats, y: Floats) -> float:
    measure = MaximalCorrelation()
    measure.update_many(x, y)
    return measure.get()


def _evaluate(measure: Callable[..., Any] | None, x: Floats, y: Floats) -> float:
    """Any form of measure, on the complete samples. A constant depends on nothing."""
    complete = ~np.isnan(y + x.reshape(len(y), -1).sum(1))
    x, y = x[complete], y[complete]
    if not len(y) or not np.ptp(x) or not np.ptp(y):
        return 0.0
    if hasattr(measure, "get"):
        statistic: Any = measure() if isinstance(measure, type) else deepcopy(measure)
        if hasattr(statistic, "update_many"):
            statistic.update_many(x, y)
        else:
            for sample in zip(x, y, strict=True):
                statistic.update(*sample)
        value = statistic.get()
    elif measure is None or callable(measure):
        value = (measure or _maximal_correlation)(x, y)
    else:
        raise ValueError(f"a measure is a function or has update and get; {measure!r} is neither")
    if value is None or not -1e-9 <= value <= 1 + 1e-9:
        raise ValueError(f"a measure must lie between 0 and 1, but this one gave {value}")
    return float(np.clip(value, 0, 1))
