"""Free-run error and time to fit of streamgp and of five other libraries.

    python scripts/benchmark_peers.py --data DIR [--methods NAME...] [--only RECORD...] [--again]

The records are the plants in DIR and those with an official split. Needs jax-sysid, sysidentpy,
fastcan, gpytorch and scikit-learn. A peer's settings are chosen by the free run on the last quarter
of the training data, and the best are then fitted to all of it. Each result is kept in a file, and
only missing ones are run: after a change to streamgp, give `--methods streamgp --again`. The tables
and the plot show all that the file holds.
"""

import argparse
import json
import sys
import warnings
from functools import cache
from importlib import import_module
from itertools import chain, product
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from peer_models import PEERS, fit_jax_sysid

from streamgp import Identifier
from streamgp.benchmarks.plants import LARGEST_RATIO, find_records, read_record, warm_up
from streamgp.benchmarks.records import BENCHMARKS
from streamgp.benchmarks.suite import free_run_rmse
from streamgp.benchmarks.tables import markdown_table
from streamgp.report.drawing import SERIES
from streamgp.selection.validation import geometric_mean
from streamgp.writing import write_figure, write_text

RECIPE, SEARCHED = "jax-sysid, one run", "jax-sysid"
METHODS = ["streamgp", RECIPE, SEARCHED, *PEERS]
OFFICIAL = {key: each for key, each in BENCHMARKS.items() if each.tests}
TUNING_ROWS, VALIDATION_ROWS = 20_000, 6_000
# Seconds of search for each output: on records with an official split, and on the plants.
LONG_SEARCH, SHORT_SEARCH = 16.0, 2.0
ACCEPTED = 1.2  # how much worse than in validation the last fit may be; it may be unstable


class Scaled:
    """A peer's model, which sees standardised signals."""

    def __init__(self, train, window):
        self.window, self.final_seconds, self.settings = window, 0.0, []
        self.scales = [(np.nanmean(each, axis=0), np.nanstd(each, axis=0)) for each in train]

    def standardised(self, *signals):
        """With gaps interpolated, which the peers cannot take."""
        pairs = zip(signals, self.scales, strict=True)
        frames = [pd.DataFrame((x - mean) / std) for x, (mean, std) in pairs]
        filled = [each.interpolate(limit_direction="both").fillna(0.0) for each in frames]
        return [np.array(each, order="C") for each in filled]

    def simulate(self, u, y_init):
        return self.run(*self.standardised(u, y_init)) * self.scales[1][1] + self.scales[1][0]

    def parts(self, count):
        """The rows to tune on, and those to validate on."""
        cut = count - min(count // 4, VALIDATION_ROWS)
        return slice(max(cut - TUNING_ROWS, 0), cut), slice(cut - self.window, None)

    def error(self, run, u, y):
        error = np.sqrt(np.mean((run(u, y[: self.window]) - y) ** 2))
        return np.nan_to_num(error, nan=np.inf, posinf=np.inf)


class JaxSysid(Scaled):
    """2 + 2 q states for q outputs; or the best of two orders, each from two starts."""

    def __init__(self, train, window, search):
        super().__init__(train, window)
        u, y = self.standardised(*train)
        (early, late), usual, tried = self.parts(len(y)), 2 + 2 * y.shape[1], []
        for settings in product((usual, 2 * usual), (0, 1)) if search else ():
            run = fit_jax_sysid(u[early], y[early], *settings)
            tried.append((self.error(run, u[late], y[late]), settings, run))
        error, settings, run = min(tried, key=lambda t: t[0], default=(np.inf, (usual, 0), None))
        start = perf_counter()
        self.run = fit_jax_sysid(u, y, *settings)
        self.final_seconds, self.settings = perf_counter() - start, settings
        if search and self.error(self.run, u[late], y[late]) > ACCEPTED * error:
            self.run = run


class TunedPeer(Scaled):
    """A NARX model of each output, from the inputs and that output's own past."""

    def __init__(self, peer, train, window, seconds):
        super().__init__(train, window)
        self.peer, (u, y) = peer, self.standardised(*train)
        self.runs = [self.tuned(u, np.ascontiguousarray(column), seconds) for column in y.T]

    def run(self, u, starts):
        pairs = zip(self.runs, starts.T, strict=True)
        return np.column_stack([run(u, start) for run, start in pairs])

    def tuned(self, u, y, seconds):
        """Try the neighbours of the best settings so far, until the time is up."""
        early, late = self.parts(len(y))

        def attempt(settings, rows, final):
            """The validation error, the model and the seconds that its fit took."""
            try:
                if settings["lags"] > self.window:
                    raise ValueError("more lags than a test gives")
                start = perf_counter()
                run = self.peer.fit(u[rows], y[rows], final, **settings)
                spent = perf_counter() - start
                return self.error(run, u[late], y[late]), run, spent
            except (ValueError, ArithmeticError):
                return np.inf, None, 0.0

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
        _, run, spent = whole if whole[0] <= ACCEPTED * best[0] else best
        self.final_seconds += spent
        self.settings.append(settings | {"tried": len(tried)})
        return run

    def neighbours(self, settings):
        for name, values in self.peer.axes.items():
            at = values.index(settings[name])
            for value in values[at + 1 : at + 2] + values[max(at - 1, 0) : at]:
                yield settings | {name: value}


@cache
def prepare(method):
    """Imports and one-off compilation, before the clock starts."""
    if method == "streamgp":
        warm_up()
    elif method in PEERS:
        for module in PEERS[method].modules:
            import_module(module)
    else:
        fit_jax_sysid(*np.random.default_rng(0).normal(size=(2, 50, 1)), 2, 0)


def measure(method, split, unit, search):
    """Each test's error in that unit, as the geometric mean of the outputs, and the times."""
    prepare(method)
    start = perf_counter()
    if method == "streamgp":
        model = Identifier().fit(*split.train)
    elif method in PEERS:
        model = TunedPeer(PEERS[method], split.train, split.window, search)
    else:
        model = JaxSysid(split.train, split.window, method == SEARCHED)
    seconds = perf_counter() - start
    errors = {
        name: geometric_mean(free_run_rmse(model, test, split.window)) / unit
        for name, test in split.tests.items()
    }
    final, settings = getattr(model, "final_seconds", seconds), getattr(model, "settings", None)
    return {"errors": errors, "seconds": seconds, "final_seconds": final, "settings": settings}


def on_plants(results, method):
    """(3, plants): the errors over ARX's, the seconds in all, and those of the last fit."""
    found = [
        each[method] for key, each in results.items() if key not in OFFICIAL and method in each
    ]
    rows = [(*each["errors"].values(), each["seconds"], each["final_seconds"]) for each in found]
    return np.reshape(rows, (-1, 3)).T


def print_tables(results):
    rows = []
    for method in METHODS:
        ratios, *times = on_plants(results, method)
        if len(ratios):
            mean, over = geometric_mean(np.fmin(ratios, LARGEST_RATIO)), np.sum(~(ratios <= 1.1))
            means = map(geometric_mean, np.maximum(times, 1e-4))
            rows.append((method, str(len(ratios)), mean, np.median(ratios), str(over), *means))
    headings = "Plants", "Geometric mean", "Median", "Over 1.1", "Seconds", "The last fit alone"
    print(markdown_table(("Error over ARX's", *headings), rows), end="\n\n")
    tests = {}
    for found in results.values():
        for method, result in found.items():
            for name, error in result["errors"].items():
                tests.setdefault(name, {})[method] = error
    rows = [(name, *(found.get(each, "") for each in METHODS)) for name, found in tests.items()]
    print(markdown_table(("Error over ARX's, or official RMSE", *METHODS), rows))


def draw(results, path):
    """A dot for each plant, and a large mark at each method's geometric means."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullFormatter

    figure = Figure((8, 5.5), layout="constrained")
    axis = figure.subplots()
    for method, colour, marker in zip(METHODS, (*SERIES, "0.3"), "*soD^vP", strict=False):
        ratios, seconds, _ = on_plants(results, method)
        ratios, size = np.fmin(ratios, LARGEST_RATIO), 22 if method == "streamgp" else 13
        axis.plot(seconds, ratios, marker, color=colour, markersize=4, alpha=0.35, mew=0)
        centre, style = map(geometric_mean, (seconds, ratios)), {"mec": "white", "zorder": 3}
        axis.plot(*centre, marker, color=colour, markersize=size, label=method, **style)
    axis.axhline(1.0, color="0.4", linestyle="--", lw=1)
    axis.set(xscale="log", yscale="log", xlabel="seconds to fit, with the search for settings")
    axis.set(ylabel="free-run error over ARX's (3 or more at the top)")
    axis.set(yticks=[0.05, 0.1, 0.2, 0.5, 1, 2, 3], xticks=[0.5, 1, 2, 5, 10, 20, 50, 100])
    for each in (axis.xaxis, axis.yaxis):
        each.set_major_formatter("{x:g}")
        each.set_minor_formatter(NullFormatter())
    figure.legend(loc="outside upper center", ncols=4, frameon=False, markerscale=0.7)
    write_figure(path, figure, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="the folder of public records")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS)
    parser.add_argument("--only", nargs="+", metavar="RECORD", help="or 'plants' for all of those")
    parser.add_argument("--again", action="store_true", help="also run what the file holds")
    parser.add_argument("--results", type=Path, default=Path.home() / ".cache/streamgp/peers.json")
    parser.add_argument("--plot", type=Path, help="the image to draw")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # many of the settings tried give runs that overflow
    path, plants = arguments.results, find_records(arguments.data)
    keys = [*plants] if arguments.only == ["plants"] else arguments.only or [*plants, *OFFICIAL]
    if unknown := set(keys) - {*plants, *OFFICIAL}:
        parser.error(f"there is no record {min(unknown)!r}")
    path.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(path.read_text()) if path.exists() else {}
    for key, method in product(keys, arguments.methods):
        if arguments.again or method not in results.get(key, {}):
            if key in plants:
                task = read_record(plants[key][0]), plants[key][1], SHORT_SEARCH
            else:
                task = OFFICIAL[key].read(arguments.data), 1 / OFFICIAL[key].gain, LONG_SEARCH
            results.setdefault(key, {})[method] = result = measure(method, *task)
            write_text(path, json.dumps(results, indent=1))
            print(key, method, result, file=sys.stderr)
    print_tables(results)
    if arguments.plot:
        draw(results, arguments.plot)


if __name__ == "__main__":
    main()
