"""What the benchmarks share."""

import time


def fastest(function, repeats=5, warm_up=True):
    """Seconds for one call: the least of several."""
    if warm_up:
        function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)
