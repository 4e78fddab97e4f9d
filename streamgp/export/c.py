"""A model as one C99 file. template.c is the part that all models share."""

import textwrap
from collections.abc import Iterable
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from streamgp import __version__
from streamgp.compiled import Floats, single_threaded_blas
from streamgp.export.names import DEFAULT_NAME, check_name
from streamgp.export.region import KNOTS, SPACING, Region
from streamgp.export.statements import DOUBLE, SINGLE, Body, Tables, use_pairs
from streamgp.identifier import Identifier
from streamgp.models import gaps
from streamgp.models.core import LONGEST_GLITCH, WILD, WILD_SHARE
from streamgp.models.expressions import in_order, variable
from streamgp.models.interface import DIVERGED

_LONGEST_STRING = 4095  # what a C99 compiler has to accept
_SETTLING = 16  # the fewest measured samples after a gap, before the one-step std judges them
_CANCELLING = 100.0  # times an output's std: terms that would cost a float too many digits
_DIVERGED_SINGLE = 1e18  # its square is still a float


def to_c(model: Identifier, name: str = DEFAULT_NAME, *, float32: bool = False) -> str:
    """The source of `<name>_state`, `<name>_reset` and `<name>_step`, on doubles or on floats."""
    check_name(name)
    precision = SINGLE if float32 else DOUBLE
    predictor, tables = model.predictor().for_c(), Tables(name, precision)
    outputs, signals = len(model.output_names), len(model.columns.names)
    past = [variable(f"state->past[{s}]", predictor.longest_lag + 1) for s in range(signals)]
    hidden = variable("state->hidden", predictor.hidden_size(signals))
    measured = variable("state->measured", outputs)
    means, after = predictor.trace(past, hidden, measured)
    largest = _CANCELLING * predictor.scales(signals)[1][:outputs].min()
    paired = float32 and use_pairs([means, after], largest)
    predict = Body({"y": means, "next": after}, tables)
    at_rest = predictor.trace_start(variable("first", signals), measured)
    start = Body({"state->hidden": at_rest}, tables)
    centre, spread = map(tables.name, predictor.scales(signals))
    with single_threaded_blas():
        region = Region.of(predictor, retained := model.retained(), signals)
        guard = _guard(region, region.stds(predictor, retained), tables)
    types = {"real": precision.kind, "f": precision.suffix}
    corrects = any(each.operation == "corrected" for each in in_order([means, after]))
    return _template("template.c").substitute(
        guard | types,
        gaps=_template("gaps.c").substitute(types, name=name, longest=gaps.LONGEST) * corrects,
        pairs=_template("pairs.c").substitute(name=name) * paired,
        diverged=precision.literal(_DIVERGED_SINGLE if float32 else DIVERGED),
        settling=max(predictor.longest_lag, _SETTLING),
        spread=spread,
        version=__version__,
        name=name,
        NAME=name.upper(),
        calls="fmaf, " * paired + f"exp{precision.suffix} and sqrt{precision.suffix}",
        inputs=signals - outputs,
        outputs=outputs,
        signals=signals,
        lags=max(region.taps[:, 1].max() + 1, *(predict.reach[each.detail] for each in past)),
        due=max(sum(predict.delays), 1),  # C has no empty arrays
        depth=max(predict.delays, default=1),
        hidden=hidden.size,
        hidden_room=max(hidden.size, 1),
        sample_time=precision.literal(model.options.sample_time or 0.0),
        input_names=_strings(model.input_names),
        output_names=_strings(model.output_names),
        centre=centre,
        tables=tables,
        predict=predict,
        start=textwrap.indent(str(start), "    "),
    )


def _template(name: str) -> Template:
    return Template((files("streamgp.export") / name).read_text(encoding="ascii"))


def _guard(region: Region, stds: Floats, tables: Tables) -> dict[str, Any]:
    """What the template needs to locate a sample and to judge a measurement."""
    arrays = {
        "tap_table": region.taps,
        "tap_centre": region.centre,
        "whitening": region.whitening[np.tril_indices(len(region.taps))],
        "middle": region.middle,
        "half": region.half,
        "stds": stds,
    }
    numbers = {"spacing": SPACING, "wild": WILD, "wild_share": WILD_SHARE}
    return (
        {key: tables.name(values) for key, values in arrays.items()}
        | {key: tables.precision.literal(value) for key, value in numbers.items()}
        | {"taps": len(region.taps), "taps_each": np.count_nonzero(region.taps[:, 0] == 0)}
        | {"knots": KNOTS, "longest_glitch": LONGEST_GLITCH}
    )


def _strings(texts: Iterable[str]) -> str:
    """String literals and a null pointer. Whatever C could act on is escaped, in octal."""

    def literal(text: str) -> str:
        data = text.encode(errors="replace")[:_LONGEST_STRING]
        plain = set(range(32, 127)) - set(b'"\\?*')
        return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in data) + '"'

    return ", ".join([*map(literal, texts), "0"])
