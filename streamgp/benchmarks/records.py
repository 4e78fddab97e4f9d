"""The public records of the benchmark suite: their files, splits and published errors.

The official splits and windows are those of the nonlinearbenchmark.org loader. The published
errors are from Champneys et al., "Baseline results for selected nonlinear system identification
benchmarks" (2024), and for SUBNET on Wiener-Hammerstein from Beintema, Tóth and Schoukens.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from streamgp.compiled import Floats
from streamgp.records.files import RecordReader

_LEARNED_SHARE = 0.7  # of a record with no official split
_WINDOW, _SHORT_WINDOW = 50, 20
_SHORT_TEST = 200  # samples


class Published(NamedTuple):
    """Free-run RMSE in the benchmark's unit."""

    linear: float
    gp_narx: float
    best: float


class Span(NamedTuple):
    """Inputs (n, m) and outputs (n, q)."""

    u: Floats
    y: Floats


class Split(NamedTuple):
    """What a model learns from, and what it is tested on."""

    train: Span
    tests: dict[str, Span]
    window: int  # the first outputs of a test, which the model is given and not scored on

    @classmethod
    def of(cls, name: str, record: Span) -> "Split":
        """The first 70% to learn, and the rest to test."""
        cut = int(_LEARNED_SHARE * len(record.y))
        window = _SHORT_WINDOW if len(record.y) - cut < _SHORT_TEST else _WINDOW
        train, test = (
            Span(record.u[rows], record.y[rows]) for rows in (slice(cut), slice(cut, None))
        )
        return cls(train, {name: test}, window)


class Source(NamedTuple):
    """Rows start:stop of some columns of a file in the data folder."""

    file: str
    inputs: Sequence[str | int]
    outputs: Sequence[str | int]
    stop: int
    start: int = 0

    def rows(self, start: int, stop: int) -> "Source":
        return self._replace(start=start, stop=stop)

    def read(self, folder: Path) -> Span:
        path = folder / self.file
        u, y = RecordReader(path, self.inputs, self.outputs, time=False).read()
        if u is None or len(y) < self.stop:
            raise ValueError(f"{path} has {len(y):,} rows, but its benchmark needs {self.stop:,}")
        return Span(u[self.start : self.stop], y[self.start : self.stop])


class Benchmark(NamedTuple):
    """A record. With no `tests` it has no official split, and is cut by `Split.of`."""

    title: str
    train: Source
    tests: tuple[tuple[str, Source, Published], ...] = ()
    window: int = _WINDOW
    unit: str = ""
    gain: float = 1.0  # from the file's unit to `unit`
    outputs: tuple[str, ...] = ("",)  # what each is, if there are several

    def missing(self, folder: Path) -> list[str]:
        """The files that the folder lacks."""
        files = {self.train.file, *(source.file for _, source, _ in self.tests)}
        return sorted(file for file in files if not (folder / file).is_file())

    def read(self, folder: Path) -> Split:
        if not self.tests:
            return Split.of(self.title, self.train.read(folder))
        tests = {name: source.read(folder) for name, source, _ in self.tests}
        return Split(self.train.read(folder), tests, self.window)


CIRCUIT = Source("WienerHammerBenchMark.mat", ["uBenchMark"], ["yBenchMark"], 188_000)
_SILVERBOX = Source("SNLS80mV.mat", ["V1"], ["V2"], 131_072)
_TANKS = Source("dataBenchmark.mat", ["uEst"], ["yEst"], 1024)
_EMPS = Source("DATA_EMPS.mat", ["vir"], ["qm"], 24_841)

BENCHMARKS = {
    "wiener-hammerstein": Benchmark(
        "Wiener-Hammerstein",
        CIRCUIT.rows(5200, 105_200),
        (("Wiener-Hammerstein", CIRCUIT.rows(105_200, 184_000), Published(43.4, 23.1, 0.241)),),
        unit="mV",
        gain=1e3,
    ),
    "silverbox": Benchmark(
        "Silverbox",
        _SILVERBOX.rows(40_650, 105_712),
        (
            (
                "Silverbox multisine",
                _SILVERBOX.rows(105_712, 127_400),
                Published(6.96, 0.301, 0.301),
            ),
            ("Silverbox arrow", _SILVERBOX.rows(100, 40_575), Published(14.4, 0.60, 0.26)),
            (
                "Silverbox arrow, no extrapolation",
                _SILVERBOX.rows(100, 32_100),
                Published(6.58, 0.259, 0.259),
            ),
        ),
        unit="mV",
        gain=1e3,
    ),
    "tanks": Benchmark(
        "Cascaded Tanks",
        _TANKS,
        (
            (
                "Cascaded Tanks",
                _TANKS._replace(inputs=["uVal"], outputs=["yVal"]),
                Published(0.588, 0.622, 0.191),
            ),
        ),
        unit="V",
    ),
    "emps": Benchmark(
        "EMPS",
        _EMPS,
        (("EMPS", _EMPS._replace(file="DATA_EMPS_PULSES.mat"), Published(5.53, 1690.0, 2.64)),),
        window=_SHORT_WINDOW,
        unit="mm",
        gain=1e3,
    ),
    "winding": Benchmark(
        "Winding rig",
        Source("daisy/winding.dat", range(5), [5, 6], 2500),
        outputs=("tension 1", "tension 2"),
    ),
    "evaporator": Benchmark(
        "Evaporator",
        Source("daisy/evaporator.dat", range(3), [3, 4, 5], 6305),
        outputs=("dry matter", "flow", "temperature"),
    ),
    "dryer": Benchmark("Hair dryer", Source("daisy/dryer.dat", [0], [1], 1000)),
    "steam": Benchmark(
        "Steam generator (simulated)",
        Source("daisy/steamgen.dat", range(1, 5), range(5, 9), 9600),
        outputs=("pressure", "oxygen", "level", "steam flow"),
    ),
    "reactor": Benchmark(
        "Stirred reactor (simulated)",
        Source("daisy/cstr.dat", [1], [2, 3], 7500),
        outputs=("concentration", "temperature"),
    ),
    "debutanizer": Benchmark("Debutanizer", Source("debutanizer_data.txt", range(7), [7], 2394)),
    "furnace": Benchmark("Gas furnace", Source("gas-furnace.csv", [0], [1], 296)),
}
