"""What a label says: a name, a unit, and whether it is that of a clock."""

import re
import unicodedata
from collections.abc import Mapping

SPOILT = "\ufffd"  # stands for a byte that the encoding does not have
# An index, as in rate[0], is part of the name. Brackets may nest once, as in (W/(m K)).
_LABEL = re.compile(
    r"((?:[^(\[]|[(\[][\d, ]+[)\]])*?)\s*((?![(\[][\d, ]+[)\]])[(\[].*[)\]])", re.DOTALL
)
_SQUARE, _ROUND = re.compile(r"\[([^\[\]]*)\]"), re.compile(r"\(((?:[^()]|\([^()]*\))*)\)")
_SPELLINGS = {
    "ns": "nsec nanos nanosecond",
    "us": "μs usec μsec micros microsecond",
    "ms": "msec millis millisecond",
    "s": "sec second sek",
    "min": "minute",
    "h": "hr hour",
    "d": "day",
    "V": "volt",
    "mV": "millivolt",
    "A": "amp ampere",
    "W": "watt",
    "K": "kelvin",
    "°C": "c degc oc celsius",
    "%": "percent pct",
}
_SYMBOLS = {
    word: symbol
    for symbol, words in _SPELLINGS.items()
    for each in words.split()
    for word in (each, each + "s" * (len(each) > 2))
}
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86_400.0}
_STEP_SETTING = re.compile(r"delta[xt]|dt|x?increment|sampl(e|ing)(interval|time|period)")
_RATE_SETTING = re.compile(r"(sampl(e|ing)|scan)(rate|frequency)")
_HERTZ = {"": 1.0, "hz": 1.0, "s/s": 1.0, "khz": 1e3, "ks/s": 1e3, "mhz": 1e6, "ms/s": 1e6}
_QUANTITY = re.compile(r"(\d*[.,]?\d+(?:[eE][+-]?\d+)?)\s*([^\W\d][\w/]*)?(?:\s.*)?")
_CLOCK_NAMES = re.compile(r"(elapsed|rel(ative)?|unix|epoch)?(time(stamp)?|elapsed|epoch)|datetime")


def folded(label: str) -> str:
    """A label without letter case or spacing."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", label).casefold())


def split_unit(label: str) -> tuple[str, str]:
    """The name and the unit: "Flow (l/s)" and "Flow [l/s] (raw)" give "Flow" and "l/s"."""
    match = _LABEL.fullmatch(label.strip())
    found = match and (_SQUARE.findall(match[2]) or _ROUND.findall(match[2]))
    return (match[1], found[-1].strip()) if match and found else (label, "")


def bare_name(label: str) -> str:
    """A label without case, spacing or unit: "Time Stamp (s)" gives "timestamp"."""
    return folded(split_unit(label)[0])


def with_unit(name: str, unit: str | None) -> str:
    return f"{name} ({unit})" if unit and split_unit(name)[1] != unit else name


def same_unit(first: str, second: str) -> bool:
    """Whether two units differ in spelling alone, as "V" and "Volts" do. "mW" is not "MW"."""
    a, b = (_SYMBOLS.get(folded(unit), unit) for unit in (first, second))
    is_milli_and_mega = {a[0], b[0]} == {"m", "M"} and len(a) == 2
    return folded(a) == folded(b) and not is_milli_and_mega


def seconds_in(unit: str) -> float | None:
    """The length of a unit of time, or None if it is not one."""
    return _SECONDS.get(_SYMBOLS.get(folded(unit), folded(unit)))


def split_time_unit(label: str) -> tuple[str, str]:
    """A bare name, and the unit that "Time (ms)", "time_ms", "t/ms" or "TimeMs" states."""
    name, unit = split_unit(label)
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).replace(SPOILT, "ø"))
    if not unit and words and (seconds_in(words[-1]) or words[-1].casefold() in ("øs", "øøs")):
        if len(words) > 1:
            unit = words.pop().replace("ø", SPOILT)
            words = words[:-1] if words[-1].casefold() == "in" else words
        elif len(words[0]) > 4:  # "seconds" or "millis", but not "h" or "min"
            return "time", words[0]
    return folded("".join(words)), unit


def names_a_clock(label: str) -> bool:
    return bool(_CLOCK_NAMES.fullmatch(split_time_unit(label)[0]))


def stated_period(setting: str, value: str) -> float | None:
    """The sample time that a setting such as "Delta_X" or "Sample rate (kHz)" states."""
    name, quantity = bare_name(setting), _QUANTITY.fullmatch(value.strip())
    if not quantity or not (number := float(quantity[1].replace(",", "."))):
        return None
    unit = quantity[2] or split_unit(setting)[1]
    if _RATE_SETTING.fullmatch(name) and folded(unit) in _HERTZ:
        return 1 / (number * _HERTZ[folded(unit)])
    seconds = seconds_in(unit or "s") if _STEP_SETTING.fullmatch(name) else None
    return seconds and number * seconds


def checked_units(units: Mapping[str, str] | None) -> dict[str, str]:
    """Units by signal name, without the empty ones."""
    if units is None:
        return {}
    if not isinstance(units, Mapping) or not all(
        isinstance(text, str) for pair in units.items() for text in pair
    ):
        raise ValueError(f"units must map the names of signals to text, not {units!r}")
    return {name: unit for name, unit in units.items() if unit}
