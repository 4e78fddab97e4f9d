"""False alarms and delays of `Identifier.monitor`, beside River's detectors.

    python scripts/benchmark_monitor.py DATA [--models FOLDER] [--rate RATE]

DATA holds records as for `streamgp benchmark plants`. A model is loaded from FOLDER/NAME.model if
that exists, and otherwise fitted. Each test part counts as healthy, and simulated sensor faults are
added to it. River's detectors watch the residual of a linear model that goes on learning. Each is
made as sensitive as it can be without a false alarm on more outputs than the monitor.
"""

import argparse
import copy
import itertools
from pathlib import Path

import numpy as np
from river import drift, linear_model

import streamgp
from streamgp.benchmarks.plants import find_records, read_record
from streamgp.benchmarks.tables import markdown_table
from streamgp.compiled import single_threaded_blas
from streamgp.monitoring import FALSE_ALARM_RATE

LONGEST_TEST, PEER_TRAINING, PEER_LEAD = 4000, 3000, 500  # samples
INPUT_LAGS, OUTPUT_LAGS = 8, (0, 3)
ONSETS = (1 / 3, 1 / 2, 2 / 3)  # of the test
# In the output's training std, by the samples since the onset.
FAULTS = {
    "Bias of 1 std": lambda k: 1.0 + 0 * k,
    "Bias of -0.5 std": lambda k: -0.5 + 0 * k,
    "Drift of 3 std in 1,000": lambda k: 0.003 * (k + 1),
}
# Each takes a strictness from 0 to 1.
DETECTORS = {
    "ADWIN": [lambda s: drift.ADWIN(delta=10 ** -(0.1 * 3000**s), clock=4)],
    "Page-Hinkley": [
        lambda s, delta=delta: drift.PageHinkley(delta=delta, threshold=5 * 1000**s)
        for delta in (0.005, 0.5)
    ],
}


def faulty(y):
    """For each onset and fault: the onset, and what is added from there on."""
    for onset in (int(share * len(y)) for share in ONSETS):
        for fault in FAULTS.values():
            yield onset, fault(np.arange(len(y) - onset))


def first(flags):
    """The number of samples up to and including the first true one."""
    return next((k for k, flag in enumerate(flags, 1) if flag), np.inf)


def monitored(model, split, u, y, rate):
    """For each output: its false alarms, the share of samples outside, and the delays."""
    monitor, spread = model.monitor(rate), np.nanstd(split.train.y, axis=0)
    healthy, delays, done = copy.deepcopy(monitor).update_many(u, y), [], 0
    for onset, added in faulty(y):
        if onset > done:
            monitor.update_many(u[done:onset], y[done:onset])
        done = onset
        alarm = (
            copy.deepcopy(monitor).update_many(u[onset:], y[onset:] + np.outer(added, spread)).alarm
        )
        # A fault that begins under a false alarm counts as missed.
        delays.append(np.where(healthy.alarm[onset - 1], np.inf, list(map(first, alarm.T))))
    alarms = (np.diff(healthy.alarm, axis=0, prepend=False) & healthy.alarm).sum(axis=0)
    return list(zip(alarms, healthy.outside.mean(axis=0), np.transpose(delays), strict=True))


def residuals(learner, u, y, output_lags, start=0):
    """Of each sample from `start` on, predicted before it is learned."""
    lagged = [np.roll(u, lag, axis=0) for lag in range(INPUT_LAGS)]
    lagged += [np.roll(y, lag + 1) for lag in range(output_lags)]
    rows, errors = np.column_stack([np.ones(len(y)), *lagged]), np.full(len(y), np.nan)
    for t in np.flatnonzero(~np.isnan(rows.sum(axis=1) + y)):
        if t >= max(start, INPUT_LAGS):
            x = dict(enumerate(rows[t].tolist()))
            errors[t] = y[t] - learner.predict_one(x)
            learner.learn_one(x, y[t])
    return errors[start:]


def peer_runs(split, u, y, output, output_lags):
    """Standardised residuals: the end of training, the healthy test, and each (onset, faulty)."""

    def standard(values, like):
        return (values - np.nanmean(like, axis=0)) / (np.nanstd(like, axis=0) + 1e-12)

    train_u, train_y = (standard(each, each)[-PEER_TRAINING:] for each in split.train)
    u, y = standard(u, split.train.u), standard(y, split.train.y)[:, output]
    learner = linear_model.BayesianLinearRegression(alpha=0.01)
    training = residuals(learner, train_u, train_y[:, output], output_lags)
    training = training[len(training) // 2 :]
    scale, runs, done = np.nanstd(training), [], 0
    healthy = residuals(copy.deepcopy(learner), u, y, output_lags)
    for onset, added in faulty(y):
        residuals(learner, u[:onset], y[:onset], output_lags, done)
        done, changed = onset, y + np.append(np.zeros(onset), added)
        runs.append(
            (onset, residuals(copy.deepcopy(learner), u, changed, output_lags, onset) / scale)
        )
    return training[-PEER_LEAD:] / scale, healthy / scale, runs


def firings(detector, errors):
    for error in errors.tolist():
        if measured := error == error:
            detector.update(error)
        yield measured and detector.drift_detected


def peer(make, view, outputs, allowed):
    """The outputs with a false alarm, and the delays, at the least strictness that is allowed."""

    def started(strictness, *parts):
        detector = make(strictness)
        list(firings(detector, view(np.concatenate(parts))))
        return detector

    def false_alarms(s):
        return sum(any(firings(started(s, lead), view(test))) for lead, test, _ in outputs)

    low, high = 0.0, 1.0
    for _ in range(8):
        middle = (low + high) / 2
        low, high = (low, middle) if false_alarms(middle) <= allowed else (middle, high)
    delays = [
        first(firings(started(high, lead, test[:onset]), view(run)))
        for lead, test, runs in outputs
        for onset, run in runs
    ]
    return false_alarms(high), np.reshape(delays, (-1, len(FAULTS)))


def cell(delays):
    median = f"{np.median(delays):.0f}" if np.isfinite(np.median(delays)) else "never"
    return f"{median} ({np.isfinite(delays).mean():.0%})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", type=Path)
    parser.add_argument("--rate", type=float, default=FALSE_ALARM_RATE)
    arguments = parser.parse_args()
    ours, theirs, rows, samples = [], {lags: [] for lags in OUTPUT_LAGS}, [], 0
    for name, (path, _) in find_records(arguments.data).items():
        split, saved = read_record(path), arguments.models and arguments.models / f"{name}.model"
        u, y = (each[:LONGEST_TEST] for each in split.tests[name])
        fitted = saved and saved.exists()
        model = streamgp.load(saved) if fitted else streamgp.Identifier().fit(*split.train)
        ours += (found := monitored(model, split, u, y, arguments.rate))
        alarms, outside, delays = map(np.array, zip(*found, strict=True))
        cells = map(cell, delays.reshape(-1, len(FAULTS)).T)
        rows.append((name, str(alarms.sum()), f"{outside.mean():.0%}", *cells))
        samples += np.count_nonzero(~np.isnan(y))
        for lags, output in itertools.product(OUTPUT_LAGS, range(y.shape[1])):
            theirs[lags].append(peer_runs(split, u, y, output, lags))
    print(markdown_table(("Record", "False alarms", "Outside", *FAULTS), rows))

    alarms, _, delays = map(np.array, zip(*ours, strict=True))
    print(f"\n{alarms.sum()} false alarms in {samples:,} values of {len(alarms)} outputs\n")
    allowed = np.count_nonzero(alarms)
    rows = [("streamgp", str(allowed), *map(cell, delays.reshape(-1, len(FAULTS)).T))]
    for name, makers in DETECTORS.items():
        variants = itertools.product(makers, (np.positive, np.abs), theirs.values())
        results = [peer(*variant, allowed) for variant in variants]
        fair = [each for each in results if each[0] <= allowed] or results
        best = [
            min(
                (delays[:, k] for _, delays in fair),
                key=lambda d: (np.median(d), np.isinf(d).sum()),
            )
            for k in range(len(FAULTS))
        ]
        rows.append((name, str(max(count for count, _ in fair)), *map(cell, best)))
    print("Median delay in samples (share of faults found); for River, its best variant for each")
    print(markdown_table(("Detector", "Outputs with a false alarm", *FAULTS), rows))


if __name__ == "__main__":
    with single_threaded_blas():
        main()
