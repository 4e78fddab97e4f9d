
/* Move the covariance p of the last errors of k outputs on by unmeasured samples.
 * a (k, n) holds the derivatives by those errors, and v (2, k) the variances of noise and output. */
static void ${name}_propagate(const $real *a, const $real *v, int k, int n, $real *p, $real *cross, int steps)
{
    int step, o, i, j;
    for (step = 0; step < steps; step++) {
        for (o = 0; o < k; o++)
            if (step && p[o * n + o] > v[k + o])
                return;
        for (o = 0; o < k; o++)
            for (j = 0; j < n; j++) {
                cross[o * n + j] = 0.0$f;
                for (i = 0; i < n; i++)
                    cross[o * n + j] += a[o * n + i] * p[i * n + j];
            }
        for (i = n - 1; i >= k; i--)
            for (j = 0; j < n - k; j++)
                p[i * n + j + k] = p[(i - k) * n + j];
        for (o = 0; o < k; o++) {
            for (j = 0; j < n - k; j++)
                p[o * n + j + k] = p[(j + k) * n + o] = cross[o * n + j];
            for (i = 0; i <= o; i++) {
                $real total = i == o ? v[o] : 0.0$f;
                for (j = 0; j < n; j++)
                    total += cross[o * n + j] * a[i * n + j];
                p[o * n + i] = p[i * n + o] = total;
            }
        }
    }
}

/* A Kalman filter that corrects the predictions which stand in for missing outputs.
 * x holds the last outputs (n), their covariance (n, n) and two counts, and then the latest
 * values (k), whether each was measured (k), and room to work in (k, n). */
static void ${name}_correct(const $real *a, const $real *v, int k, int n, $real *x)
{
    $real *const p = x + n, *const active = p + n * n, *const missed = active + 1;
    $real *const values = missed + 1, *const work = values + 2 * k;
    int o, i, j, measured = 0;
    for (o = 0; o < k; o++)
        measured += values[k + o] != 0.0$f;
    if (!measured) {
        *missed += 1.0$f;
        return;
    }
    if (*active + *missed > 0.0$f || measured < k) {
        ${name}_propagate(a, v, k, n, p, work, *missed > $longest ? $longest : (int)*missed);
        if (*missed > 0.0$f)
            *active = ($real)(n / k);
        ${name}_propagate(a, v, k, n, p, work, 1);
        *active = measured < k ? ($real)(n / k) : *active - 1.0$f;
        for (o = 0; o < k; o++) {
            const $real variance = p[o * n + o] > v[o] ? p[o * n + o] : v[o], error = values[o] - x[o];
            if (values[k + o] == 0.0$f)
                continue;
            for (i = 0; i < n; i++) {
                work[i] = p[i * n + o];
                x[i] += work[i] / variance * error;
            }
            for (i = 0; i < n; i++)
                for (j = 0; j < n; j++)
                    p[i * n + j] -= work[i] / variance * work[j];
            for (i = 0; i < n; i++)
                p[i * n + o] = p[o * n + i] = 0.0$f;
        }
    }
    for (o = 0; o < k; o++)
        if (values[k + o] != 0.0$f)
            x[o] = values[o];
    *missed = 0.0$f;
}
