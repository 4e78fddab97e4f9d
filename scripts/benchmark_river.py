"""Accuracy and speed of the River estimators and of `streamgp watch`, beside their peers.

    python -m pip install river krls
    STREAMGP_DATA=data python scripts/benchmark_river.py PART [FAMILY...]

pass      all of the Wiener-Hammerstein record through progressive_val_score
speed     predict_one plus learn_one between refits
latency   percentiles of the same, with refits in the foreground and in the background
watch     rows a second through the command
wiener-hammerstein, silverbox, mackey-glass, friedman
          predict-then-learn RMSE after the first fifth, for the families named (default: all)

Peers get signals that were standardised beforehand, and their pick of our model's lags or
fewer. The settings of each family are chosen by a trial within the first fifth of the record.
"""

import argparse
import os
import subprocess
import sys
import time
from functools import partial
from itertools import combinations_with_replacement, islice
from pathlib import Path

import numpy as np
from river import datasets, evaluate, forest, linear_model, metrics, neighbors, optim, rules, tree
from scipy.io import loadmat

from streamgp import Identifier
from streamgp.river import GPRegressor, NARXRegressor

DATA = Path(os.environ.get("STREAMGP_DATA", "data"))
TRIAL = 2000  # samples
Bayes = linear_model.BayesianLinearRegression


def wiener_hammerstein():
    record = loadmat(DATA / "WienerHammerBenchMark.mat")
    return {"u": record["uBenchMark"].ravel(), "y": record["yBenchMark"].ravel()}


def silverbox():
    record = loadmat(DATA / "SNLS80mV.mat")
    return {"u": record["V1"].ravel(), "y": record["V2"].ravel()}


def mackey_glass():
    return {"y": np.loadtxt(DATA / "kafbox" / "mg30.dat")}


def friedman():
    rows = np.array([[*x.values(), y] for x, y in datasets.synth.Friedman(seed=1).take(10_000)])
    return dict(zip([*"abcdefghij", "y"], rows.T, strict=True))


def samples(record):
    inputs = [name for name in record if name != "y"]
    rows = np.column_stack([record[name] for name in (*inputs, "y")]).tolist()
    return [(dict(zip(inputs, row, strict=False)), row[-1]) for row in rows]


def learned(record, **options):
    inputs = [name for name in record if name != "y"]
    model = Identifier(input_names=inputs, output_names="y", **options)
    model.learn(np.column_stack([record[name] for name in inputs]) if inputs else None, record["y"])
    return model


def lagged(record, lags, start=0, degree=1):
    """Dicts of standardised lags and a constant, with products of the nearest lags up to degree."""
    scaled = {name: (values - values.mean()) / values.std() for name, values in record.items()}
    taps = sorted((lag, name) for name in lags for lag in lags[name])
    columns = [np.pad(scaled[name], (lag, 0), "edge")[: len(scaled["y"])] for lag, name in taps]
    for order in range(2, degree + 1):
        nearest = combinations_with_replacement(columns[: min(len(taps), 6)], order)
        columns += [np.prod(factors, axis=0) for factors in nearest]
    rows = np.column_stack([*columns, np.ones(len(scaled["y"]))])
    for row, y in zip(rows[start:], scaled["y"][start:].tolist(), strict=True):
        yield dict(enumerate(row.tolist())), y


def errors(model, data):
    results = []
    for x, y in data:
        results.append((model.predict_one(x) or 0.0) - y)
        model.learn_one(x, y)
    return np.array(results)


def rmse_after(share, errors):
    return np.nan_to_num(np.sqrt(np.mean(errors[int(share * len(errors)) :] ** 2)), nan=np.inf)


def candidates(family):
    """Each is (model, degree of the products that it is given)."""
    bayes = [Bayes(beta=beta) for beta in (1, 1e4, 1e8)]
    if family == "polynomial":
        return [(model, degree) for model in bayes for degree in (2, 3)]
    descent = [linear_model.LinearRegression(optim.SGD(rate)) for rate in (0.01, 0.001)]
    leaves = [{"leaf_model": model, "leaf_prediction": "model"} for model in bayes]
    models = {
        "linear": [*bayes, *descent, linear_model.PARegressor(eps=0.0)],
        "tree": [tree.HoeffdingTreeRegressor(grace_period=1000, **leaf) for leaf in leaves]
        + [tree.HoeffdingTreeRegressor(delta=0.01, tau=0.2, **leaf) for leaf in leaves[:2]]
        + [tree.HoeffdingTreeRegressor(), tree.HoeffdingAdaptiveTreeRegressor(seed=0)],
        "rules": [rules.AMRules(), rules.AMRules(pred_model=bayes[1])],
        "forest": [
            forest.ARFRegressor(max_features=0.8, seed=0, **leaves[0]),
            forest.ARFRegressor(seed=0),
            forest.AMFRegressor(seed=0),
        ],
        "neighbours": [
            neighbors.KNNRegressor(k, aggregation_method="weighted_mean") for k in (3, 8)
        ],
    }
    return [(model, 1) for model in models[family]]


FAMILIES = ("streamgp", "linear", "tree", "polynomial", "rules", "forest", "neighbours")
SLOW = FAMILIES[4:]  # up to milliseconds a sample


def accuracy(load, families):
    record, static = load(), load is friedman
    count, unit = len(record["y"]), record["y"].std()
    if static:
        choices = [{name: [0] for name in record if name != "y"}]
    else:
        ours = learned(record).relevant_lags["y"]
        choices = [{name: lags[:most] for name, lags in ours.items()} for most in (4, 10, None)]
    start = max(count // 5 - TRIAL, 0)
    for family in families or FAMILIES:
        if family == "streamgp":
            model = GPRegressor() if static else NARXRegressor()
            print(f"streamgp: {rmse_after(0.2, errors(model, samples(record))):.4g}")
            continue
        trials = []
        for lags in choices[:2] if family in SLOW else choices:
            for model, degree in candidates(family):
                data = islice(lagged(record, lags, start, degree), count // 5 - start)
                with np.errstate(all="ignore"):
                    trials.append(
                        (rmse_after(0.5, errors(model.clone(), data)), model, lags, degree)
                    )
        score, model, lags, degree = min(trials, key=lambda trial: trial[0])
        whole = family not in SLOW or count <= 10_000
        if whole:
            score = rmse_after(0.2, errors(model.clone(), lagged(record, lags, degree=degree)))
        notes = f"{model}, {sum(map(len, lags.values()))} lags" + ", trial only" * (not whole)
        print(f"{family}: {score * unit:.4g} ({notes})", flush=True)


def microseconds(model, data):
    start = time.perf_counter()
    for x, y in data:
        model.predict_one(x)
        model.learn_one(x, y)
    return 1e6 * (time.perf_counter() - start) / len(data)


def warm(record):
    """Load the compiled code, so that no timing includes that."""
    errors(NARXRegressor(), samples(record)[5000:9000])


def one_pass():
    record = wiener_hammerstein()
    data, model, core = samples(record), NARXRegressor(), learned(record)
    warm(record)
    start = time.perf_counter()
    evaluate.progressive_val_score(data, model, metrics.RMSE())
    print(f"{len(data):,} samples in {time.perf_counter() - start:.1f} s")
    pairs = zip(
        model.identifier.stream.model().members[0].posteriors,
        core.stream.model().members[0].posteriors,
        strict=True,
    )
    same = all(np.array_equal(ours.weights, theirs.weights) for ours, theirs in pairs)
    print(f"{core.n_features} features; the same weights as Identifier.learn: {same}")


def speed():
    from krls.krls import FB_KRLS

    record, first = wiener_hammerstein(), 50_000
    warm(record)
    lags = {"u": range(10), "y": range(1, 11)}
    ready = [
        ({k: x[k] for k in range(20)}, y) for x, y in islice(lagged(record, lags, first), 51_200)
    ]
    runs = {"BayesianLinearRegression, 20 features": (Bayes(), ready)}
    for budget in (50, 200, 640):
        core = learned({name: values[:first] for name, values in record.items()}, budget=budget)
        core.freeze()
        data = samples(record)[first : first + len(ready)]
        runs[f"NARXRegressor, {core.n_features} features"] = (
            NARXRegressor.from_identifier(core),
            data,
        )
    times = {name: [] for name in runs}
    for start in range(0, len(ready), 5120):  # in turn, so that all meet the same disturbances
        for name, (model, data) in runs.items():
            times[name].append(microseconds(model, data[start : start + 5120]))
    for name, values in times.items():
        print(f"{name}: {np.median(values):.1f} µs a sample")

    rows, targets = np.array([list(x.values()) for x, _ in ready]), np.array([y for _, y in ready])
    seconds = []
    for count in (400, 1400):  # the difference is spent with all centres in use
        start = time.perf_counter()
        peer = FB_KRLS(N=200, kernel_type="Gaussian", sigma=3.0, validate_array=False)
        peer.fit(rows[:count], targets[:count])
        seconds.append(time.perf_counter() - start)
    print(f"krls FB_KRLS, 200 centres: {1000 * (seconds[1] - seconds[0]):.0f} µs a sample")


def latency():
    record = wiener_hammerstein()
    warm(record)
    data = samples(record)[5000:105_000]
    for budget in (200, 640):
        for background in (False, True):
            model, times = NARXRegressor(budget=budget, background=background), []
            for sample in data:
                times.append(microseconds(model, [sample]))
            levels = np.percentile(times, [50, 99, 99.9, 100])
            text = "median {:.0f}, 99% {:.0f}, 99.9% {:.0f}, longest {:.0f} µs".format(*levels)
            print(f"budget {budget}, background={background}: {text}")


def watch():
    rows = np.column_stack(list(wiener_hammerstein().values()))[:100_000].tolist()
    text = "u,y\n" + "".join(f"{u:.6g},{y:.6g}\n" for u, y in rows)
    for budget in (200, 640):
        words = f"-m streamgp watch -u u -y y --budget {budget}".split()
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, *words], input=text.encode(), capture_output=True, check=True
        )
        rate = len(rows) / (time.perf_counter() - start)
        print(f"budget {budget}: {rate:,.0f} rows a second, start-up and refits included")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("part")
    parser.add_argument("families", nargs="*")
    arguments = parser.parse_args()
    parts = {"pass": one_pass, "speed": speed, "latency": latency, "watch": watch}
    for load in (wiener_hammerstein, silverbox, mackey_glass, friedman):
        parts[load.__name__.replace("_", "-")] = partial(accuracy, load, arguments.families)
    if arguments.part not in parts or not set(arguments.families) <= set(FAMILIES):
        parser.error(f"the parts are {list(parts)}, and the families {list(FAMILIES)}")
    parts[arguments.part]()
