"""The public batch model: checks and scales signals, and hands windows to the posteriors."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints, single_threaded_blas
from streamgp.exact.options import Options, check_count
from streamgp.exact.posterior import Posterior
from streamgp.exact.scaling import Scaling
from streamgp.exact.search import blas_threads
from streamgp.exact.selection import Choice, choose
from streamgp.exact.simulation import free_run_variance, run_free
from streamgp.records.signals import Signals, as_signals
from streamgp.records.windows import complete_windows, lag_windows, pad_at_rest

_WORKING_MATRICES = 7  # of n x n numbers, at the peak of a gradient
_WINDOWS_AT_ONCE = 256


class _Fitted(NamedTuple):
    inputs: Scaling
    outputs: Scaling
    choices: list[Choice]  # one for each output

    @property
    def posteriors(self) -> list[Posterior]:
        return [choice.posterior for choice in self.choices]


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
        options = self.options
        outputs = as_signals(y, "y")
        inputs = Signals(outputs.values[:, :0], None, False) if u is None else as_signals(u, "u")
        _check_lengths(inputs.values, outputs.values)
        if not outputs.values.shape[1]:
            raise ValueError("y has no columns")
        if not inputs.values.shape[1] and not options.feeds_back:
            raise ValueError("there is no input, and the model does not use past outputs either")
        table = self._table(inputs.values, outputs.values, pad=False)
        complete = complete_windows(table[:-1], options.lags)
        usable = complete[:, None] & ~np.isnan(outputs.values)
        self._check_training_size(usable.sum(axis=0), table.shape[1])

        scalings = [Scaling.of(signals, options.standardise) for signals in (inputs, outputs)]
        targets = scalings[1].scale(outputs.values)
        table = self._table(scalings[0].scale(inputs.values), targets, pad=False)
        windows = lag_windows(table[:-1], options.lags)
        choices = []
        for rows, target, unit in zip(usable.T, targets.T, scalings[1].unit, strict=True):
            with blas_threads(rows.sum()):
                choices.append(choose(options, windows[rows], target[rows], float(unit)))
        self._state = _Fitted(scalings[0], scalings[1], choices)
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
        pairs = zip(self._fitted.posteriors, self._fitted.outputs.unit, strict=True)
        return self._by_output(
            [each.cost() + len(each.targets) * float(np.log(unit)) for each, unit in pairs]
        )

    @property
    def residuals(self) -> Any:
        """Measured minus predicted at the training samples, which is σn² (K + σn² I)⁻¹ y."""
        pairs = zip(self._fitted.posteriors, self._fitted.outputs.unit, strict=True)
        return self._by_output([unit * each.theta[-1] * each.alpha for each, unit in pairs])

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
        windows, rows = self._windows(u, y)
        mean = self._along(Posterior.mean, windows, rows)
        if not return_std:
            return self._as_mean(mean)
        variance = self._along(partial(Posterior.variance, noise=noise), windows, rows)
        return self._as_mean(mean), self._as_std(variance)

    def covariance(self, u: Any, y: Any = None, *, noise: bool = True) -> Floats:
        """The joint covariance of `predict`: (n, n), or (q, n, n) for y of shape (n, q)."""
        windows, rows = self._windows(u, y)
        fitted, count = self._fitted, len(windows)
        self._check_joint_size(count, 0)
        result = np.full((len(fitted.choices), count, count), np.nan)
        if len(rows):
            for out, each, unit in zip(result, fitted.posteriors, fitted.outputs.unit, strict=True):
                out[np.ix_(rows, rows)] = unit**2 * each.covariance(windows[rows], noise)
        return self._by_output(result)

    def sample(
        self, u: Any, y: Any = None, *, count: int = 1, noise: bool = True, seed: Any = None
    ) -> Floats:
        """Joint draws from the distribution of `predict`: (count, n), or (count, n, q)."""
        check_count("count", count, 1)
        windows, rows = self._windows(u, y)
        self._check_joint_size(len(windows), count)
        random = np.random.default_rng(seed)
        draws = np.tile(self._along(Posterior.mean, windows, rows), (count, 1, 1))
        if len(rows):
            for column, each in enumerate(self._fitted.posteriors):
                root = each.root(windows[rows], noise)
                draws[:, rows, column] += random.standard_normal((count, len(rows))) @ root.T
        return self._as_mean(draws)

    def simulate(
        self, u: Any, y_init: Any = None, *, steps: int | None = None, return_std: bool = False
    ) -> Any:
        """A free run, as long as u (or `steps`, with no input), that starts with y_init.

        The system is taken to be at rest before y_init. The std includes noise and the errors that
        are fed back, and is zero over y_init. Raises DivergenceError if the run overflows.
        """
        fitted, options = self._fitted, self.options
        inputs = self._inputs(u, steps)
        outputs = np.full((len(inputs), len(fitted.choices)), np.nan)
        given = outputs[:0] if y_init is None else fitted.outputs.read(y_init, "y_init")
        known = len(given)
        if known > len(inputs):
            raise ValueError(f"y_init has {known} samples, but the run has only {len(inputs)}")
        if options.feeds_back and not known:
            raise ValueError("y_init must hold at least one sample: the model uses past outputs")
        outputs[:known] = fitted.outputs.scale(given)
        variance = np.zeros(outputs.shape)
        table = self._table(inputs, outputs, pad=True)[known:]
        if known < len(inputs):
            outputs[known:], variance[known:] = self._run(table, known, return_std)
        mean = self._as_mean(outputs)
        mean[:known] = given.reshape(mean[:known].shape)  # to the last bit
        return (mean, self._as_std(variance)) if return_std else mean

    @property
    def _fitted(self) -> _Fitted:
        if self._state is None:
            raise ValueError("the model has not been fitted: call fit(u, y) first")
        return self._state

    def _table(self, inputs: Floats, outputs: Floats, pad: bool) -> Floats:
        """The signals side by side, so that rows t to t + lags - 1 are the window of sample t.

        What came before the record is a state of rest if `pad`, otherwise a gap.
        """
        lags = self.options.lags
        ahead = 1 - self.options.input_delay
        table = pad_at_rest(
            np.hstack([inputs, outputs]) if self.options.feeds_back else inputs, lags
        )
        if not pad:
            table[:lags] = np.nan
        if ahead:
            table[:-1, : inputs.shape[1]] = table[1:, : inputs.shape[1]]
        return table

    def _inputs(self, u: Any, steps: int | None) -> Floats:
        scaling = self._fitted.inputs
        if u is None and not len(scaling.unit):
            check_count("steps", steps, 0, 10**8)
            return np.empty((steps or 0, 0))
        inputs = scaling.scale(scaling.read(u, "u"))
        if steps is not None and steps != len(inputs):
            raise ValueError(f"steps is {steps}, but u has {len(inputs)} samples")
        return inputs

    def _windows(self, u: Any, y: Any) -> tuple[Floats, Ints]:
        if y is None and self.options.feeds_back:
            raise ValueError(
                "y is needed, as the model uses past outputs; simulate runs without it"
            )
        scaling = self._fitted.outputs
        outputs = None if y is None else scaling.scale(scaling.read(y, "y"))
        inputs = self._inputs(u, len(outputs) if u is None and outputs is not None else None)
        if outputs is None:
            outputs = inputs[:, :0]
        _check_lengths(inputs, outputs)
        return self._complete(self._table(inputs, outputs, pad=True))

    def _complete(self, table: Floats) -> tuple[Floats, Ints]:
        """The window of each sample, and which of them touch no gap."""
        lags = self.options.lags
        return lag_windows(table[:-1], lags), np.flatnonzero(complete_windows(table[:-1], lags))

    def _run(self, table: Floats, known: int, with_variance: bool) -> tuple[Floats, Floats | float]:
        """The mean and variance of a free run after its `known` first samples."""
        posteriors, lags = self._fitted.posteriors, self.options.lags
        if not self.options.feeds_back:
            windows, rows = self._complete(table)
            noisy = partial(Posterior.variance, noise=True)
            variance = self._along(noisy, windows, rows) if with_variance else 0.0
            return self._along(Posterior.mean, windows, rows), variance
        self._check_no_gaps(table, known)
        with single_threaded_blas():
            run_free(posteriors, table, lags, known)
            variance = free_run_variance(posteriors, table, lags) if with_variance else 0.0
        return table[lags:, -len(posteriors) :], variance

    def _along(
        self, moment: Callable[[Posterior, Floats], Floats], windows: Floats, rows: Ints
    ) -> Floats:
        """A moment of every output at `rows`, NaN elsewhere, in bounded memory; shape (n, q)."""
        posteriors = self._fitted.posteriors
        result = np.full((len(windows), len(posteriors)), np.nan)
        for start in range(0, len(rows), _WINDOWS_AT_ONCE):
            block = rows[start : start + _WINDOWS_AT_ONCE]
            for column, posterior in enumerate(posteriors):
                result[block, column] = moment(posterior, windows[block])
        return result

    def _by_output(self, values: Any) -> Any:
        return values[0] if self._fitted.outputs.flat else values

    def _as_mean(self, scaled: Floats) -> Floats:
        outputs = self._fitted.outputs
        values = scaled * outputs.unit + outputs.offset
        return values[..., 0] if outputs.flat else values

    def _as_std(self, scaled_variance: Floats) -> Floats:
        outputs = self._fitted.outputs
        values = np.sqrt(scaled_variance) * outputs.unit
        return values[..., 0] if outputs.flat else values

    def _check_training_size(self, counts: Ints, signals: int) -> None:
        options = self.options
        least = 1 if options.optimizer is None else 2
        if options.folds is not None:
            least = max(options.folds, 4)
        if counts.min() < least:
            raise ValueError(
                f"only {counts.min()} samples are measured and have a window of {options.memory} "
                f"lags without gaps, but at least {least} are needed"
            )
        count = int(counts.max())
        widest = max(
            kernel.terms * (options.lags - kernel.terms + 1)
            for kernel in options.kernels(signals).values()
        )
        self._check_memory(
            (_WORKING_MATRICES + len(counts)) * count**2 + 4 * count * widest * signals,
            f"an exact GP on {count:,} samples",
            "Use streamgp.Identifier, which learns any length in bounded memory",
        )

    def _check_joint_size(self, samples: int, draws: int) -> None:
        posteriors = self._fitted.posteriors
        trained = max(len(posterior.targets) for posterior in posteriors)
        self._check_memory(
            samples * ((4 + len(posteriors)) * (samples + draws) + 4 * trained),
            f"the joint distribution of {samples:,} samples",
            "Ask for fewer at a time",
        )

    def _check_memory(self, numbers: int, work: str, remedy: str) -> None:
        gigabytes = 8 * numbers / 1e9
        if gigabytes > self.options.max_gigabytes:
            raise ValueError(
                f"{work} needs about {gigabytes:,.1f} GB, more than "
                f"max_gigabytes={self.options.max_gigabytes:g}. {remedy}"
            )

    def _check_no_gaps(self, table: Floats, known: int) -> None:
        lags, outputs = self.options.lags, len(self._fitted.choices)
        if np.isnan(table[:lags, -outputs:]).any():
            raise ValueError(f"y_init has a gap in its last {lags} samples")
        gaps = np.flatnonzero(np.isnan(table[:-1, :-outputs]).any(axis=1))
        if len(gaps):
            sample = max(gaps[0] + known - lags + 1 - self.options.input_delay, 0)
            raise ValueError(f"u has a gap at sample {sample}, which a free run cannot cross")


def _check_lengths(inputs: Floats, outputs: Floats) -> None:
    if len(inputs) != len(outputs):
        raise ValueError(f"u has {len(inputs)} samples, but y has {len(outputs)}")
