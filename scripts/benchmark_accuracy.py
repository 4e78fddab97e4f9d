"""How well the defaults hold beyond the suite, as Markdown tables.

    python scripts/benchmark_accuracy.py --data DIR [PART...]

plants    seeded random simulated plants, beside an ARX model
seeds     the spread over the model's own seed on the two long records
starts    the spread when the training data start a little later
coverage  how often the 95% band holds the measured output
stream    Wiener-Hammerstein from other rows, and stopped anywhere with no refit
"""

import argparse
from pathlib import Path

import numpy as np

from streamgp import Identifier
from streamgp.benchmarks.random_plants import KINDS, random_plant
from streamgp.benchmarks.records import BENCHMARKS, CIRCUIT, Span, Split
from streamgp.benchmarks.suite import free_run_rmse, geometric_mean, markdown_table, score_split

LONG_RECORDS = BENCHMARKS["wiener-hammerstein"], BENCHMARKS["silverbox"]
FIRST_PLANT = 1000  # the defaults were chosen on lower seeds
NORMAL_95 = 1.959964


def plants(arguments):
    groups = {kind: [] for kind in KINDS}
    for seed in range(arguments.first, arguments.first + arguments.plants):
        plant = random_plant(seed)
        (score,) = score_split(Split.of(plant.kind, Span(plant.u, plant.y)))
        for group in (plant.kind, f"noise {plant.noise:4.0%}", "all"):
            groups.setdefault(group, []).append((score.ratio, seed))
    rows = []
    for group in (*KINDS, *sorted(groups.keys() - KINDS, key=lambda name: (name == "all", name))):
        if found := groups[group]:
            ratios, (worst, seed) = np.array(found)[:, 0], max(found)
            counts = str(len(ratios)), str((ratios > 1.1).sum())
            name = " ".join(group.split()).capitalize()
            rows.append(
                (name, *counts, geometric_mean(ratios), np.median(ratios), worst, str(seed))
            )
    return (
        "Error over ARX's",
        "Plants",
        "Over 1.1",
        "Geometric mean",
        "Median",
        "Worst",
        "Its seed",
    ), rows


def seeds(arguments):
    rows = []
    for benchmark in LONG_RECORDS:
        split = benchmark.read(arguments.data)
        models = [Identifier(seed=seed).fit(*split.train) for seed in range(5)]
        for name, test in split.tests.items():
            errors = [
                benchmark.gain * free_run_rmse(each, test, split.window)[0] for each in models
            ]
            rows.append((name, *errors, max(errors) / min(errors)))
    return ("Free-run RMSE, mV", *(f"Seed {seed}" for seed in range(5)), "Worst / best"), rows


def starts(arguments):
    rows = []
    for benchmark in (each for each in BENCHMARKS.values() if each.tests):
        split = benchmark.read(arguments.data)
        cuts = np.arange(10) * (len(split.train.y) // 200)
        models = [Identifier().fit(*(signal[cut:] for signal in split.train)) for cut in cuts]
        for name, test in split.tests.items():
            errors = [
                benchmark.gain * free_run_rmse(each, test, split.window)[0] for each in models
            ]
            rows.append((f"{name}, {benchmark.unit}", *np.quantile(errors, (0, 0.5, 1)).tolist()))
    return ("Ten starts", "Best", "Median", "Worst"), rows


def coverage(arguments):
    rows = []
    for benchmark in LONG_RECORDS:
        split = benchmark.read(arguments.data)
        model, (name, (u, y)) = Identifier().fit(*split.train), next(iter(split.tests.items()))
        bands = (
            model.predict(u, y, return_std=True),
            model.simulate(u, y[: split.window], return_std=True),
        )
        inside = [(np.abs(y - mean) <= NORMAL_95 * std)[split.window :] for mean, std in bands]
        rows.append((name, *(f"{each.mean():.1%}" for each in inside)))
    return ("Inside the 95% band", "One step", "Free run"), rows


def stream(arguments):
    benchmark, (u, y) = LONG_RECORDS[0], CIRCUIT.read(arguments.data)
    split = benchmark.read(arguments.data)
    (test,) = split.tests.values()

    def error(model):
        return benchmark.gain * free_run_rmse(model, test, split.window)[0]

    rows = [
        ("Rows 0:100000, silent start included", error(Identifier().fit(u[:100_000], y[:100_000]))),
        ("All 188,000 rows, the test's among them", error(Identifier().fit(u, y))),
    ]
    model, errors = Identifier(), []
    for start in range(0, len(split.train.y), 1000):
        model.learn(*(signals[start : start + 1000] for signals in split.train))
        if model.n_samples >= 60_000:
            errors.append(error(model))
    stops = "of the stops every 1,000 samples from 60,000 to 100,000"
    rows += [(f"Best {stops}", min(errors)), (f"Worst {stops}", max(errors))]
    return ("Wiener-Hammerstein, learned from", "Free-run RMSE, mV"), rows


PARTS = {part.__name__: part for part in (plants, seeds, starts, coverage, stream)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(PARTS))
    parser.add_argument("--data", type=Path, help="the folder of public records")
    parser.add_argument("--plants", type=int, default=48, help="how many")
    parser.add_argument("--first", type=int, default=FIRST_PLANT, help="the first plant's seed")
    given = parser.parse_args()
    if unknown := set(given.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    if given.data is None and given.parts != ["plants"]:
        parser.error("every part but plants needs --data")
    for part in given.parts:
        print(markdown_table(*PARTS[part](given)), end="\n\n", flush=True)
