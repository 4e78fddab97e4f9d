/* The predictions of a model learned by streamgp $version.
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
    $real past[$signals][$lags]; /* each output, then each input, at lags 0, 1, ... */
    $real due[$due]; /* what earlier samples add to the coming predictions */
    $real hidden[$hidden_room]; /* hidden states, before they take in the last measurement */
    $real measured[$outputs]; /* 1 for each output that has such a measurement, or else 0 */
    $real refused[$outputs]; /* the last measurement that was not believed */
    int glitches[$outputs]; /* wild measurements in a row */
    int unsure[$outputs]; /* steps until predictions rest on measurements again */

    /* What the last step found. */
    $real std[$outputs]; /* of each prediction, one step ahead of the measurements */
    int outside; /* 1 if the signals have left the region that was learned */
    int ignored[$outputs]; /* 1 for a measurement that was wild, and counted as missing */
} ${name}_state;

/* In the order of u and y, in UTF-8. A null pointer ends each list. */
extern const char *const ${name}_inputs[];
extern const char *const ${name}_outputs[];

/* Start as if the signals had been constant at u and y.
 * A null pointer or a NaN stands for the mean of the training data. */
void ${name}_reset(${name}_state *state, const $real *u, const $real *y);

/* Write the prediction that goes with the input u to y, and move on by one sample.
 * Later steps build on `measured`, or on the prediction where that is null, NaN or wild.
 * An input that is null or NaN keeps its value. Returns 0, or 1 if the run has diverged. */
int ${name}_step(${name}_state *state, const $real *u, const $real *measured, $real *y);

#ifdef __cplusplus
}
#endif
#endif

#if !defined(${NAME}_HEADER_ONLY) && !defined(${NAME}_DEFINED)
#define ${NAME}_DEFINED
#include <math.h>

const char *const ${name}_inputs[] = {$input_names};
const char *const ${name}_outputs[] = {$output_names};
$tables
$pairs$gaps
static $real ${name}_known(const $real *values, int index, $real otherwise)
{
    return values && isfinite(values[index]) ? values[index] : otherwise;
}

/* Write the predictions to y and the next hidden states to next, and move `due` on. */
static void ${name}_predict(${name}_state *state, $real *y, $real *next)
{
$predict
    (void)state;
    (void)next;
}

/* Set `outside` and `std` by the distance from the training samples, which is 1 at their edge. */
static void ${name}_locate(${name}_state *state)
{
    $real x[$taps], distance = 0.0$f, squares = 0.0$f, place;
    int i, j, knot;
    for (i = 0; i < $taps; i++) {
        const $real value = state->past[$tap_table[2 * i]][$tap_table[2 * i + 1]];
        const $real apart = (value - $middle[i]) / $half[i];
        $real whitened = 0.0$f;
        x[i] = value - $tap_centre[i];
        for (j = 0; j <= i; j++)
            whitened += $whitening[i * (i + 1) / 2 + j] * x[j];
        squares += whitened * whitened;
        if (apart * apart > distance)
            distance = apart * apart;
    }
    distance = sqrt$f(distance > squares ? distance : squares);
    state->outside = !(distance <= 1.0$f);
    place = distance / $spacing;
    knot = place < $knots - 2 ? (int)place : $knots - 2;
    for (i = 0; i < $outputs; i++) {
        const $real *const pair = $stds + i * $knots + knot;
        state->std[i] = pair[0] + (place - ($real)knot) * (pair[1] - pair[0]);
    }
}

/* Whether a measurement is too far from its prediction to be believed. A few in a row are not,
 * and nor is one value that goes on outside the learned range, such as an error code. */
static int ${name}_is_wild(${name}_state *state, int s, $real value, $real predicted)
{
    const $real error = value - predicted, spread = $spread[s];
    const $real apart = (value - $middle[s * $taps_each]) / $half[s * $taps_each];
    const $real std = state->unsure[s] && spread > state->std[s] ? spread : state->std[s];
    const $real limit = $wild * std > $wild_share * spread ? $wild * std : $wild_share * spread;
    if (!(error > limit || error < -limit)) {
        state->glitches[s] = 0;
        return 0;
    }
    if (state->glitches[s] < $longest_glitch)
        state->glitches[s]++;
    else if (value != state->refused[s] || apart * apart <= 1.0$f)
        return 0;
    state->refused[s] = value;
    return 1;
}

void ${name}_reset(${name}_state *state, const $real *u, const $real *y)
{
    $real first[$signals], ignored[$outputs], next[$hidden_room];
    int s, t;
    for (s = 0; s < $signals; s++) {
        first[s] = s < $outputs ? ${name}_known(y, s, $centre[s])
                         : ${name}_known(u, s - $outputs, $centre[s]);
        for (t = 0; t < $lags; t++)
            state->past[s][t] = first[s];
    }
    for (s = 0; s < $outputs; s++)
        state->measured[s] = y && isfinite(y[s]) ? 1.0$f : 0.0$f;
    state->hidden[0] = 0.0$f;
    {
$start
    }
    for (s = 0; s < $outputs; s++) {
        state->measured[s] = state->refused[s] = 0.0$f;
        state->glitches[s] = state->ignored[s] = 0;
        state->unsure[s] = $settling;
    }
    ${name}_locate(state);
    for (t = 0; t < $due; t++)
        state->due[t] = 0.0$f;
    for (t = 1; t < $depth; t++)
        ${name}_predict(state, ignored, next);
}

int ${name}_step(${name}_state *state, const $real *u, const $real *measured, $real *y)
{
    $real predicted[$outputs], next[$hidden_room];
    int s, k, diverged = 0, complete = 1;
    for (s = 0; s < $signals; s++)
        for (k = $lags - 1; k > 0; k--)
            state->past[s][k] = state->past[s][k - 1];
    for (s = $outputs; s < $signals; s++) {
        complete &= u && isfinite(u[s - $outputs]);
        state->past[s][0] = ${name}_known(u, s - $outputs, state->past[s][0]);
    }
    ${name}_predict(state, predicted, next);
    for (k = 0; k < $hidden; k++)
        state->hidden[k] = next[k];
    ${name}_locate(state);
    for (s = 0; s < $outputs; s++) {
        const int given = measured && isfinite(measured[s]);
        if (!given || !complete) /* after a gap, an error may be the model's */
            state->unsure[s] = $settling + 1;
        state->ignored[s] = given && ${name}_is_wild(state, s, measured[s], predicted[s]);
        state->unsure[s] -= state->unsure[s] > 0;
        state->measured[s] = given && !state->ignored[s] ? 1.0$f : 0.0$f;
        state->past[s][0] = given && !state->ignored[s] ? measured[s] : predicted[s];
        y[s] = predicted[s];
        diverged |= !(predicted[s] > -$diverged && predicted[s] < $diverged);
    }
    return diverged;
}
#endif
