"""The isotropic mixture kernel in the stream, with stated or with refitted hyperparameters."""

from dataclasses import replace

import numpy as np

from streamgp.kernels.gaussian import lag_weights
from streamgp.models.lag_gp.active import SMALLEST_THRESHOLD
from streamgp.models.lag_gp.learner import OutputLearner
from streamgp.models.lag_gp.prior import OutputPrior
from streamgp.options import Isotropic
from streamgp.selection.lag_gp.fitting import Fit, Fitter
from streamgp.selection.lag_gp.structure import ModelStructure
from streamgp.signals.taps import Tap, tap_array


def window_of(kernel: Isotropic, p: int, outputs: int, signals: int) -> tuple[Tap, ...]:
    first = 0 if kernel.outputs else outputs
    if first == signals:
        raise ValueError(
            "with no input, the kernel needs past outputs: use Isotropic(outputs=True)"
        )
    return tuple((signal, lag, 0) for signal in range(first, signals) for lag in range(1, p + 1))


def stated_learner(
    kernel: Isotropic, output: int, outputs: int, signals: int, budget: int
) -> OutputLearner:
    """The learner for a kernel whose p and θ are given."""
    assert kernel.p is not None and kernel.theta is not None
    squared_length, amplitude, decay, noise = kernel.theta
    window, depth = window_of(kernel, kernel.p, outputs, signals), kernel.memory - kernel.p + 1
    output_prior = OutputPrior(
        scaling=np.array([np.zeros(signals), np.ones(signals)]),
        target=tap_array([(output, 0, 0)]),
        linear=tap_array([]),
        window=tap_array(window),
        projection=np.eye(len(window)) / np.sqrt(squared_length),
        linear_prior=np.zeros(0),
        lag_prior=np.maximum(lag_weights(amplitude, decay, depth), 1e-100 * amplitude),
        noise=noise,
        threshold=max(kernel.threshold, SMALLEST_THRESHOLD),
        capacity=budget // depth,
    )
    return replace(OutputLearner.start(output_prior), stated_noise=noise)


def best_fit(fitter: Fitter, kernel: Isotropic, output: int) -> Fit | None:
    """ML-II over p, l², λ1², λ2² and σn², for a data set with the identity as its scaling."""
    data, fits = fitter.data, []
    for p in [kernel.p] if kernel.p else range(1, min(3, kernel.memory) + 1):
        window = window_of(kernel, p, data.outputs, data.record.shape[1])
        outline = ModelStructure(
            (output, 0, 0),
            (),
            window,
            np.eye(len(window)),
            np.ones(len(window)),
            kernel.memory - p + 1,
        )
        if (first := fitter.fit(outline, rounds=2)) is not None:
            fits.append(_best_length(fitter, first))
    return min(fits, key=lambda fit: fit.evidence.cost, default=None)


def _best_length(fitter: Fitter, first: Fit) -> Fit:
    """Walk the length-scale by factors that shrink, for as long as J falls."""
    gains = first.structure.directions.diagonal()  # 1 / each tap's spread

    def at(length: float, near: Fit) -> Fit:
        return fitter.fit(replace(near.structure, length_scales=length * gains), rounds=3) or near

    length = 2.0 / float(gains.min())
    best = at(length, first)
    for factor in (2.0, 0.5, 1.3, 1 / 1.3):
        for _ in range(6):
            candidate = at(length * factor, best)
            if candidate.evidence.cost >= best.evidence.cost:
                break
            best, length = candidate, length * factor
    return best
