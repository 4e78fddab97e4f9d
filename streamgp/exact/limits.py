"""Refuse work that is too small to be meaningful or too large for memory, before it starts."""

from collections.abc import Sequence

from streamgp.exact.options import Options

_WORKING_MATRICES = 5  # of n x n numbers at the peak of a gradient, besides each output's factor


def check_training_size(options: Options, counts: Sequence[int], signals: int) -> None:
    """`counts` holds the training samples of each output; a window spans so many `signals`."""
    least = 1 if options.optimizer is None else 2
    if options.folds is not None:
        least = max(options.folds, 4)
    if min(counts) < least:
        raise ValueError(
            f"only {min(counts)} samples are measured and have a window of {options.memory} "
            f"lags without gaps, but at least {least} are needed"
        )
    count, terms = max(counts), [kernel.terms for kernel in options.kernels(signals).values()]
    pieces = count * signals * max(each * (options.lags - each + 1) for each in terms)
    _check_memory(
        options,
        (_WORKING_MATRICES + len(counts)) * count**2 + 4 * pieces,
        f"an exact GP on {count:,} samples",
        "Use streamgp.Identifier, which learns any length in bounded memory",
    )


def check_joint_size(options: Options, counts: Sequence[int], samples: int, draws: int) -> None:
    """For the covariance of so many `samples` and so many `draws` from it."""
    _check_memory(
        options,
        samples * ((4 + len(counts)) * (samples + draws) + 4 * max(counts)),
        f"the joint distribution of {samples:,} samples",
        "Ask for fewer at a time",
    )


def _check_memory(options: Options, numbers: int, work: str, remedy: str) -> None:
    gigabytes = 8 * numbers / 1e9
    if gigabytes > options.max_gigabytes:
        raise ValueError(
            f"{work} needs about {gigabytes:,.1f} GB, more than "
            f"max_gigabytes={options.max_gigabytes:g}. {remedy}"
        )
