"""A soft sensor for the butane that leaves a debutanizer, from rare and late analyses.

The record is from Fortuna, Graziani, Rizzo and Xibilia, Soft Sensors for Monitoring and Control
of Industrial Processes (Springer, 2007). It has a value at every sample; the laboratory's pace is
this example's assumption. Set STREAMGP_DATA to the folder that holds debutanizer_data.txt.
"""

import os
from pathlib import Path

import numpy as np

import streamgp

EVERY, LATE = 10, 8  # samples
path = Path(os.environ.get("STREAMGP_DATA", "data")) / "debutanizer_data.txt"
record = np.loadtxt(path, skiprows=5)
sensors, butane = record[:, :7], record[:, 7]

model, latest, rows = streamgp.Identifier(), np.nan, []
for now, u in enumerate(sensors):
    if now >= len(record) // 2:
        rows.append((butane[now], *model.predict_one(u, return_std=True), latest))
    model.learn_one(u, None)
    if now >= LATE and (now - LATE) % EVERY == 0:  # an analysis comes back
        latest = butane[now - LATE]
        model.learn_late(latest, age=LATE)

truth, mean, std, held = np.transpose(rows)
print(f"RMSE on the second half, with one analysis in {EVERY}, each {LATE} samples late")
print(f"  soft sensor:       {np.sqrt(np.mean((mean - truth) ** 2)):.4f}")
print(f"  the last analysis: {np.sqrt(np.mean((held - truth) ** 2)):.4f}")
print(f"The 95% band holds {np.mean(np.abs(mean - truth) < 1.96 * std):.0%} of the samples.")
