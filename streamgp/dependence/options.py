"""Checks of the options that several measures share."""

from numbers import Real


def checked_forgetting(forgetting: float) -> float:
    """The factor by which each new sample shrinks the weight of the earlier ones."""
    if not isinstance(forgetting, Real) or not 0.9 <= forgetting <= 1:
        raise ValueError(
            f"forgetting must be between 0.9 and 1, not {forgetting!r}: 1 forgets nothing, "
            "and 0.999 remembers about 1,000 samples"
        )
    return float(forgetting)


def checked_fraction(value: float, name: str) -> float:
    """A number in [0, 1]."""
    if not isinstance(value, Real) or not 0 <= value <= 1:
        raise ValueError(f"{name} must be between 0 and 1, not {value!r}")
    return float(value)
