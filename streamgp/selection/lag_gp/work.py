"""What the steps of the search cost, in microseconds on one core, estimated from their sizes.

The search stops by these estimates and not by a clock, so its result is the same on every run.
"""


def fit(rows: int, taps: int, windows: int, channels: int, features: int, rounds: int) -> float:
    gram = (
        features * min(6e-6 * channels, 2e-5 * features)
        if features > channels
        else 2e-5 * features**2
    )
    per_row = 0.023 + 0.0013 * taps + 7e-5 * windows**2 + 0.002 * channels + gram
    return 200 + rows * per_row + 0.0073 * features**2 * (1 + 2 * rounds)


def directions(rows: int, weights: int, windows: int, depth: int, features: int) -> float:
    """The normal equations of one Levenberg-Marquardt step."""
    per_weight = 0.0033 + 3e-6 * features + 2e-5 * weights + 4e-4 * depth
    return (
        110
        + rows * (0.09 + 0.002 * windows + weights * per_weight)
        + 1.5e-4 * weights * features**2
    )


def free_run(rows: int, reads: int, windows: int, features: int) -> float:
    return 170 + rows * (0.02 + 0.001 * (reads + windows) + 2.6e-4 * features)


def sensitivity(rows: int, features: int) -> float:
    """The normal equations of one step of refinement."""
    return 150 + rows * (0.043 + 0.007 * features + 2e-5 * features**2)


def proposals(rows: int, count: int, existing: int) -> float:
    return 400 + rows * count * (0.025 + 0.01 * existing)


def lag_tracker(rows: int, signals: int) -> float:
    return 700 + rows * (0.18 + 0.24 * signals)
