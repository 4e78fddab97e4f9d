"""Whether a column is a clock, by its label and then by its values, and in which unit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamgp.signals import units
from streamgp.signals.grid import JITTER, Block, usual_step

_SERIAL_DAYS = (25_569, 73_051), (719_529, 767_011)  # 1970 to 2100, in spreadsheets and MATLAB
_UNIX = {"ms": 1e12, "us": 1e15, "ns": 1e18}
_ROUND = np.array([1, 2, 2.5, 4, 5, 10])


class TimeColumn(NamedTuple):
    number: int
    name: str
    unit: str  # as the header states it
    dated: bool  # whether it holds dates or durations, which are read as seconds
    proof: str  # what its values have to show: "", or that it "moves", "runs" or "ticks"

    def is_a_clock(self, times: Block) -> bool:
        """A column named T may be a temperature, and a "date" may stay the same all day."""
        steps = np.diff(times[~np.isnan(times)])
        if self.proof in ("", "moves") or not steps.any():
            return not self.proof or bool(steps.any())
        if self.dated and np.median(np.abs(steps[steps != 0])) < 86_400:
            steps = steps[steps != 0]  # times of day that repeat are a coarse clock
        usual = np.median(steps)
        ticks = np.abs(steps - usual) < JITTER * abs(usual)
        return bool((ticks if self.proof == "ticks" else steps * usual > 0).mean() > 0.7)

    def unit_in_seconds(self, first_time: float) -> tuple[float | None, str]:
        """The unit of its values, or None if that is unknown, and words that say so."""
        if self.dated:
            return 1.0, f"the times in column {self.name!r}"
        if units.SPOILT in self.unit and self.unit.lower().endswith(("s", "sec")):
            raise ValueError(
                f"the unit of the time column {self.name!r} is not in UTF-8; "
                "give the file's --encoding, such as cp1252"
            )
        unit = self.unit
        if units.folded(unit) in ("", "utc", "unix", "epoch"):  # Unix time shows its unit by size
            unit = next((u for u, size in _UNIX.items() if 1 < first_time / size < 4), "s")
        seconds = units.seconds_in(unit)
        how = "in" if unit == self.unit else "taken to be in"
        return seconds, f"column {self.name!r}, {how if seconds else 'in the unknown unit'} {unit}"

    def days_in_doubt(self, times: Block) -> tuple[str, bool]:
        """Words on numbers that may count days, if they may, and whether that is the likelier."""
        first = np.fmin.reduce(times)
        if self.unit or self.dated or not any(low < first < high for low, high in _SERIAL_DAYS):
            return "", False
        step = usual_step(np.sort(times)) or 0.1
        is_round = np.isclose(step / 10 ** np.floor(np.log10(step)), _ROUND, 0.02).any()
        # A second is 0.00001 days, which looks round.
        is_likely = step < (5e-5 if is_round else 0.2) or self.name.lower().startswith("date")
        text = f"the times in {self.name!r} may be a spreadsheet's or MATLAB's days, or seconds"
        return text * (is_likely or round(24 * step, 2) in (6, 8, 12, 24, 168)), is_likely


def as_clock(label: str, unit: str, dated: bool, sample: Sequence[str]) -> list[tuple[int, str]]:
    """Each reason to take a column for time: its rank, and the proof that it still needs.

    sample: its first cells, if they are text.
    """
    name, is_named = units.split_time_unit(label)[0], units.names_a_clock(label)
    has_hours, all_differ = ":" in "".join(sample or ":"), len(set(sample)) == len(sample)
    is_short = units.bare_name(label) == "t" or (name == "t" and label[0] == "t")
    reasons = [
        (name in ("timestamp", "datetime"), "moves"),
        (name == "time", "moves"),
        (dated and has_hours and (all_differ or len(set(sample)) > 1), "runs"),
        (dated and all_differ, "runs"),
        (is_named or (name == "xvalue" and sample), "runs"),  # LabVIEW may leave it empty
        (is_short, "ticks" if label[:1] == "T" else "runs"),
        (name == "date", "runs"),
        (units.seconds_in(unit), "ticks"),
    ]
    return [(rank, proof) for rank, (applies, proof) in enumerate(reasons) if applies]
