"""The mean prediction as one C99 file."""

import textwrap
from collections.abc import Iterable
from string import Template

import numpy as np

from streamgp import __version__
from streamgp.control.operating import signal_scales
from streamgp.export.names import DEFAULT_NAME, check_name
from streamgp.identifier import Identifier
from streamgp.models.lag_gp.mean import MeanFunction

_LONGEST_STRING = 4095  # what a C99 compiler has to accept
_LANES = 4  # partial sums, since a compiler may not reorder one long sum to vectorise it

_FILE = Template("""\
/* The mean prediction of a model learned by streamgp $version.
 *
 * C99, with no allocation and no global state. It needs only exp from the standard library.
 * Compile this file as it is. To use it as its own header, define ${NAME}_HEADER_ONLY
 * before including it.
 */
#ifndef ${NAME}_DECLARED
#define ${NAME}_DECLARED

#define ${NAME}_INPUTS $inputs
#define ${NAME}_OUTPUTS $outputs
#define ${NAME}_SAMPLE_TIME $sample_time /* seconds, or 0 if unknown */

#ifdef __cplusplus
extern "C" {
#endif

/* All that a run remembers. Copy it to try inputs out. */
typedef struct {
    double past[$signals][$lags]; /* each output, then each input, at lags 0, 1, ... */
    double due[$outputs][$depth]; /* what earlier windows add to the coming predictions */
} ${name}_state;

/* In the order of u and y, in UTF-8. A null pointer ends each list. */
extern const char *const ${name}_inputs[];
extern const char *const ${name}_outputs[];

/* Start as if the signals had been constant at u and y.
 * A null pointer or a NaN stands for the mean of the training data. */
void ${name}_reset(${name}_state *state, const double *u, const double *y);

/* Write the prediction that goes with the input u to y, and move on by one sample.
 * Later steps build on `measured`, or on the prediction where that is null or NaN.
 * An input that is null or NaN keeps its value. Returns 0, or 1 if the run has diverged. */
int ${name}_step(${name}_state *state, const double *u, const double *measured, double *y);

#ifdef __cplusplus
}
#endif
#endif

#ifndef ${NAME}_HEADER_ONLY
#include <math.h>

const char *const ${name}_inputs[] = {$input_names};
const char *const ${name}_outputs[] = {$output_names};
$centre

/* The sum of weights[k] * (values[k] - offset). */
static double ${name}_dot(const double *weights, const double *values, double offset, int count)
{
    double sums[$lanes] = {0.0}, total = 0.0;
    int k, lane;
    for (k = 0; k + $lanes <= count; k += $lanes)
        for (lane = 0; lane < $lanes; lane++)
            sums[lane] += weights[k + lane] * (values[k + lane] - offset);
    for (; k < count; k++)
        total += weights[k] * (values[k] - offset);
    for (lane = 0; lane < $lanes; lane++)
        total += sums[lane];
    return total;
}

static double ${name}_known(const double *values, int index, double otherwise)
{
    return values && isfinite(values[index]) ? values[index] : otherwise;
}
$functions
static void ${name}_predict(${name}_state *state, double *y)
{
    int o, h;
$calls
    for (o = 0; o < $outputs; o++) {
        y[o] = state->due[o][0];
        for (h = 1; h < $depth; h++)
            state->due[o][h - 1] = state->due[o][h];
        state->due[o][$depth - 1] = 0.0;
    }$clips
}

void ${name}_reset(${name}_state *state, const double *u, const double *y)
{
    double ignored[$outputs];
    int s, k;
    for (s = 0; s < $signals; s++)
        for (k = 0; k < $lags; k++)
            state->past[s][k] = s < $outputs ? ${name}_known(y, s, ${name}_centre[s])
                                      : ${name}_known(u, s - $outputs, ${name}_centre[s]);
    for (s = 0; s < $outputs; s++)
        for (k = 0; k < $depth; k++)
            state->due[s][k] = 0.0;
    for (k = 1; k < $depth; k++)
        ${name}_predict(state, ignored);
}

int ${name}_step(${name}_state *state, const double *u, const double *measured, double *y)
{
    double predicted[$outputs];
    int s, k, diverged = 0;
    for (s = 0; s < $signals; s++)
        for (k = $lags - 1; k > 0; k--)
            state->past[s][k] = state->past[s][k - 1];
    for (s = $outputs; s < $signals; s++)
        state->past[s][0] = ${name}_known(u, s - $outputs, state->past[s][0]);
    ${name}_predict(state, predicted);
    for (s = 0; s < $outputs; s++) {
        state->past[s][0] = ${name}_known(measured, s, predicted[s]);
        y[s] = predicted[s];
        diverged |= !(predicted[s] > -1e150 && predicted[s] < 1e150);
    }
    return diverged;
}
#endif
""")

_PART = Template("""
/* Add one part of output $output to its coming predictions. */
static void ${name}_part$number(${name}_state *state)
{
$body
    state->due[$output][0] += y;
}
""")

_BUMPS = Template("""\
    /* The window adds the sum over m of heights[m][h] exp(-|z - centres[m]|^2), h samples on. */
    for (m = 0; m < $windows; m++) {
        double distance = 0.0;
        for (d = 0; d < $directions; d++) {
            double apart = z[d] - centres[m * $directions + d];
            distance += apart * apart;
        }
        bumps[m] = exp(-distance);
    }
    for (m = 0; m < $windows; m++)
        for (h = 0; h < $depth; h++)
            state->due[$output][h] += heights[m * $depth + h] * bumps[m];""")


def to_c(model: Identifier, name: str = DEFAULT_NAME) -> str:
    """The source of `<name>_state`, `<name>_reset` and `<name>_step`."""
    check_name(name)
    predictor = model.predictor()
    means = [posterior.mean for posterior in predictor.posteriors]
    parts = [(mean.output, part) for mean in means for part in mean.summands]
    signals = len(model.input_names) + len(means)
    return _FILE.substitute(
        version=__version__,
        name=name,
        NAME=name.upper(),
        inputs=len(model.input_names),
        outputs=len(means),
        signals=signals,
        lags=max(1, *(part.reads[:, 1].max(initial=0) for _, part in parts)) + 1,
        depth=max(len(part.heights) for _, part in parts),
        lanes=_LANES,
        sample_time=repr(model.options.sample_time or 0.0),
        input_names=_strings(model.input_names),
        output_names=_strings(model.output_names),
        centre=_table(f"{name}_centre", signal_scales(predictor, signals)[0], ""),
        functions="".join(_function(*each, name, number) for number, each in enumerate(parts)),
        calls="\n".join(f"    {name}_part{number}(state);" for number in range(len(parts))),
        clips="".join(map(_clips, means)),
    )


def _clips(mean: MeanFunction) -> str:
    y = f"y[{mean.output}]"
    return "".join(
        f"\n    {y} = {y} {beyond} {limit!r} ? {limit!r} : {y}; /* it saturates */"
        for limit, beyond in zip(map(float, mean.limits), "<>", strict=True)
        if np.isfinite(limit)
    )


def _function(output: int, mean: MeanFunction, name: str, number: int) -> str:
    """One summand of a prediction: its tables, then its variables, then its sums."""
    (depth, windows), directions = mean.heights.shape, len(mean.projection)
    tables, variables, sums = [], [f"    double y = {float(mean.bias)!r};"], []
    targets = {"linear": ("y", mean.linear)}
    if windows:
        targets |= {f"filter{d}": (f"z[{d}]", row) for d, row in enumerate(mean.projection)}
        tables += [_table("centres", mean.centres.T), _table("heights", mean.heights.T)]
        variables += [
            f"    double z[{directions}] = {{0.0}}, bumps[{windows}];",
            "    int m, d, h;",
        ]
    for label, (target, weights) in targets.items():
        for signal in np.unique(mean.reads[weights != 0, 0]):
            own = (mean.reads[:, 0] == signal) & (weights != 0)
            lags, table = mean.reads[own, 1], f"{label}_on{signal}"
            taps = np.bincount(lags - lags.min(), weights[own])
            tables.append(_table(table, taps))
            values = f"&state->past[{signal}][{lags.min()}], {float(mean.offsets[own][0])!r}"
            sums.append(f"    {target} += {name}_dot({table}, {values}, {len(taps)});")
    if not sums:  # a constant: keep the compiler from calling anything unused
        sums.append(f"    y += {name}_dot(state->past[0], state->past[0], 0.0, 0);")
    if windows:
        sizes = {"depth": depth, "windows": windows, "directions": directions}
        sums.append(_BUMPS.substitute(sizes, output=output))
    body = "\n".join(tables + variables + sums)
    return _PART.substitute(name=name, number=number, output=output, body=body)


def _table(name: str, values: np.ndarray, indent: str = "    ") -> str:
    """A constant array. `repr` gives the shortest digits that read back as the same double."""
    numbers, inner = list(map(repr, values.ravel().tolist())), indent + "    "
    rows = (", ".join(numbers[start : start + 4]) for start in range(0, len(numbers), 4))
    body = textwrap.indent(",\n".join(rows), inner)
    return f"{indent}static const double {name}[{len(numbers)}] = {{\n{body}\n{indent}}};"


def _strings(texts: Iterable[str]) -> str:
    """String literals and a null pointer. Whatever C could act on is escaped, in octal."""

    def literal(text: str) -> str:
        data = text.encode(errors="replace")[:_LONGEST_STRING]
        plain = set(range(32, 127)) - set(b'"\\?*')
        return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in data) + '"'

    return ", ".join([*map(literal, texts), "0"])
