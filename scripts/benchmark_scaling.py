"""Time learning in partitions beside the serial stream, on the simulated circuit.

    python scripts/benchmark_scaling.py [--samples N] [--workers N]

The cluster is local, with one thread in each worker process. Its start is not timed.
"""

import argparse
import os
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
from distributed import Client, LocalCluster

from streamgp import Identifier, distributed
from streamgp.benchmarks.circuit import simulate_circuit
from streamgp.benchmarks.tables import markdown_table
from streamgp.records.files import RecordReader

FILES, WINDOW = 8, 50


def timed(work, *arguments, **options):
    start = perf_counter()
    result = work(*arguments, **options)
    return perf_counter() - start, result


def learn_files_in_turn(model, paths, inputs, outputs):
    for path in paths:
        for chunk in RecordReader(path, inputs, outputs).chunks():
            model.learn(*chunk)
        model.new_record()


def rows_of(title, seconds, models, test):
    """A row for each way of working, beside the first, which is serial."""
    runs = [model.simulate(test[0], test[1][:WINDOW])[WINDOW:] for model in models]
    for way, spent, run in zip(("serial", "threads", "Dask"), seconds, runs, strict=True):
        error, difference = 1e3 * np.std(run - test[1][WINDOW:]), np.abs(run - runs[0]).max()
        same = title != "fit" and way != "serial"
        yield f"{title}, {way}", spent, seconds[0] / spent, error, f"{difference:.0e}" * same


def main(samples, client, folder):
    (u, y), test = simulate_circuit(samples), simulate_circuit(50_000, seed=1)
    paths, columns = [folder / f"{number}.csv" for number in range(FILES)], ([0], [1])
    for path, part in zip(paths, np.array_split(np.column_stack([u, y]), FILES), strict=True):
        path.write_text("".join(f"{a:.7g},{b:.7g}\n" for a, b in part.tolist()))
    for each in (None, client):  # every process loads its compiled code
        distributed.fit_files(paths[:2], *columns, client=each, budget=32)

    fits = [timed(Identifier().fit, u, y)]
    fits += [timed(distributed.fit, u, y, client=each) for each in (None, client)]
    rows, tuned = [*rows_of("fit", *zip(*fits, strict=True), test)], fits[0][1]
    for title, serial, parallel, data in [
        ("learn", Identifier.learn, distributed.learn, (u, y)),
        ("learn_files", learn_files_in_turn, distributed.learn_files, (paths, *columns)),
    ]:
        forks = [distributed.fork(tuned) for _ in range(3)]
        seconds = [
            timed(serial, forks[0], *data)[0],
            timed(parallel, forks[1], *data)[0],
            timed(parallel, forks[2], *data, client=client)[0],
        ]
        rows += rows_of(title, seconds, forks, test)
    print(f"{samples:,} samples, {tuned.n_features} features, {os.cpu_count()} cores\n")
    headings = "Work", "Seconds", "Speed-up", "Free-run RMSE, mV", "Largest difference, V"
    print(markdown_table(headings, rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=3_000_000)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    given = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        LocalCluster(
            n_workers=given.workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as connected,
    ):
        main(given.samples, connected, Path(scratch))
