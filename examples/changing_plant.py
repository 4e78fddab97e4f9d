"""A simulated plant whose gain and nonlinearity change in mid-stream, with no option set."""

import numpy as np

from streamgp.river import NARXRegressor, ResidualAnomalyDetector

NOISE, CHANGE, COUNT = 0.05, 4000, 8000
random = np.random.default_rng(0)
model = NARXRegressor()
detector = ResidualAnomalyDetector(model)

errors, scores = np.zeros((2, COUNT))
y = earlier_y = u = 0.0
for k in range(COUNT):
    drive = np.tanh(u) if k < CHANGE else 1.5 * np.sin(2 * u)
    y, earlier_y = 0.6 * y - 0.1 * earlier_y + drive + NOISE * random.normal(), y
    u = random.uniform(-2, 2)
    errors[k], scores[k] = y - model.predict_one({"u": u}), detector.score_one({"u": u}, y)
    detector.learn_one({"u": u}, y)  # this teaches the model too

print(f"The plant changes at sample {CHANGE}. The noise has a std of {NOISE}.")
print("from sample  one-step RMSE  scores above 4")
for start in range(500, COUNT, 500):
    part = slice(start, start + 500)
    print(f"{start:11}  {np.sqrt(np.mean(errors[part] ** 2)):13.3f}  {np.sum(scores[part] > 4):14}")
for refit in model.identifier.history:
    if refit.sample > CHANGE:
        print(f"Refit at sample {refit.sample} ({refit.reason}): {refit.outcome}")
