"""The public batch model: wires the parts of this package, and holds no algebra."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints, single_threaded_blas
from streamgp.exact.layout import Layout
from streamgp.exact.limits import check_joint_size, check_training_size
from streamgp.exact.options import Options
from streamgp.exact.posterior import Posterior
from streamgp.exact.search import blas_threads
from streamgp.exact.selection import Choice, choose
from streamgp.exact.simulation import free_run_variance, run_free
from streamgp.signals.arrays import as_signals
from streamgp.signals.checks import check_count
from streamgp.signals.columns import LONGEST_RUN, Columns

_WINDOWS_AT_ONCE = 256


class _Fitted(NamedTuple):
    layout: Layout
    choices: list[Choice]  # one for each output

    @property
    def posteriors(self) -> list[Posterior]:
        return [choice.posterior for choice in self.choices]

    @property
    def counts(self) -> list[int]:
        return [len(posterior.targets) for posterior in self.posteriors]


class ExactGP:
    """The exact Gaussian process y(t) = f(lag window) + noise, one for each output.

    Time grows as n³ and memory as n²; for long records use `Identifier`.

    Parameters
    ----------
    kernel
        "mixture": Σ_h λ1² exp(-h λ2²) exp(-|x_h - x'_h|² / l²), where x_h is p neighbouring lags
        from lag h on, and θ = [l², λ1², λ2², σn²]. "gaussian": λ² exp(-|x - x'|² / l²) on the
        whole window, θ = [l², λ², σn²]. "linear": the Bayesian linear model, θ = [λ², σn²].
    memory
        The window holds lags 1 to `memory`. With 0 the model is a plain regression on the rows of
        a matrix, `fit(X, y)` and `predict(X)`, and the mixture becomes the Gaussian kernel.
    p
        How many neighbouring lags interact, or several values to choose among. Default 1, 2, 3.
    autoregressive
        Whether the window holds past outputs as well as inputs.
    feedthrough
        Take the inputs at lags 0 to `memory` - 1 instead.
    metric, rank
        "isotropic": one l². "diagonal": an l² for each lag of each signal. "full": the distance is
        |W (x - x')|², and θ starts with the entries of W, which has `rank` rows (default square).
    theta
        The one start of the search, or with `optimizer=None` the value to use.
    optimizer, starts
        "gradient" or "nelder-mead", from so many starts unless `theta` is given.
    subset
        Tune θ on so many training samples from all over the record, or on a slice of them.
        The posterior always uses them all.
    folds
        Choose p by cross-validation on so many contiguous folds, instead of by J.
    standardise
        Give each signal zero mean and unit variance first; θ then refers to those signals.
        Predictions and J are always in the user's units.
    max_gigabytes
        Refuse work that would need more memory than this.
    """

    def __init__(
        self,
        kernel: str = "mixture",
        *,
        memory: int = 10,
        p: int | Iterable[int] | None = None,
        autoregressive: bool = True,
        feedthrough: bool = False,
        metric: str = "isotropic",
        rank: int | None = None,
        theta: Sequence[float] | Floats | None = None,
        optimizer: str | None = "gradient",
        starts: int = 3,
        subset: int | slice | None = None,
        folds: int | None = None,
        standardise: bool = True,
        max_gigabytes: float = 8.0,
    ) -> None:
        self.options = Options(
            kernel=kernel,
            memory=memory,
            p=None if p is None else tuple(p) if isinstance(p, Iterable) else (p,),
            autoregressive=autoregressive,
            feedthrough=feedthrough,
            metric=metric,
            rank=rank,
            theta=None if theta is None else as_signals(theta, "theta").values.ravel(),
            optimizer=optimizer,
            starts=starts,
            subset=subset,
            folds=folds,
            standardise=standardise,
            max_gigabytes=max_gigabytes,
        )
        self._state: _Fitted | None = None

    def fit(self, u: Any, y: Any) -> "ExactGP":
        """Start afresh on inputs u, (n,), (n, k) or None, and outputs y, (n,) or (n, q).

        A sample trains the model if it is measured and its window lies in the record and touches
        no gap (NaN). So a row of NaN between two records keeps them apart.
        """
        options, columns = self.options, Columns.of(u, y, None, None)
        if not columns.inputs and not options.feeds_back:
            raise ValueError("there is no input, and the model does not use past outputs either")
        record, flat = columns.record(u, y)
        layout = Layout.of(options, columns, flat, record)
        windows, complete = layout.windows(layout.table(record, at_rest=False))
        targets = layout.scale(record).T[: layout.outputs]
        usable = [complete[~np.isnan(target[complete])] for target in targets]
        check_training_size(options, [len(rows) for rows in usable], windows.shape[2])
        choices = []
        for rows, target, unit in zip(usable, targets, layout.output_units, strict=True):
            with blas_threads(len(rows)):
                choices.append(choose(options, windows[rows], target[rows], float(unit)))
        self._state = _Fitted(layout, choices)
        return self

    @property
    def p(self) -> Any:
        """The chosen p. This and the next properties are lists, by output, unless y was 1-D."""
        return self._by_output([choice.best.p for choice in self._fitted.choices])

    @property
    def theta(self) -> Any:
        """The hyperparameters in use."""
        return self._by_output([choice.best.theta.copy() for choice in self._fitted.choices])

    @property
    def J(self) -> Any:
        """The negative log marginal likelihood of all the training samples."""
        return self._by_output([choice.cost for choice in self._fitted.choices])

    @property
    def residuals(self) -> Any:
        """Measured minus predicted at the training samples, which is σn² (K + σn² I)⁻¹ y."""
        return self._by_output([choice.residuals.copy() for choice in self._fitted.choices])

    @property
    def candidates(self) -> Any:
        """For each p that was tried: its `p`, `theta`, `J` and `validation_rmse`."""
        return self._by_output([list(choice.candidates) for choice in self._fitted.choices])

    def predict(
        self, u: Any, y: Any = None, *, return_std: bool = False, noise: bool = True
    ) -> Any:
        """One step ahead along a record: the mean, or (mean, std), as long as the record.

        y is needed only by an autoregressive model. The system is taken to be at rest before the
        record, and a sample whose window touches a gap gets NaN. `noise=False` gives the
        uncertainty of f alone.
        """
        layout = self._fitted.layout
        mean, variance = self._moments(*self._windows(u, y), return_std, noise)
        result = layout.as_mean(mean)
        return (result, layout.as_std(variance)) if return_std else result

    def covariance(self, u: Any, y: Any = None, *, noise: bool = True) -> Floats:
        """The joint covariance of `predict`: (n, n), or (q, n, n) for y of shape (n, q)."""
        windows, rows = self._windows(u, y)
        fitted, count = self._fitted, len(windows)
        check_joint_size(self.options, fitted.counts, count, 0)
        result = np.full((len(fitted.choices), count, count), np.nan)
        if len(rows):
            units = fitted.layout.output_units
            for out, each, unit in zip(result, fitted.posteriors, units, strict=True):
                out[np.ix_(rows, rows)] = unit**2 * each.covariance(windows[rows], noise)
        return self._by_output(result)

    def sample(
        self, u: Any, y: Any = None, *, count: int = 1, noise: bool = True, seed: Any = None
    ) -> Floats:
        """Joint draws from the distribution of `predict`: (count, n), or (count, n, q)."""
        check_count(count, "count", 1, LONGEST_RUN)
        windows, rows = self._windows(u, y)
        check_joint_size(self.options, self._fitted.counts, len(windows), count)
        random = np.random.default_rng(seed)
        draws = np.tile(self._moments(windows, rows)[0], (count, 1, 1))
        if len(rows):
            for column, each in enumerate(self._fitted.posteriors):
                root = each.root(windows[rows], noise)
                draws[:, rows, column] += random.standard_normal((count, len(rows))) @ root.T
        return self._fitted.layout.as_mean(draws)

    def simulate(
        self, u: Any, y_init: Any = None, *, steps: int | None = None, return_std: bool = False
    ) -> Any:
        """A free run, as long as u (or `steps`, with no input), that starts with y_init.

        The system is taken to be at rest before y_init. The std includes noise and the errors that
        are fed back, and is zero over y_init. Raises DivergenceError if the run overflows.
        """
        layout = self._fitted.layout
        record, rows, known, _ = layout.columns.free_run(u, y_init, steps)
        mean, variance = np.zeros((2, len(record), layout.outputs))
        given = record[:known, : layout.outputs].copy()
        if known < len(record):
            mean[known:], variance[known:] = self._run(record, known, return_std)
        result = layout.as_mean(mean)
        result[:known] = given.reshape(result[:known].shape)
        return (result[rows], layout.as_std(variance)[rows]) if return_std else result[rows]

    @property
    def _fitted(self) -> _Fitted:
        if self._state is None:
            raise ValueError("the model has not been fitted: call fit(u, y) first")
        return self._state

    def _windows(self, u: Any, y: Any) -> tuple[Floats, Ints]:
        layout = self._fitted.layout
        if y is None and self.options.feeds_back:
            raise ValueError("y is needed, as the model uses past outputs; or call simulate")
        columns = layout.columns
        run = columns.free_run(u, None, None) if y is None else columns.placed(u, y)[0]
        windows, complete = layout.windows(layout.table(run.record))
        given = np.arange(len(windows))[run.rows]
        return windows[run.rows], np.flatnonzero(np.isin(given, complete))

    def _run(self, record: Floats, known: int, with_std: bool) -> tuple[Floats, Floats | float]:
        """The scaled mean and variance of a free run after its `known` first samples."""
        layout, posteriors, lags = self._fitted.layout, self._fitted.posteriors, self.options.lags
        table = layout.table(record)[known:]
        if not self.options.feeds_back:
            return self._moments(*layout.windows(table), with_std)
        layout.check_free_run(record, known)
        with single_threaded_blas():
            run_free(posteriors, table, lags, known)
            variance = free_run_variance(posteriors, table, lags) if with_std else 0.0
        return table[lags:, -layout.outputs :], variance

    def _moments(
        self, windows: Floats, rows: Ints, with_std: bool = False, noise: bool = True
    ) -> tuple[Floats, Floats]:
        """The scaled mean and variance (n, q) at `rows`, NaN elsewhere, in bounded memory."""
        posteriors = self._fitted.posteriors
        mean, variance = np.full((2, len(windows), len(posteriors)), np.nan)
        with blas_threads(max(self._fitted.counts)):
            for start in range(0, len(rows), _WINDOWS_AT_ONCE):
                block = rows[start : start + _WINDOWS_AT_ONCE]
                for column, each in enumerate(posteriors):
                    moments = each.moments(windows[block], with_std)
                    mean[block, column], variance[block, column] = moments
        return mean, variance + [noise * each.theta[-1] for each in posteriors]

    def _by_output(self, values: Any) -> Any:
        return values[0] if self._fitted.layout.flat else values
