"""A response in words, with no more digits than the data support."""

import math
from collections.abc import Mapping, Sequence

from streamgp.compiled import Floats
from streamgp.control.answer import BAND, Answer

_MOST_DIGITS = 4


def place(names: Sequence[str], values: Floats, units: Mapping[str, str]) -> str:
    pairs = zip(names, values.tolist(), strict=True)
    return ", ".join(
        f"{name} = {value:.4g} {units.get(name, '')}".rstrip() for name, value in pairs
    )


def sentence(
    found: Answer,
    scale: float,
    sample_time: float | None,
    output_unit: str | None,
    input_unit: str | None,
) -> str:
    """`scale` turns a standardised gain into the signals' units."""
    period, clock = (sample_time, "s") if sample_time else (1.0, "samples")
    per = f"per {input_unit or 'unit'}" if output_unit or input_unit else ""
    unit = " ".join(filter(None, ["", output_unit, per]))
    level = interval(*(each * scale / period**found.ramps for each in found.level))
    level = f"{level} {unit}".rstrip()
    if found.absent:
        return f"next to no effect here, gain {level}"
    each = "second" if sample_time else "sample"
    parts = [f"integrates at {level} a {each}" if found.ramps else f"gain {level}"]
    parts[0] += " (not determined)" * ("gain" in found.unknown)
    for k, name in enumerate(("time constant", "dead time")):
        value, std = (period * number for number in found.times[k::2])
        known = f"{interval(value, std, period / 10)} {clock}" if name not in found.unknown else ""
        parts.append(f"{name} {known or 'not determined'}")
    return ", ".join(parts)


def interval(value: float, std: float, finest: float = 0.0) -> str:
    """ "0.693 ± 0.012": to the second digit of the 95% reach, or to the first of `finest`."""
    if not (reach := BAND * std) > 0 or math.isinf(reach):
        return f"{value:.{_MOST_DIGITS}g}"
    step = max(reach / 10, abs(value) / 10 ** (_MOST_DIGITS - 1), finest)
    decimals = -math.floor(math.log10(step) + 1e-9)
    both = round(value, decimals) + 0.0, max(round(reach, decimals), 10.0**-decimals)
    form = f",.{max(decimals, 0)}f" if abs(decimals) <= 6 else f".{_MOST_DIGITS}g"
    return " ± ".join(format(each, form) for each in both)
