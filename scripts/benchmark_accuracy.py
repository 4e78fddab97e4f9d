"""How well the defaults hold beyond the suite, as Markdown tables.

    python scripts/benchmark_accuracy.py --data DIR [PART...]

plants    seeded random simulated plants, beside an ARX model
seeds     the spread over the model's own seed on the two long records
coverage  how often the 95% band holds the measured output
stream    Wiener-Hammerstein from other rows, and stopped anywhere with no refit
"""

import argparse
from pathlib import Path

import numpy as np

from streamgp import DivergenceError, Identifier
from streamgp.benchmarks.arx import ARX
from streamgp.benchmarks.plants import LARGEST_RATIO, NORMAL_95
from streamgp.benchmarks.random_plants import EXCITATIONS, KINDS, random_plant
from streamgp.benchmarks.records import BENCHMARKS, CIRCUIT, Span, Split
from streamgp.benchmarks.suite import free_run_rmse, has_diverged
from streamgp.benchmarks.tables import markdown_table
from streamgp.selection.validation import geometric_mean

LONG_RECORDS = BENCHMARKS["wiener-hammerstein"], BENCHMARKS["silverbox"]
FIRST_PLANT = 2000  # the defaults were chosen on lower seeds
NEGLIGIBLE = 1e-3  # an error, over the output's std, below which two models count as equal


def free_run(model, plant, split):
    """The error against the noise-free output over that output's std, and whether it ran away.

    A run has run away if it leaves the range of the measured output by more than its span.
    """
    ((u, y),), window = split.tests.values(), split.window
    try:
        run = model.simulate(u, y[:window])[window:]
    except DivergenceError:
        return np.inf, False
    if has_diverged(run):
        return np.inf, False
    errors = (run - plant.noise_free[-len(run) :]) / plant.noise_free.std(axis=0)
    low, high = plant.y.min(axis=0), plant.y.max(axis=0)
    away = ((run < 2 * low - high) | (run > 2 * high - low)).any()
    return geometric_mean(np.maximum(np.sqrt(np.mean(errors**2, axis=0)), NEGLIGIBLE)), away


def groups_of(plant):
    """The table's rows that a plant counts in, as (place, label)."""
    groups = [
        ((0, KINDS.index(plant.kind)), plant.kind),
        ((1, EXCITATIONS.index(plant.excitation)), f"input: {plant.excitation}"),
        ((2, plant.oversampling), f"oversampling {plant.oversampling}"),
        ((3, plant.noise), f"noise {plant.noise:.0%}"),
        ((6, 0), "all"),
    ]
    if plant.noise:
        place = "process" if plant.process_noise else "output"
        groups.append(((4, plant.noise_pole), f"noise pole {plant.noise_pole:g}"))
        groups.append(((5, plant.process_noise), f"{place} noise"))
    return groups


def plants(arguments):
    groups = {}
    for seed in range(arguments.first, arguments.first + arguments.plants):
        plant = random_plant(seed)
        split = Split.of(plant.kind, Span(plant.u, plant.y))
        ours, away = free_run(Identifier().fit(*split.train), plant, split)
        linear = min(free_run(ARX.fit(*split.train), plant, split)[0], 1 / NEGLIGIBLE)
        for group in groups_of(plant):
            groups.setdefault(group, []).append((ours / linear, seed, away))
    rows = []
    for (_, label), found in sorted(groups.items()):
        (ratios, _, away), (worst, seed, _) = np.array(found).T, max(found)
        counts = len(found), np.isinf(ratios).sum(), away.sum(), (ratios > 1.1).sum()
        mean = geometric_mean(np.minimum(ratios, LARGEST_RATIO))
        rows.append(
            (
                label.capitalize(),
                *(f"{n:.0f}" for n in counts),
                mean,
                np.median(ratios),
                worst,
                str(seed),
            )
        )
    counted = "Plants", "Diverged", "Ran away", "Over 1.1"
    return ("Error over ARX's", *counted, "Geometric mean", "Median", "Worst", "Its seed"), rows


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


PARTS = {part.__name__: part for part in (plants, seeds, coverage, stream)}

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
