"""A hair dryer's air temperature, predicted one step ahead by three River pipelines.

The record is DaISy's dryer (contributed by W. Favoreel; L. Ljung, System Identification: Theory
for the User, 1987). Set STREAMGP_DATA to the folder that holds daisy/dryer.dat.
"""

import os
from pathlib import Path

import numpy as np
from river import compose, evaluate, linear_model, metrics, preprocessing, utils

from streamgp.river import GPRegressor, Lagger, NARXRegressor

record = np.loadtxt(Path(os.environ.get("STREAMGP_DATA", "data")) / "daisy" / "dryer.dat")
stream = [({"voltage": u, "rig": "dryer"}, y) for u, y in record.tolist()]

numbers = compose.Select("voltage")
pipelines = [
    numbers.clone() | NARXRegressor(),
    numbers.clone() | Lagger(input_lags=5, output_lags=5) | GPRegressor(),
    numbers.clone()
    | Lagger(input_lags=5, output_lags=5)
    | preprocessing.StandardScaler()
    | linear_model.LinearRegression(),
]

print("One-step RMSE on the last 500 samples, each predicted before it was learned:")
for pipeline in pipelines:
    metric = utils.Rolling(metrics.RMSE, window_size=500)
    evaluate.progressive_val_score(stream, pipeline, metric)
    print(f"  {metric.get():.3f}  {pipeline}")

print("\nWhat NARXRegressor found:")
print(pipelines[0]["NARXRegressor"].identifier.summary())
