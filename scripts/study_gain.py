"""How often the gain's 95% interval holds the truth, on simulated linear plants."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import streamgp
from streamgp.benchmarks.random_plants import KINDS, Plant, random_plant

ORDER = 3  # the highest of a linear plant


def true_gain(plant: Plant) -> float:
    """From the difference equation that the noise-free signals obey exactly."""
    u, y = plant.u[:, 0], plant.noise_free[:, 0]
    lags = [x[ORDER - k : len(x) - k] for x in (y, u) for k in range(1, ORDER + 1)]
    rows = np.column_stack([*lags, np.ones(len(y) - ORDER)])
    weights = np.linalg.lstsq(rows, y[ORDER:], rcond=1e-12)[0]
    assert np.abs(rows @ weights - y[ORDER:]).max() < 1e-8
    return weights[ORDER:-1].sum() / (1 - weights[:ORDER].sum())


def fitted(plant: Plant, samples: int, path: Path | None) -> streamgp.Identifier:
    if path and path.exists():
        return streamgp.load(path)
    model = streamgp.Identifier().fit(plant.u[:samples], plant.y[:samples])
    if path:
        model.save(path)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the number of the first plant")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--samples", type=int, default=500)
    parser.add_argument("--models", type=Path, help="a folder that keeps the fitted models")
    arguments, rows = parser.parse_args(), []
    for number in range(arguments.first, arguments.first + arguments.count):
        plant = random_plant(number * len(KINDS) + KINDS.index("linear"))
        path = arguments.models and arguments.models / f"{number}-{arguments.samples}.model"
        response, truth = fitted(plant, arguments.samples, path).response(), true_gain(plant)
        error, std = abs(response.gain.item() - truth), response.gain_std.item()
        row = {"excitation": plant.excitation, "noise": plant.noise, "pole": plant.noise_pole}
        rows.append(row | {"covered": error <= 1.96 * std, "relative std": std / abs(truth)})
    table = pd.DataFrame(rows)
    for column in ("excitation", "noise", "pole"):
        print(table.groupby(column).agg({"covered": ["size", "mean"], "relative std": "median"}))
    print(f"The interval holds the truth for {table.covered.sum()} of {len(table)} plants.")


if __name__ == "__main__":
    main()
