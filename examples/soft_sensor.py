"""A soft sensor for the butane that leaves a debutanizer, when each analysis comes 4 samples late.

The record is from Fortuna, Graziani, Rizzo and Xibilia, Soft Sensors for Monitoring and Control
of Industrial Processes (Springer, 2007). The delay is this example's assumption. Set
STREAMGP_DATA to the folder that holds debutanizer_data.txt.
"""

import os
from pathlib import Path

import numpy as np

from streamgp.river import NARXRegressor

DELAY = 4
path = Path(os.environ.get("STREAMGP_DATA", "data")) / "debutanizer_data.txt"
record = np.loadtxt(path, skiprows=5)
sensors = [{f"u{k}": value for k, value in enumerate(row, 1)} for row in record[:, :7].tolist()]
butane = record[:, 7]

# The model stays DELAY samples behind, and runs free from there to the present.
model, estimates = NARXRegressor(), np.full((len(record), 2), np.nan)
for now in range(DELAY, len(record)):
    model.learn_one(sensors[now - DELAY], butane[now - DELAY])
    means, stds = model.forecast(DELAY, sensors[now - DELAY + 1 : now + 1], return_std=True)
    estimates[now] = means[-1], stds[-1]

scored = np.arange(len(record) // 5, len(record))
errors = estimates[scored, 0] - butane[scored]
held = butane[scored - DELAY] - butane[scored]
print(f"{DELAY}-step-ahead RMSE after the first fifth of the record")
print(f"  soft sensor:       {np.sqrt(np.mean(errors**2)):.4f}")
print(f"  the last analysis: {np.sqrt(np.mean(held**2)):.4f}")
print(f"The 95% band holds {np.mean(np.abs(errors) < 1.96 * estimates[scored, 1]):.0%} of them.")
