"""Time the text reader beside NumPy, pandas, Polars and PyArrow, and measure its memory.

    python scripts/benchmark_files.py [--memory]

The tables are random numbers, written to a temporary folder. Every reader is told which columns
to read, and the peers are also told the separator and the types. Polars and PyArrow use all cores.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
from timing import fastest

from streamgp.records.files import RecordReader

# rows, columns, columns that are read, format of a number, separator, ISO times
TABLES = {
    "1,000 x 2": (1000, 2, 2, "%.5g", ",", False),
    "500,000 x 2": (500_000, 2, 2, "%.5g", ",", False),
    "200,000 x 4, 17 digits": (200_000, 4, 4, "%.17g", ",", False),
    "100,000 x 8, spaces": (100_000, 8, 8, "%15.7e", " ", False),
    "3 of 50,000 x 30": (50_000, 30, 3, "%.6f", ",", False),
    "200,000 x 2, ISO times": (200_000, 2, 2, "%.5g", ",", True),
}


def write_table(path, values, number, separator=",", timed=False):
    names = [f"x{n}" for n in range(values.shape[1])]
    row = separator.join([number] * len(names))
    lines = [separator.join(names), *(row % tuple(each) for each in values.tolist())]
    if timed:
        times = np.datetime64("2024-02-20T00:00:00") + 10 * np.arange(len(values))
        lines = [f"{time},{line}" for time, line in zip(["time", *times], lines, strict=True)]
    path.write_text("\n".join(lines) + "\n")


def readers(path, names, separator, timed):
    wanted, spaced = ["time"] * timed + names, separator == " "
    types = [("time", "M8[s]")] * timed + [(name, float) for name in names]
    arrow = pa.csv.ConvertOptions(
        include_columns=wanted, column_types=dict.fromkeys(names, pa.float64())
    )
    found = {
        "streamgp": lambda: RecordReader(path, names[1:], names[:1]).read(),
        "numpy": lambda: np.loadtxt(
            path, types, delimiter=None if spaced else ",", skiprows=1, usecols=range(len(wanted))
        ),
        "pandas": lambda: pd.read_csv(
            path,
            sep=r"\s+" if spaced else ",",
            usecols=wanted,
            dtype=dict.fromkeys(names, float),
            parse_dates=["time"] * timed,
            date_format="ISO8601",
        ),
    }
    if not spaced:  # neither reads columns that are padded with spaces
        schema = dict.fromkeys(names, pl.Float64) | ({"time": pl.Datetime} if timed else {})
        found["polars"] = lambda: pl.read_csv(path, columns=wanted, schema_overrides=schema)
        found["pyarrow"] = lambda: pa.csv.read_csv(path, convert_options=arrow)
    return found


def report_speed(path):
    random = np.random.default_rng(0)
    for title, (rows, width, used, number, separator, timed) in TABLES.items():
        write_table(path, random.standard_normal((rows, width)), number, separator, timed)
        found = readers(path, [f"x{n}" for n in range(used)], separator, timed)
        times = {name: fastest(read) for name, read in found.items()}
        cells = (f"{k} {1e3 * t:.1f} ms ({t / times['streamgp']:.1f}x)" for k, t in times.items())
        print(f"{title:24}", *cells, sep="  ", flush=True)


def report_memory(path):
    """The peak memory of `streamgp fit`, which reports it itself: a child inherits its parent's."""
    from streamgp.benchmarks.circuit import simulate_circuit

    program = (
        "import sys; from streamgp.cli.main import main; assert not main(sys.argv[1:]);"
        "print(*(line for line in open('/proc/self/status') if 'VmHWM' in line))"
    )
    record = np.column_stack(simulate_circuit(2_000_000))
    for rows in (200_000, 2_000_000):
        write_table(path, record[:rows], "%.6g")
        words = ["fit", path, "-u", "x0", "-y", "x1", "-o", path.with_suffix(".model")]
        start = perf_counter()
        done = subprocess.run([sys.executable, "-c", program, *words], capture_output=True)
        done.check_returncode()
        peak = int(done.stdout.split()[-2]) / 1024
        seconds = perf_counter() - start
        reading = fastest(lambda: RecordReader(path, ["x0"], ["x1"]).read())
        text = f"{seconds:.1f} s, {peak:.0f} MB; reading alone takes {reading / seconds:.1%}"
        print(f"fit on {rows:,} rows: {text}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--memory", action="store_true", help="of streamgp fit, on Linux")
    report = report_memory if parser.parse_args().memory else report_speed
    with tempfile.TemporaryDirectory() as folder:
        print(f"{os.cpu_count()} cores")
        report(Path(folder) / "table.csv")
