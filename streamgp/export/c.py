"""The mean prediction as one C99 file."""

import textwrap
from collections.abc import Iterable
from string import Template

from streamgp import __version__
from streamgp.export.names import DEFAULT_NAME, check_name
from streamgp.export.statements import Body, Tables
from streamgp.identifier import Identifier
from streamgp.models.expressions import variable

_LONGEST_STRING = 4095  # what a C99 compiler has to accept

_FILE = Template("""\
/* The mean prediction of a model learned by streamgp $version.
 *
 * C99, with no allocation and no global state. It needs only $calls from the standard library.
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
    double due[$due]; /* what earlier samples add to the coming predictions */
    double hidden[$hidden_room]; /* hidden states, before they take in the last measurement */
    double measured[$outputs]; /* 1 for each output that has such a measurement, or else 0 */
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
$tables

static double ${name}_known(const double *values, int index, double otherwise)
{
    return values && isfinite(values[index]) ? values[index] : otherwise;
}

/* Write the predictions to y and the next hidden states to next, and move `due` on. */
static void ${name}_predict(${name}_state *state, double *y, double *next)
{
$predict
    (void)state;
    (void)next;
}

void ${name}_reset(${name}_state *state, const double *u, const double *y)
{
    double first[$signals], ignored[$outputs], next[$hidden_room];
    int s, t;
    for (s = 0; s < $signals; s++) {
        first[s] = s < $outputs ? ${name}_known(y, s, $centre[s])
                         : ${name}_known(u, s - $outputs, $centre[s]);
        for (t = 0; t < $lags; t++)
            state->past[s][t] = first[s];
    }
    for (s = 0; s < $outputs; s++)
        state->measured[s] = y && isfinite(y[s]) ? 1.0 : 0.0;
    state->hidden[0] = 0.0;
    {
$start
    }
    for (s = 0; s < $outputs; s++)
        state->measured[s] = 0.0;
    for (t = 0; t < $due; t++)
        state->due[t] = 0.0;
    for (t = 1; t < $depth; t++)
        ${name}_predict(state, ignored, next);
}

int ${name}_step(${name}_state *state, const double *u, const double *measured, double *y)
{
    double predicted[$outputs], next[$hidden_room];
    int s, k, diverged = 0;
    for (s = 0; s < $signals; s++)
        for (k = $lags - 1; k > 0; k--)
            state->past[s][k] = state->past[s][k - 1];
    for (s = $outputs; s < $signals; s++)
        state->past[s][0] = ${name}_known(u, s - $outputs, state->past[s][0]);
    ${name}_predict(state, predicted, next);
    for (k = 0; k < $hidden; k++)
        state->hidden[k] = next[k];
    for (s = 0; s < $outputs; s++) {
        state->measured[s] = measured && isfinite(measured[s]) ? 1.0 : 0.0;
        state->past[s][0] = ${name}_known(measured, s, predicted[s]);
        y[s] = predicted[s];
        diverged |= !(predicted[s] > -1e150 && predicted[s] < 1e150);
    }
    return diverged;
}
#endif
""")


def to_c(model: Identifier, name: str = DEFAULT_NAME) -> str:
    """The source of `<name>_state`, `<name>_reset` and `<name>_step`."""
    check_name(name)
    predictor, tables = model.predictor(), Tables(name)
    outputs, signals = len(model.output_names), len(model.columns.names)
    past = [variable(f"state->past[{s}]", predictor.longest_lag + 1) for s in range(signals)]
    hidden = variable("state->hidden", predictor.hidden_size(signals))
    measured = variable("state->measured", outputs)
    means, after = predictor.trace(past, hidden, measured)
    predict = Body({"y": means, "next": after}, tables)
    at_rest = predictor.trace_start(variable("first", signals), measured)
    start = Body({"state->hidden": at_rest}, tables)
    centre = tables.name(predictor.scales(signals)[0])
    return _FILE.substitute(
        version=__version__,
        name=name,
        NAME=name.upper(),
        calls="exp and sqrt" if "sqrt(" in f"{predict}{start}" else "exp",
        inputs=signals - outputs,
        outputs=outputs,
        signals=signals,
        lags=max(2, *(predict.reach[each.detail] for each in past)),
        due=max(sum(predict.delays), 1),  # C has no empty arrays
        depth=max(predict.delays, default=1),
        hidden=hidden.size,
        hidden_room=max(hidden.size, 1),
        sample_time=repr(model.options.sample_time or 0.0),
        input_names=_strings(model.input_names),
        output_names=_strings(model.output_names),
        centre=centre,
        tables=tables,
        predict=predict,
        start=textwrap.indent(str(start), "    "),
    )


def _strings(texts: Iterable[str]) -> str:
    """String literals and a null pointer. Whatever C could act on is escaped, in octal."""

    def literal(text: str) -> str:
        data = text.encode(errors="replace")[:_LONGEST_STRING]
        plain = set(range(32, 127)) - set(b'"\\?*')
        return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in data) + '"'

    return ", ".join([*map(literal, texts), "0"])
