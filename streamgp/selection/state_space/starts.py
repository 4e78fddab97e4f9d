"""Where the fit of a state-space model begins."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from streamgp.compiled import Floats
from streamgp.linalg.cholesky import regress
from streamgp.models.state_space.network import Network
from streamgp.selection.state_space.estimation import Estimate, first_prior
from streamgp.selection.state_space.experiment import Experiment
from streamgp.selection.state_space.parameters import Form
from streamgp.selection.state_space.sensitivities import LARGEST_DENSE
from streamgp.signals.windows import lag_windows, pad_at_rest

_DOUBLINGS = 10  # a Gramian sums 2¹⁰ terms
_SLOWER = 2.5  # from one time constant that is tried to the next


def balanced_arx(experiment: Experiment, lags: int) -> Floats | None:
    """[[A, B], [C, D]] of a ridge ARX model, with its states in falling order of importance.

    They are balanced for the experiment's own inputs. None if gaps leave too few rows.
    """
    outputs = np.where(experiment.measured, experiment.outputs, np.nan)
    signals = pad_at_rest(np.column_stack([outputs, experiment.inputs]), lags)
    rows = lag_windows(signals, lags + 1).transpose(0, 2, 1).reshape(len(experiment), -1)
    joints = np.convolve(experiment.starts[1:], np.ones(lags))[: len(rows) - 1] > 0
    rows = rows[np.append(True, ~joints) & ~np.isnan(rows.sum(axis=1))]
    if len(rows) < 2 * lags + 2:
        return None
    rows -= rows.mean(axis=0)
    gram, ridge = rows.T @ rows, 1e-6 * len(rows)
    for _ in range(2):  # the first pass finds the noise, which sets the ridge
        weights = regress(gram[1:, 1:], gram[0, 1:], ridge)
        ridge = 3 * max(gram[0, 0] - weights @ gram[0, 1:], 0.0) / len(rows) + 1e-10 * len(rows)
    own, given = weights[:lags], weights[lags:].reshape(-1, lags + 1)
    a, c = np.eye(lags, k=1), np.eye(lags)[0]
    a[:, 0], b = own, given[:, 1:].T + own[:, None] * given[:, 0]
    a = _stable(a, len(experiment))

    states = _linear(a, b, c, given[:, 0]).simulate(0 * c, experiment.inputs[:4096])[0][:, :lags]
    visited, reachable, observable, power = states.T @ states, b @ b.T, np.outer(c, c), a
    for _ in range(_DOUBLINGS):
        reachable = reachable + power @ reachable @ power.T
        observable, power = observable + power.T @ observable @ power, power @ power
    visited += 1e-3 * reachable * (np.trace(visited) / (np.trace(reachable) + 1e-300))
    into, out_of = _root(visited / len(states)), _root(observable)
    left, sizes, right = np.linalg.svd(out_of.T @ into)
    sizes = np.sqrt(np.maximum(sizes, 1e-9 * sizes[0] + 1e-100))
    forth, back = into @ right.T / sizes, (left / sizes).T @ out_of.T
    return np.block([[back @ a @ forth, back @ b], [c @ forth, given[:, 0]]])


def truncated(system: Floats, order: int, experiment: Experiment) -> Estimate:
    """The leading states of a balanced system. A high order is put in modal form."""
    n = len(system) - 1
    a, b, c = system[:order, :order], system[:order, n:], system[n, :order]
    a = _stable(a, len(experiment))
    if order <= LARGEST_DENSE:
        return _started(experiment, _linear(a, b, c, system[n, n:]), "dense")
    poles, modes = np.linalg.eig(a)
    pairs = modes[:, poles.imag > 0]
    basis = np.hstack(
        [np.dstack([pairs.real, pairs.imag]).reshape(order, -1), modes[:, poles.imag == 0].real]
    )
    back, blocks = np.linalg.pinv(basis), np.kron(np.eye(order // 2), np.ones((2, 2)))
    a = _stable(back @ a @ basis * blocks, len(experiment)) * blocks
    return _started(experiment, _linear(a, back @ b, c @ basis, system[n, n:]), "modal")


def chain_of_lags(experiment: Experiment, order: int, integrating: bool) -> Estimate:
    """Equal first-order lags in a row, with the best time constant. It needs no past outputs.

    If it integrates, the chain gives the output's change, and one more state sums that.
    """
    inputs, target, used = experiment.inputs, experiment.outputs, experiment.measured
    (length, m), fits = inputs.shape, []
    if integrating:
        target = np.append(np.diff(target), 0.0)
        used = used & np.append(used[1:] & ~experiment.starts[1:], False)
    given = np.column_stack([inputs, np.arange(length) == 0])  # a pulse stands for the first state
    for time in 0.7 * _SLOWER ** np.arange(int(np.log(length / 2) / np.log(_SLOWER)) + 1):
        pole = np.exp(-1 / time)
        a = pole * np.eye(order) + (1 - pole) * np.eye(order, k=1)
        b = (1 - pole) * np.diag(np.append(np.ones(m), time))
        lagged = [given]
        for stage in range(order):
            lag = _linear(pole * np.eye(m + 1), b if not stage else (1 - pole) * np.eye(m + 1))
            lagged.append(lag.simulate(np.zeros(m + 1), lagged[-1])[0][:, : m + 1])
        rows = np.column_stack([inputs, np.ones(length), *lagged[1:]])[used]
        weights = regress(rows.T @ rows, target[used] @ rows, 1e-4 * length)
        misfit = np.sum((target[used] - rows @ weights) ** 2)
        fits.append((misfit, a, (1 - pole) * weights[m + 1 :].reshape(order, -1)[:, :m], weights))
    _, a, b, weights = min(fits, key=lambda fit: fit[0])
    if not integrating:
        network = _linear(a, b, np.eye(order)[0], weights[:m])
        network.weights[-1, -1] = weights[m]
        return _started(experiment, network, "dense")
    a = block_diag(a, 1.0)
    a[-1, 0] = 1.0
    network = _linear(a, np.vstack([b, weights[:m]]), np.eye(order + 1)[-1])
    network.weights[-2, -1] = weights[m]
    return _started(experiment, network, "integrating")


def with_units(linear: Estimate, count: int, random: np.random.Generator) -> Estimate:
    """Add units in random directions that bend within the data, as yet with no effect."""
    linear = rescaled(linear)
    features, weights = linear.run[0], linear.network.weights
    units = random.standard_normal((count, features.shape[1]))
    units[:, linear.network.order - 1] *= linear.form != "integrating"
    units /= (features @ units.T).std(axis=0)[:, None] + 1e-9
    units[:, -1] += random.uniform(-1, 1, count) - features.mean(axis=0) @ units.T
    return replace(linear, network=Network(np.pad(weights, ((0, 0), (0, count))), units))


def at_random(
    first_order: Estimate, order: int, count: int, random: np.random.Generator
) -> Estimate:
    """Small random weights on equal lags, faster than a first-order fit's.

    A strongly nonlinear plant may have states that no linear fit shows.
    """
    experiment, pole = first_order.experiment, max(first_order.network.weights[0, 0], 0.0)
    pace, size = 1.0 - pole ** (2 * order), order + experiment.inputs.shape[1] + 1
    weights = random.standard_normal((order + 1, size + count))
    weights[:order] *= pace * np.repeat([0.0, 0.5, 0.0, 0.1], [order, size - order - 1, 1, count])
    weights[:order, :order] = (1.0 - pace) * np.eye(order)
    weights[order] *= 0.3 * (np.arange(size + count) < order)
    network = Network(weights, random.standard_normal((count, size)) / np.sqrt(size))
    estimate = Estimate(experiment, network, np.zeros((len(experiment.segments), order)))
    return replace(estimate, prior=first_prior(estimate, np.full(order, pace)))


def rescaled(estimate: Estimate) -> Estimate:
    """The same linear model with states of unit variance, and no prior yet."""
    n, weights = estimate.network.order, estimate.network.weights.copy()
    variances = estimate.run[0][:, :n].var(axis=0)
    if estimate.form == "modal":
        variances = np.repeat(variances.reshape(-1, 2).mean(axis=1), 2)
    elif estimate.form == "integrating":
        variances[-1] = 1.0
    spread = np.sqrt(variances + 1e-18)
    weights[:n] /= spread[:, None]
    weights[:, :n] *= spread
    network = Network(weights, estimate.network.units)
    return replace(estimate, network=network, firsts=estimate.firsts / spread, prior=None)


def _started(experiment: Experiment, network: Network, form: Form) -> Estimate:
    firsts = np.zeros((len(experiment.segments), network.order))
    if form == "integrating":
        for first, rows in zip(firsts, experiment.segments, strict=True):
            first[-1] = experiment.outputs[rows][experiment.measured[rows].argmax()]
    return rescaled(Estimate(experiment, network, firsts, form))


def _linear(a: Floats, b: Floats, c: Floats | float = 0.0, d: Floats | float = 0.0) -> Network:
    n, m = b.shape
    weights = np.zeros((n + 1, n + m + 1))
    weights[:n, :n], weights[:n, n:-1], weights[n, :n], weights[n, n:-1] = a, b, c, d
    return Network(weights, np.zeros((0, n + m + 1)))


def _stable(a: Floats, length: int) -> Floats:
    """With any pole pulled in whose time constant exceeds the data's length."""
    (poles, modes), limit = np.linalg.eig(a), 1.0 - 1.0 / length
    if np.abs(poles).max() <= limit:
        return a
    a = (modes * (poles * limit / np.maximum(np.abs(poles), limit)) @ np.linalg.pinv(modes)).real
    return a * limit / max(np.abs(np.linalg.eigvals(a)).max(), limit)


def _root(gramian: Floats) -> Floats:
    sizes, axes = np.linalg.eigh(gramian)
    return axes * np.sqrt(np.maximum(sizes, 1e-14 * sizes.max() + 1e-100))
