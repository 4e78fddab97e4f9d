"""Stream a simulated plant through random faults, set points and returning regimes.

After each, the free-run error on a fixed test is set against that of a twin which has learned as
many samples with no fault.
"""

import argparse
import pickle
import resource
import sys
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from streamgp import Identifier
from tests.faults import NOISE, PLANTS

PLANT = PLANTS["saturating"]
REGIMES = {
    "regime with another gain": PLANT._replace(numerator=[0, 1.4]),
    "regime with another shape": PLANT._replace(shape=np.square),
    "regime with a dead time": PLANT._replace(numerator=[0, 0, 0, 0, 1]),
}
FAULTS = "spikes", "burst", "noise", "wandering", "rail", "frozen", "held", "input code", "gap"
EVENTS = *FAULTS, "set point", "new set point", *REGIMES
BEFORE, RECOVERY = 100, 4096  # samples
WORST = 3.0  # the error over the twin's


def episode(event: str, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The event, between ordinary samples."""
    n = int(random.integers(10, 200) if event == "burst" else 10 ** random.uniform(2.5, 4.5))
    u, during = PLANT.inputs(BEFORE + n + RECOVERY, random), slice(BEFORE, BEFORE + n)
    if event.endswith("set point"):
        u[during] = random.uniform(3, 6) if event.startswith("new") else random.uniform(-2, 2)
    y = PLANT.measure(u, random)
    if event in REGIMES:
        y[during] = REGIMES[event].measure(u, random)[during]
    elif event.endswith("set point"):
        y[during] += 0.1 * np.sin(np.arange(n) / random.uniform(500, 3000))
    elif event == "input code":
        u[during] = -9999.0
    else:
        y[during] = {
            "spikes": y[during] + (random.random(n) < 0.05) * random.uniform(5, 10, n),
            "burst": y[during] + random.uniform(3, 8),
            "noise": NOISE * random.normal(size=n),
            "wandering": lfilter([0.2], [1, -0.9], random.normal(size=n)),
            "rail": -4.0,
            "frozen": y[BEFORE],
            "held": np.repeat(y[during][::20], 20)[:n],
            "gap": np.nan,
        }[event]
    return u, y


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=10_000_000)
    parser.add_argument("--between", type=int, default=200_000, help="the most ordinary samples")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    random, model, twin = np.random.default_rng(arguments.seed), Identifier(), Identifier()
    ratios = []
    while model.n_samples < arguments.samples:
        event, calm = str(random.choice(EVENTS)), int(random.integers(5000, arguments.between))
        u, y = episode(event, random)
        for each, records in (
            (model, [PLANT.record(calm, random), (u, y)]),
            (twin, [PLANT.record(calm + len(u), random)]),
        ):
            for record in records:
                each.new_record()
                each.learn(*record)
        errors = PLANT.error(model), PLANT.error(twin)
        ratios.append(errors[0] / errors[1])
        size = len(pickle.dumps(model)) / 1e6
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        print(
            f"{model.n_samples:>10,} {event:26}{len(u) - BEFORE - RECOVERY:6} samples, error "
            f"{errors[0]:.5f} against {errors[1]:.5f}, model {size:.1f} MB, process {peak:.0f} MB",
            flush=True,
        )
    print(f"{len(ratios)} events: median ratio {np.median(ratios):.2f}, worst {max(ratios):.2f}")
    sys.exit(int(max(ratios) > WORST))


if __name__ == "__main__":
    main()
