"""Run the troubles of tests/faults.py on every simulated plant, over several seeds."""

import argparse
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from tests import faults

WAYS = {"learn": faults.streamed, "fit": faults.fitted, "distributed": faults.in_parallel}
TROUBLES = {trouble.__name__: trouble for trouble in faults.TROUBLES}


def outcome(trouble: str, plant: str, way: str, seed: int) -> tuple[float, float]:
    """The error and its limit; an infinite error if the notices were wrong."""
    try:
        return TROUBLES[trouble](faults.PLANTS[plant], np.random.default_rng(seed), WAYS[way])
    except AssertionError:
        return np.inf, 1.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, choices in (("troubles", TROUBLES), ("plants", faults.PLANTS), ("ways", WAYS)):
        parser.add_argument(f"--{name}", nargs="+", choices=list(choices), default=list(choices))
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(5)))
    arguments, failed = parser.parse_args(), 0
    for trouble, way, plant in product(arguments.troubles, arguments.ways, arguments.plants):
        if trouble == "slow_drift" and way != "learn":  # a batch is taken as one plant
            continue
        start = time.process_time()
        found = [outcome(trouble, plant, way, seed) for seed in arguments.seeds]
        errors = " ".join(f"{error:.4f}{' FAILED' * (not error < most)}" for error, most in found)
        failed += errors.count("FAILED")
        print(f"{trouble:24}{way:12}{plant:11}{errors}  ({time.process_time() - start:.0f} s)")
        sys.stdout.flush()
    sys.exit(f"{failed} failed" if failed else 0)


if __name__ == "__main__":
    main()
