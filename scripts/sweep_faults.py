"""Run the troubles of tests/faults.py on every simulated plant, and print the pass rates.

Without --seeds, the seeds are drawn afresh, and printed so that a run can be repeated.
"""

import argparse
import sys
from itertools import product
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from tests import faults

WAYS = {"learn": faults.streamed, "fit": faults.fitted, "distributed": faults.in_parallel}
TROUBLES = {trouble.__name__: trouble for trouble in faults.TROUBLES}


def outcome(trouble: str, plant: str, way: str, seed: int) -> float:
    """The error over its limit; infinite if the notices were wrong."""
    try:
        error, limit = TROUBLES[trouble](
            faults.PLANTS[plant], np.random.default_rng(seed), WAYS[way]
        )
    except AssertionError:
        return np.inf
    return error / limit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, choices in (("troubles", TROUBLES), ("plants", faults.PLANTS), ("ways", WAYS)):
        parser.add_argument(f"--{name}", nargs="+", choices=list(choices), default=list(choices))
    fresh = np.random.default_rng().integers(10**6, size=3).tolist()
    parser.add_argument("--seeds", nargs="+", type=int, default=fresh)
    arguments = parser.parse_args()
    print("seeds", *arguments.seeds)
    for way in arguments.ways:
        passes = []
        for trouble in arguments.troubles:
            if trouble == "slow_drift" and way != "learn":  # a batch is taken as one plant
                continue
            runs = product(arguments.plants, arguments.seeds)
            found = {(plant, seed): outcome(trouble, plant, way, seed) for plant, seed in runs}
            passes += (passed := [share < 1 for share in found.values()])
            failed = (f"{p} {s}: {share:.2g}" for (p, s), share in found.items() if not share < 1)
            median = f"median {np.median(list(found.values())):.2f} of the limit"
            print(f"{way:12}{trouble:24}{sum(passed):3}/{len(passed)}, {median}", *failed, sep="  ")
            sys.stdout.flush()
        print(f"{way:12}{'all':24}{sum(passes):3}/{len(passes)}, {np.mean(passes):.1%}")


if __name__ == "__main__":
    main()
