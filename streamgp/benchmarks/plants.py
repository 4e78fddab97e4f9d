"""Score the default model on a folder of .npz records, against the ARX errors listed there."""

import csv
import zipfile
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from streamgp.benchmarks.indices import error_indices
from streamgp.benchmarks.records import Span, Split
from streamgp.benchmarks.suite import has_diverged
from streamgp.compiled import Floats
from streamgp.errors import DivergenceError
from streamgp.identifier import Identifier
from streamgp.selection.validation import geometric_mean
from streamgp.signals.arrays import as_signals

NORMAL_95 = 1.959964
LARGEST_RATIO = 3.0  # in a geometric mean, so that one failure does not decide it
_REFERENCE = "reference.csv"
HEADINGS = "RMSE", "Over ARX's", "Coverage", "Std over RMSE", "Fit, s"
LABELS = {
    "geometric_mean": "Error over ARX's, geometric mean",
    "median": "Error over ARX's, median",
    "worst": "Error over ARX's, worst",
    "over_1.1": "Records over 1.1",
    "diverged": "Records that diverged",
    "coverage": "Coverage of the 95% band, median",
    "coverage_under_0.8": "Records with coverage under 0.8",
    "std_over_rmse": "Median std over RMSE, median",
    "fit_seconds": "Seconds to fit, geometric mean",
}


class PlantScore(NamedTuple):
    """The free run on one record's test. Errors are geometric means over the outputs."""

    rmse: float  # infinite if the run diverged
    ratio: float  # over ARX's
    coverage: float  # the share of measured outputs inside the 95% band
    std_over_rmse: float
    fit_seconds: float


def find_records(folder: Path) -> dict[str, tuple[Path, float]]:
    """Each listed record's file and ARX error, in `folder` or else in its folder `plants`."""
    places = [each / _REFERENCE for each in (folder, folder / "plants")]
    if (reference := next(filter(Path.is_file, places), None)) is None:
        raise ValueError(f"neither {folder} nor {folder / 'plants'} holds a {_REFERENCE}")
    with reference.open(newline="", encoding="utf-8") as file:
        try:
            errors = {row["record"]: float(row["arx_rmse"]) for row in csv.DictReader(file)}
        except (KeyError, TypeError, ValueError):
            errors = {}
    if not errors or not all(0 < error < np.inf for error in errors.values()):
        raise ValueError(f"{reference} needs a column record, and a positive arx_rmse for each")
    return {name: (reference.parent / f"{name}.npz", error) for name, error in errors.items()}


def read_record(path: Path) -> Split:
    try:
        with np.load(path) as file:
            u, y, *test = (as_signals(file[k], k).values for k in ("u", "y", "u_test", "y_test"))
            init = int(file["init"])
    except (KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not a record with a test ({error})") from None
    if init < 0 or np.isnan(test[1][init:]).all(axis=0).any():
        raise ValueError(f"{path} has no outputs to score after init = {init}")
    return Split(Span(u, y), {path.stem: Span(*test)}, init)


def warm_up() -> None:
    """Load or compile the kernels, so that the first record's time does not include that."""
    u = np.random.default_rng(0).normal(size=600)
    Identifier().fit(u, np.convolve(np.tanh(u), 0.7 ** np.arange(20))[: len(u)])


def score_record(split: Split, arx_rmse: float) -> PlantScore:
    (test,), init, start = split.tests.values(), split.window, perf_counter()
    model = Identifier().fit(*split.train)
    seconds = perf_counter() - start
    try:
        mean, std = model.simulate(test.u, test.y[:init], return_std=True)
    except DivergenceError:
        mean = std = np.full_like(test.y, np.inf)
    rmse, coverage, width = score_run(test.y[init:], mean[init:], std[init:])
    return PlantScore(rmse, rmse / arx_rmse, coverage, width, seconds)


def score_run(y: Floats, mean: Floats, std: Floats) -> tuple[float, float, float]:
    """RMSE, coverage and median std over RMSE, for arrays (n, q). Gaps in y are left out."""
    if has_diverged(mean):
        return np.inf, 0.0, np.inf
    rmse = geometric_mean(error_indices(y, mean).rmse)
    inside = (np.abs(y - mean) <= NORMAL_95 * std)[~np.isnan(y)]
    return rmse, float(inside.mean()), geometric_mean(np.median(std, axis=0)) / rmse


def overall(scores: Sequence[PlantScore]) -> dict[str, float]:
    _, ratios, coverage, widths, seconds = np.array(scores).T
    return {
        "geometric_mean": geometric_mean(np.minimum(ratios, LARGEST_RATIO)),
        "median": float(np.median(ratios)),
        "worst": float(ratios.max()),
        "over_1.1": int((ratios > 1.1).sum()),
        "diverged": int(np.isinf(ratios).sum()),
        "coverage": float(np.median(coverage)),
        "coverage_under_0.8": int((coverage < 0.8).sum()),
        "std_over_rmse": float(np.median(widths)),
        "fit_seconds": geometric_mean(seconds),
    }
