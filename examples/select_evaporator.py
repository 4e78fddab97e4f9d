"""Which flows drive a four-stage evaporator, and after how long?

The record is DaISy's evaporator (contributed by W. Favoreel; Zhu, Van Overschee, De Moor and
Ljung, SYSID 1994). Set STREAMGP_DATA to the folder that holds daisy/evaporator.dat.
"""

import os
from pathlib import Path

import numpy as np

from streamgp.dependence import LagTracker, select_inputs, select_outputs

record = np.loadtxt(Path(os.environ.get("STREAMGP_DATA", "data")) / "daisy" / "evaporator.dat")
u = dict(zip(["feed", "vapour", "cooling water"], record.T[:3], strict=True))
y = dict(zip(["dry matter", "product flow", "temperature"], record.T[3:], strict=True))

tracker = LagTracker(max_lag=40)
tracker.update_many(u, y)

for output, values in y.items():
    print(f"{output}: dead times {tracker.dead_time(output)}")
    print(select_inputs(u, values, max_lag=40), end="\n\n")

print("How well the inputs determine each output:")
print(select_outputs(u, y, max_lag=40))
