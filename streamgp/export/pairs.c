
/* Where large weights on wide Gaussians nearly cancel, a float is too short. Those sums are done
 * on pairs of floats, which hold about 14 digits. */
typedef struct {
    float high, low;
} ${name}_pair;

static ${name}_pair ${name}_pair_of(float high, float low)
{
    ${name}_pair result;
    result.high = high + low;
    result.low = low - (result.high - high);
    return result;
}

static ${name}_pair ${name}_plus(${name}_pair a, ${name}_pair b)
{
    const float sum = a.high + b.high, part = sum - a.high;
    return ${name}_pair_of(sum, (a.high - (sum - part)) + (b.high - part) + (a.low + b.low));
}

static ${name}_pair ${name}_times(${name}_pair a, ${name}_pair b)
{
    const float product = a.high * b.high, lost = fmaf(a.high, b.high, -product);
    return ${name}_pair_of(product, lost + (a.high * b.low + a.low * b.high));
}

/* exp(-x), from the series of exp(-x / 512) - 1, squared nine times. */
static ${name}_pair ${name}_fall(${name}_pair x)
{
    const float terms[5] = {6.0f, 30.0f, 120.0f, 360.0f, 720.0f};
    const ${name}_pair r = ${name}_pair_of(x.high / -512.0f, x.low / -512.0f);
    ${name}_pair e = r;
    int k;
    if (x.high > 40.0f)
        return ${name}_pair_of(0.0f, 0.0f);
    for (k = 0; k < 5; k++)
        e = ${name}_times(${name}_plus(e, ${name}_pair_of(terms[k], 0.0f)), r);
    e = ${name}_times(e, ${name}_pair_of(1.3888889e-3f, -3.3631094e-11f)); /* 1 / 720 */
    for (k = 0; k < 9; k++)
        e = ${name}_times(e, ${name}_plus(e, ${name}_pair_of(2.0f, 0.0f)));
    return ${name}_plus(e, ${name}_pair_of(1.0f, 0.0f));
}

/* sums[h] = the sum over m of heights[m][h] exp(-|z - centres[m]|^2). Both tables hold pairs. */
static void ${name}_gaussians(const float *z, int size, const float *centres, int count,
                              const float *heights, int depth, float *sums, float *lows)
{
    int m, d, h;
    for (h = 0; h < depth; h++)
        sums[h] = lows[h] = 0.0f;
    for (m = 0; m < count; m++) {
        ${name}_pair squares = ${name}_pair_of(0.0f, 0.0f), value;
        for (d = 0; d < size; d++, centres += 2) {
            value = ${name}_plus(${name}_pair_of(centres[0], centres[1]), ${name}_pair_of(-z[d], 0.0f));
            squares = ${name}_plus(squares, ${name}_times(value, value));
        }
        value = ${name}_fall(squares);
        for (h = 0; h < depth; h++, heights += 2) {
            const ${name}_pair term = ${name}_times(${name}_pair_of(heights[0], heights[1]), value);
            const ${name}_pair sum = ${name}_plus(${name}_pair_of(sums[h], lows[h]), term);
            sums[h] = sum.high;
            lows[h] = sum.low;
        }
    }
}
