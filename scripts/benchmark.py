"""Time every public operation beside its fastest peer, and print Markdown tables.

    STREAMGP_DATA=folder python scripts/benchmark.py [PART...]

pass        the Wiener-Hammerstein record against the yardstick: time, memory, ten times the samples
operations  each method of Identifier on simulated plants, small and large, with 1 and 10 inputs
samples     `predict_one` and `learn_one` through Python and River, and `learn` on 2,000 samples
commands    each command, from a cold and from a warm start
others      the benchmarks of the exact GP, dependence, River, control, files and scaling

With no part named, all are run. Needs the `bench` extra, and a machine that is otherwise idle.
"""

import copy
import os
import pickle
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from river.linear_model import BayesianLinearRegression
from scipy.signal import lfilter
from timing import fastest

import streamgp
from streamgp.benchmarks.records import CIRCUIT
from streamgp.compiled import single_threaded_blas

DATA = Path(os.environ.get("STREAMGP_DATA", "data")).resolve()
LAPS = """
import resource, sys, time
from pathlib import Path
import streamgp
from streamgp.benchmarks.records import CIRCUIT
u, y = CIRCUIT.read(Path(sys.argv[1]))
streamgp.Identifier().fit(u[6000:6300], y[6000:6300])
model, start = streamgp.Identifier(), time.perf_counter()
for _ in range(int(sys.argv[2])):
    model.learn(u, y)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""
OTHERS = (
    ("exact", "protocol", "--data", DATA / CIRCUIT.file),
    ("exact", "regression", "--samples", "300", "1500"),
    ("dependence", "speed"),
    ("river", "speed"),
    ("river", "pass"),
    ("river", "latency"),
    ("river", "watch"),
    ("control",),
    ("files",),
    ("scaling", "--samples", "1000000"),
)


def table(*rows):
    print(
        *(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:])),
        "",
        sep="\n",
    )


def lag_dicts(u, y):
    """River's ready-made rows: 10 lags of each input and of the output."""
    columns = {f"y{lag}": np.roll(y, lag) for lag in range(1, 11)}
    columns |= {f"u{i}_{lag}": np.roll(x, lag) for i, x in enumerate(u.T) for lag in range(10)}
    rows = np.column_stack(list(columns.values())).tolist()
    return [dict(zip(columns, row, strict=True)) for row in rows], y.tolist()


def river_pass(rows, targets):
    model = BayesianLinearRegression()
    for row, target in zip(rows, targets, strict=True):
        model.predict_one(row)
        model.learn_one(row, target)


def frozen_copy(model):
    model = copy.deepcopy(model)
    model.freeze()
    model.new_record()
    return model


def whole_pass():
    # First, while this process is small: a child's peak memory starts from its parent's.
    command = [sys.executable, "-c", LAPS, DATA]
    laps = [subprocess.check_output([*command, count], text=True).split() for count in ("1", "10")]
    (once, memory), (tenfold, tenfold_memory) = np.array(laps, float)

    u, y = CIRCUIT.read(DATA)
    y, ready, short = y[:, 0], lag_dicts(u, y[:, 0]), slice(20_000, 21_000)
    model = streamgp.Identifier().fit(u[5200:105_200], y[5200:105_200])
    frozen = frozen_copy(model)
    work = {
        "Yardstick: River's `BayesianLinearRegression`": lambda: river_pass(*ready),
        "`learn`, refits included": lambda: streamgp.Identifier().learn(u, y),
        "`fit`: that and a last refit": lambda: streamgp.Identifier().fit(u, y),
        f"`learn` after `freeze`, {model.n_features} features": lambda: frozen.learn(u, y),
        "`fit` on 1,000 of the samples": lambda: streamgp.Identifier().fit(u[short], y[short]),
    }
    rounds = [[fastest(job, 1, warm_up=False) for job in work.values()] for _ in range(3)]
    times = np.min(rounds, axis=0)
    rows = [(name, f"{t:.2f}", f"{t / times[0]:.2f}") for name, t in zip(work, times, strict=True)]
    table(("188,000 samples", "Seconds", "Yardsticks"), *rows)
    print(
        f"Peak memory {memory:.0f} MB; with ten times the samples {tenfold_memory:.0f} MB,", end=" "
    )
    print(f"in {tenfold / once:.1f} times as long.")
    error = (model.simulate(u[105_200:184_000], y[105_200:105_250]) - y[105_200:184_000])[50:]
    print(f"Free-run RMSE on the official test split: {1e3 * np.sqrt(np.mean(error**2)):.3f} mV.\n")


def simulated_plant(n, inputs, seed):
    """Filtered inputs, mixed, through a saturation and a resonant filter, with 1% noise."""
    random = np.random.default_rng(seed)
    u = lfilter([1.0], [1.0, -0.5], random.normal(size=(n, inputs)), axis=0)
    drive = lfilter([0.0, 0.5, 0.3], [1.0, -0.4], u @ np.linspace(1, 0.2, inputs)) / inputs**0.5
    y = lfilter([0.3, 0.2], [1.0, -1.2, 0.6], np.tanh(drive))
    return u, y + 0.01 * y.std() * random.normal(size=n)


def blas_rate():
    """Floating-point operations a second, in a large matrix product on one core."""
    matrix = np.random.default_rng(0).normal(size=(1000, 1000))
    with single_threaded_blas():
        return 2e9 / fastest(lambda: matrix @ matrix.T.copy())


def late(model, pairs):
    """Every tenth output arrives eight samples late, and every sample is predicted."""
    model = frozen_copy(model)
    for k, (u, _) in enumerate(pairs):
        model.predict_one(u)
        model.learn_one(u, None)
        if k % 10 == 8:
            model.learn_late(pairs[k - 8][1], 8)


def operations_of(n, inputs, rate, folder):
    """For each operation: its peer, and the seconds that each takes."""
    from fastcan.narx import make_narx

    (u, y), (new_u, new_y) = simulated_plant(n, inputs, 1), simulated_plant(n, inputs, 2)
    model, ready = streamgp.Identifier().fit(u, y), lag_dicts(u[:10_000], y[:10_000])
    frozen, size, path = frozen_copy(model), model.n_features, folder / "model"
    river = fastest(lambda: river_pass(*ready), 1) * n / len(ready[1])

    def fit_fastcan():  # terms are chosen on at most 3,000 rows, which favours its time
        terms = make_narx(u[:3000], y[:3000], 30, 4, 3 if inputs == 1 else 2, verbose=0)
        return terms.fit(u, y)

    narx, once = fit_fastcan(), {"repeats": 1, "warm_up": False}
    fit, blas = fastest(fit_fastcan, **once), n * size**2 / rate
    run = fastest(lambda: narx.predict(new_u, y_init=new_y[: narx.max_delay_]), 2)
    monitor, pairs = model.monitor(), list(zip(new_u.tolist(), new_y.tolist(), strict=True))[:2000]
    unpickled = fastest(lambda: pickle.loads(pickle.dumps(model)))
    work = {
        "`learn`": ("River", river, lambda: streamgp.Identifier().learn(u, y)),
        "`learn`, frozen": ("River", river, lambda: frozen.learn(u, y)),
        "`fit`, `refit`": ("fastcan", fit, lambda: streamgp.Identifier().fit(u, y)),
        "`simulate`": ("fastcan", run, lambda: model.simulate(new_u, new_y[:50])),
        "`forecast`": ("fastcan", run, lambda: model.forecast(new_u)),
        "`predict`": ("fastcan", run, lambda: model.predict(new_u, new_y)),
        "`predict`, 10 steps": ("fastcan × 10", 10 * run, lambda: model.predict(new_u, new_y, 10)),
        "`predict` with std": ("BLAS", blas, lambda: model.predict(new_u, new_y, 1, True)),
        "`simulate` with std": (
            "BLAS",
            blas,
            lambda: model.simulate(new_u, new_y[:50], return_std=True),
        ),
        "`sample_paths`, 10": (
            "fastcan × 10",
            10 * run,
            lambda: model.sample_paths(new_u, count=10),
        ),
        "`monitor().update`, 2,000": (
            "River",
            river * len(pairs) / n,
            lambda: [monitor.update(*pair) for pair in pairs],
        ),
        "`monitor().update_many`": ("River", river, lambda: monitor.update_many(new_u, new_y)),
        "`learn_late`, 2,000": ("River", river * len(pairs) / n, lambda: late(model, pairs)),
        "`response` with its bands": ("", np.nan, lambda: model.response().step(100)),
        "`save` and `load`": ("pickle", unpickled, lambda: (model.save(path), streamgp.load(path))),
    }
    timed = {}
    for name, (peer, seconds, job) in work.items():
        slow = name.startswith(("`fit`", "`learn_late`", "`response`")) or (
            name == "`learn`" and n > 2000
        )
        timed[name] = peer, seconds, fastest(job, **once) if slow else fastest(job, 3)
    return timed, f"{len(model.members['y0'])}; {size}"


def operations():
    rate, sizes = blas_rate(), [(n, inputs) for inputs in (1, 10) for n in (2000, 50_000)]
    with tempfile.TemporaryDirectory() as folder:
        results, features = zip(
            *(operations_of(*size, rate, Path(folder)) for size in sizes), strict=True
        )
    rows = [("Members; features of the lag GP", "", *features)]
    for name, (peer, _, _) in results[0].items():
        timed = [each[name][1:] for each in results]
        cells = [
            f"{float(f'{1e3 * own:.3g}'):,g} ms" + f", {other / own:.2g}×" * bool(peer)
            for other, own in timed
        ]
        rows.append((name, peer, *cells))
    table(("Operation", "Peer", *(f"{n:,} samples, {inputs} in" for n, inputs in sizes)), *rows)
    print(f"BLAS: the time of n D² operations at the measured {rate / 1e9:.0f} GFLOP/s.\n")


def plant_p(n, seed):
    """A saturation and a second-order filter, with process noise."""
    random = np.random.default_rng(seed)
    u = random.uniform(-2, 2, (n, 1))
    drive = np.append(0.0, np.tanh(u[:-1, 0])) + 0.05 * random.normal(size=n)
    return u, lfilter([1.0], [1.0, -0.6, 0.1], drive)


def in_turn(work, rounds=7):
    """The median seconds of each job, when all meet the same disturbances."""
    return np.median([[fastest(job, 1, False) for job in work] for _ in range(rounds)], axis=0)


def one_by_one(model, pairs):
    for u, y in pairs:
        model.predict_one(u)
        model.learn_one(u, y)


def samples():
    from streamgp.river import NARXRegressor

    (u, y), learned = plant_p(10_240, 0), streamgp.Identifier()
    ready, pairs = lag_dicts(u, y), list(zip(u[:, 0].tolist(), y.tolist(), strict=True))
    dicts = [({"u0": given}, target) for given, target in pairs]
    learned.learn(*plant_p(20_000, 1))
    work = {"River's linear learner, 20 features": partial(river_pass, *ready)}
    for how, model in ("learn", learned), ("fit", streamgp.Identifier().fit(*plant_p(2000, 1))):
        name = f"after `{how}`, members: {len(model.members['y0'])}"
        work[f"`Identifier`, {name}"] = partial(one_by_one, frozen_copy(model), pairs)
        wrapped = NARXRegressor.from_identifier(frozen_copy(model))
        work[f"`NARXRegressor`, {name}"] = partial(one_by_one, wrapped, dicts)
    times = 1e6 * in_turn(work.values()) / len(y)
    rows = [(name, f"{t:.1f}", f"{t / times[0]:.2f}") for name, t in zip(work, times, strict=True)]
    table(("`predict_one` and `learn_one`", "µs", "Over River's"), *rows)

    circuit, rows = CIRCUIT.read(DATA), []
    records = {
        "Wiener-Hammerstein": (circuit[0][20_000:22_000], circuit[1][20_000:22_000, 0]),
        "Simulated, process noise": plant_p(2000, 2),
        "Simulated Wiener-Hammerstein": simulated_plant(2000, 1, 1),
        "The same with 10 inputs": simulated_plant(2000, 10, 1),
    }
    for name, record in records.items():
        peer = partial(river_pass, *lag_dicts(*record))
        river, own = in_turn([peer, lambda r=record: streamgp.Identifier().learn(*r)])
        rows.append((name, f"{1e3 * own:.0f}", f"{own / river:.1f}"))
    table(("`learn` on 2,000 samples", "ms", "Over River's"), *rows)


def commands():
    record = [DATA / "daisy" / "dryer.dat", "-u", "0", "-y", "1"]
    words = {
        "--help": ["--help"],
        "fit": ["fit", *record, "-o", "dryer.model"],
        "simulate": ["simulate", "dryer.model", record[0]],
        "compare": ["compare", "dryer.model", "--on", record[0]],
        "response": ["response", "dryer.model"],
        "select": ["select", *record],
        "watch": ["watch", *record],
        "report": ["report", "dryer.model", record[0], "-o", "dryer.html"],
        "export": ["export", "dryer.model"],
        "benchmark offline": ["benchmark", "offline", "--data", DATA / CIRCUIT.file],
        "demo": ["demo"],
    }
    with tempfile.TemporaryDirectory() as folder:

        def seconds(command, cache):
            settings, start = (
                os.environ | {"NUMBA_CACHE_DIR": f"{folder}/{cache}"},
                time.perf_counter(),
            )
            subprocess.run(command, cwd=folder, env=settings, check=True, capture_output=True)
            return time.perf_counter() - start

        numpy = min(seconds([sys.executable, "-c", "import numpy"], "none") for _ in range(5))
        rows = [('python -c "import numpy"', "", f"{numpy:.2f}")]
        for index, (name, rest) in enumerate(words.items()):
            cold, *warm = (
                seconds([sys.executable, "-m", "streamgp", *rest], index) for _ in range(2)
            )
            rows.append((f"`{name}`", f"{cold:.2f}", f"{min(warm):.2f}"))
    table(("Command", "First run, s", "Later runs, s"), *rows)


def others():
    for name, *words in OTHERS:
        print(f"## {name}", flush=True)
        script = Path(__file__).with_name(f"benchmark_{name}.py")
        subprocess.run([sys.executable, script, *words], check=True)


PARTS = {"pass": whole_pass} | {
    each.__name__: each for each in (operations, samples, commands, others)
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"unknown part {min(unknown)!r}\n\n{__doc__}")
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
