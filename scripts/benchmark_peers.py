"""Free-run error and time of streamgp and of four other libraries, on the suite's splits.

    python scripts/benchmark_peers.py --data DIR [--methods NAME...] [--only RECORD...] [--again]

Needs sysidentpy, fastcan, gpytorch and scikit-learn. A peer's settings are searched for a limited
time, by the free run on the last quarter of the training data, and the best are then fitted to all
of it. Each result is kept in a file, and only missing ones are run: after a change to streamgp,
give `--methods streamgp --again`. The tables and the plot show all that the file holds.
"""

import argparse
import json
import sys
import warnings
from importlib import import_module
from itertools import chain, product
from pathlib import Path
from time import perf_counter

import numpy as np
from peer_models import PEERS

from streamgp import Identifier
from streamgp.benchmarks.arx import ARX
from streamgp.benchmarks.random_plants import random_plant
from streamgp.benchmarks.records import BENCHMARKS
from streamgp.benchmarks.suite import free_run_rmse, geometric_mean
from streamgp.benchmarks.tables import markdown_table
from streamgp.report.drawing import SERIES
from streamgp.writing import write_figure, write_text

OWN = {"streamgp": lambda u, y: Identifier().fit(u, y), "ARX": ARX.fit}
METHODS = [*OWN, *PEERS]
TUNING_ROWS, VALIDATION_ROWS = 20_000, 6_000
# Seconds of search for each output: on records with an official split, and on the others.
LONG_SEARCH, SHORT_SEARCH = 16.0, 3.0


class TunedPeer:
    """A peer's model of each output, from the inputs and that output's own past."""

    def __init__(self, peer, train, window, seconds):
        self.peer, self.window, self.final_seconds, self.settings = peer, window, 0.0, []
        self.scales = [(each.mean(axis=0), each.std(axis=0)) for each in train]
        u, y = self.standardised(*train)
        self.runs = [self.tuned(u, np.ascontiguousarray(column), seconds) for column in y.T]

    def standardised(self, *signals):
        return [(x - mean) / std for x, (mean, std) in zip(signals, self.scales, strict=True)]

    def simulate(self, u, y_init):
        u, starts = self.standardised(u, y_init)
        y = np.column_stack([run(u, start) for run, start in zip(self.runs, starts.T, strict=True)])
        return y * self.scales[1][1] + self.scales[1][0]

    def tuned(self, u, y, seconds):
        """Try the neighbours of the best settings so far, until the time is up."""
        cut = len(y) - min(len(y) // 4, VALIDATION_ROWS)
        early, late = slice(max(cut - TUNING_ROWS, 0), cut), slice(cut - self.window, None)

        def attempt(settings, rows, final):
            """The validation error, the model and the seconds that its fit took."""
            try:
                if settings["lags"] > self.window:
                    raise ValueError("more lags than a test gives")
                start = perf_counter()
                run = self.peer.fit(u[rows], y[rows], final, **settings)
                spent = perf_counter() - start
                error = np.sqrt(np.mean((run(u[late], y[late][: self.window]) - y[late]) ** 2))
            except (ValueError, ArithmeticError):
                return np.inf, None, 0.0
            return np.nan_to_num(error, nan=np.inf, posinf=np.inf), run, spent

        tried, deadline = [], perf_counter() + seconds
        while perf_counter() < deadline or not tried:
            seen = [settings for _, settings in tried]
            near = (each for settings in seen for each in self.neighbours(settings))
            settings = next((s for s in chain(self.peer.starts, near) if s not in seen), None)
            if settings is None:
                break
            tried.append((attempt(settings, early, False), settings))
            tried.sort(key=lambda each: each[0][0])
        best, settings = tried[0]
        whole = attempt(settings, slice(None), True)
        _, run, spent = whole if whole[0] <= 1.2 * best[0] else best  # a new fit may be unstable
        self.final_seconds += spent
        self.settings.append(settings | {"tried": len(tried)})
        return run

    def neighbours(self, settings):
        for name, values in self.peer.axes.items():
            at = values.index(settings[name])
            for value in values[at + 1 : at + 2] + values[max(at - 1, 0) : at]:
                yield settings | {name: value}


def measure(method, benchmark, folder):
    split = benchmark.read(folder)
    if method in OWN:
        plant = random_plant(0)
        OWN[method](plant.u[:1000], plant.y[:1000])  # loads the compiled code
        start = perf_counter()
        model = OWN[method](*split.train)
    else:
        for module in PEERS[method].modules:
            import_module(module)
        start, seconds = perf_counter(), LONG_SEARCH if benchmark.tests else SHORT_SEARCH
        model = TunedPeer(PEERS[method], split.train, split.window, seconds)
    seconds = perf_counter() - start
    errors = {
        name: (benchmark.gain * free_run_rmse(model, test, split.window)).tolist()
        for name, test in split.tests.items()
    }
    final, settings = getattr(model, "final_seconds", seconds), getattr(model, "settings", None)
    return {"rmse": errors, "seconds": seconds, "final_seconds": final, "settings": settings}


def print_tables(results):
    def row(label, found, cell):
        return [label, *(cell(found[method]) if method in found else "" for method in METHODS)]

    errors, ratios, times = [], [], []
    for key, benchmark in BENCHMARKS.items():
        found, title = results.get(key, {}), benchmark.title
        for name, _, _ in benchmark.tests if found else ():
            errors.append(
                row(f"{name}, {benchmark.unit}", found, lambda r, n=name: r["rmse"][n][0])
            )
        if "ARX" in found and not benchmark.tests:
            linear = geometric_mean(found["ARX"]["rmse"][title])
            ratios.append(
                row(title, found, lambda r, t=title, x=linear: geometric_mean(r["rmse"][t]) / x)
            )
        if found:
            times.append(row(title, found, format_seconds))
    tables = {
        "Free-run RMSE": errors,
        "Error over ARX's": ratios,
        "Seconds (with the search)": times,
    }
    for heading, rows in tables.items():
        if rows:
            print(markdown_table([heading, *METHODS], rows), end="\n\n")


def format_seconds(result):
    final, whole = (f"{float(f'{result[key]:.2g}'):g}" for key in ("final_seconds", "seconds"))
    return f"{final} ({whole})" if result["settings"] else final


def draw(results, path):
    """A panel for each record with an official split, by its first test."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    official = {key: each for key, each in BENCHMARKS.items() if each.tests}
    figure = Figure((9, 6.5), layout="constrained")
    for axis, (key, benchmark) in zip(figure.subplots(2, 2).flat, official.items(), strict=True):
        test, _, published = benchmark.tests[0]
        for method, colour, marker in zip(METHODS, SERIES, "*sD^vP", strict=True):
            if result := results.get(key, {}).get(method):
                times, error = [result["final_seconds"], result["seconds"]], result["rmse"][test]
                axis.plot(times, 2 * error, "|:", color=colour)
                size = 14 if method == "streamgp" else 7
                axis.plot(times[0], error, marker, color=colour, markersize=size, label=method)
        axis.axhline(published.best, color="0.4", linestyle="--", lw=1, label="best published")
        axis.set(title=test, xscale="log", yscale="log", ylabel=f"free-run RMSE, {benchmark.unit}")
        axis.set_xlabel("seconds to fit; dotted: with the search for settings")
        axis.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.yaxis.set_minor_formatter(NullFormatter())
        for each in (axis.xaxis, axis.yaxis):
            each.set_major_formatter("{x:g}")
    figure.legend(
        *axis.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    write_figure(path, figure, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="the folder of public records")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--again", action="store_true", help="also run what the file holds")
    parser.add_argument("--results", type=Path, default=Path.home() / ".cache/streamgp/peers.json")
    parser.add_argument("--plot", type=Path, help="the image to draw")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # many of the settings tried give runs that overflow
    path = arguments.results
    path.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(path.read_text()) if path.exists() else {}
    for key, method in product(arguments.only, arguments.methods):
        if missing := BENCHMARKS[key].missing(arguments.data):
            print(f"Skipping {key}: no {' or '.join(missing)}", file=sys.stderr)
        elif arguments.again or method not in results.get(key, {}):
            result = measure(method, BENCHMARKS[key], arguments.data)
            results.setdefault(key, {})[method] = result
            write_text(path, json.dumps(results, indent=1))
            print(key, method, result, file=sys.stderr)
    print_tables(results)
    if arguments.plot:
        draw(results, arguments.plot)


if __name__ == "__main__":
    main()
