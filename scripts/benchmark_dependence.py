"""Time LagTracker and the running measures beside their peers, on simulated signals.

    python -m pip install scikit-learn ennemi dcor river
    python scripts/benchmark_dependence.py speed | accuracy | measures | alarms

speed: 100 lags over 100,000 samples. accuracy: how many of the true lags each method ranks on
top. measures: the pairwise statistics. alarms: how often unrelated signals are called relevant.
"""

import argparse
import timeit
from functools import partial

import numpy as np
from scipy.signal import lfilter
from timing import fastest

from streamgp import dependence

LAGS = 100
SHAPES = {
    "linear": lambda v: v,
    "square": lambda v: (v**2 - 1) / np.sqrt(2),
    "saturation": lambda v: np.tanh(2 * v) / 0.8,
    "sine": lambda v: np.sin(2 * v) * np.sqrt(2),
}


def autoregression(rng, count, pole):
    return lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.normal(size=count + 1000))[1000:]


def plant(rng, count, pole, noise, shapes):
    """An input, and an output made of one function of it at each of a few random lags."""
    u = autoregression(rng, count + LAGS, pole)
    lags = rng.choice(np.arange(0, LAGS, 10), len(shapes), replace=False) + rng.integers(5)
    y = sum(np.roll(SHAPES[shape](u), lag) for shape, lag in zip(shapes, lags, strict=True))
    return u, y + noise * rng.normal(size=len(u)), lags


def lagged(u, lags):
    return np.array([u[LAGS - lag : len(u) - lag] for lag in range(lags)])


def with_tracker(u, y, lags=LAGS):
    tracker = dependence.LagTracker(lags - 1)
    tracker.update_many(u, y)
    return tracker.scores().scores[0]


def with_scikit_learn(u, y, lags=LAGS):
    from sklearn.feature_selection import mutual_info_regression

    return mutual_info_regression(lagged(u, lags).T, y[LAGS:], n_jobs=-1, random_state=0)


def with_ennemi(u, y, lags=LAGS):
    from ennemi import estimate_mi

    return estimate_mi(y, u, lag=np.arange(lags)).ravel()  # on all cores by default


def with_dcor(u, y, lags=LAGS):
    """Its compiled, parallel, O(n log n) route. The variances are the same at every lag."""
    import dcor

    x = lagged(u, lags)
    return dcor.rowwise(
        dcor.distance_covariance_sqr,
        x,
        np.tile(y[LAGS:], (lags, 1)),
        rowwise_mode=dcor.RowwiseMode.OPTIMIZED,
        compile_mode=dcor.CompileMode.COMPILE_PARALLEL,
    )


METHODS = {
    "LagTracker": with_tracker,
    "scikit-learn": with_scikit_learn,
    "ennemi": with_ennemi,
    "dcor": with_dcor,
}


def speed(rng):
    u, y, lags = plant(rng, 100_000, 0.5, 1.0, list(SHAPES))
    times = {}
    for name, method in METHODS.items():
        method(u[:1000], y[:1000], 4)  # imports and compilation
        start = timeit.default_timer()
        scores = method(u, y)
        times[name] = timeit.default_timer() - start
        print(
            f"{name:13} {times[name]:7.3f} s  {times[name] / times['LagTracker']:5.0f} x  "
            f"found {found(scores, lags)} of {len(lags)} true lags",
            flush=True,
        )


def found(scores, lags):
    """How many true lags are among the highest peaks, taking as many peaks as there are lags."""
    padded = np.pad(scores, 1, constant_values=-np.inf)
    peaks = np.where((scores >= padded[:-2]) & (scores >= padded[2:]), scores, -np.inf)
    return len(set(np.argsort(-peaks)[: len(lags)]) & set(lags))


def accuracy(rng, trials=10):
    print("True lags found in 2,000 noisy samples, of", 2 * trials)
    print(f"{'':22}", *(f"{name:>13}" for name in METHODS))
    for shape in SHAPES:
        for pole in (0.0, 0.8):
            records = [plant(rng, 2000, pole, 8.0, [shape] * 2) for _ in range(trials)]
            counts = [sum(found(m(u, y), lags) for u, y, lags in records) for m in METHODS.values()]
            print(f"{shape:12} pole {pole:3} ", *(f"{n:13}" for n in counts), flush=True)


def measures(rng):
    from river.stats import PearsonCorr

    def one_by_one(kind, x, y):
        statistic = kind()
        for pair in zip(x, y, strict=True):
            statistic.update(*pair)
        return statistic.get()

    def in_a_block(kind, x, y):
        statistic = kind()
        statistic.update_many(x, y)
        return statistic.get()

    for count in (2000, 100_000):
        u, y, _ = plant(rng, count, 0.0, 1.0, ["square"])
        rows = {"PearsonCorr, update": partial(one_by_one, PearsonCorr, u.tolist(), y.tolist())}
        for name in ("MaximalCorrelation", "InformationCorrelation", "MultipleDependence"):
            kind = getattr(dependence, name)
            rows[f"{name}, update"] = partial(one_by_one, kind, u.tolist(), y.tolist())
            rows[f"{name}, update_many"] = partial(in_a_block, kind, u, y)
        rows |= {f"{name}, one lag": partial(method, u, y, 1) for name, method in METHODS.items()}
        for name, work in rows.items():
            print(
                f"{count:7} samples  {name:36} {fastest(work, 3) / len(u) * 1e6:7.3f} µs a sample"
            )


def alarms(rng, trials=1000):
    for pole, count in ((0.0, 5000), (0.95, 500), (0.95, 5000), (0.99, 5000)):
        raised = 0
        for _ in range(trials):
            tracker = dependence.LagTracker(LAGS)
            tracker.update_many(*(autoregression(rng, count, pole) for _ in range(2)))
            raised += "u0" in tracker.relevant_lags()
        print(f"pole {pole:4}, {count:5} samples: an alarm in {raised} of {trials} records")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, accuracy, measures, alarms)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part](np.random.default_rng(0))
