"""A simulated plant is driven beyond what was learned, and later its sensor starts to drift."""

import numpy as np
from scipy.signal import lfilter

import streamgp

NOISE, BEYOND, DRIFT = 0.02, slice(500, 700), 2000
random = np.random.default_rng(0)


def measure(u):
    return lfilter([0, 1], [1, -0.6, 0.1], np.tanh(u)) + NOISE * random.normal(size=len(u))


u = random.uniform(-1, 1, 1000)
monitor = streamgp.Identifier().fit(u, measure(u)).monitor()

u = random.uniform(-1, 1, 3000)
u[BEYOND] *= 4
y = measure(u)
y[DRIFT:] += 0.0005 * np.arange(len(y) - DRIFT)
print(f"The input is four times as large from sample {BEYOND.start} to {BEYOND.stop}.")
print(f"From sample {DRIFT} the sensor drifts, by the noise's std in {NOISE / 0.0005:.0f} samples.")

last = None
for k, sample in enumerate(zip(u, y, strict=True)):
    status = monitor.update(*sample)
    verdict = "outside the learned region" if status.outside else "as learned"
    verdict = "ALARM: the plant or the sensor has changed" if status.alarm else verdict
    if verdict != last:
        print(f"{k:5}  {verdict}")
    last = verdict
