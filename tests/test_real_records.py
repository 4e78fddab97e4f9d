"""The default model on the measured Wiener-Hammerstein and Silverbox records."""

import numpy as np
import pytest

from streamgp import Identifier
from streamgp.benchmarks import plants
from streamgp.benchmarks.records import BENCHMARKS, CIRCUIT
from tests.plants import rms


@pytest.fixture(scope="module")
def circuit(data_folder):
    return CIRCUIT.read(data_folder)


def millivolts(model, circuit):
    u, y = (signal[105_200:184_000] for signal in circuit)
    return 1e3 * rms((model.simulate(u, y[:50]) - y)[50:]).item()


def test_the_bound_holds_wherever_the_stream_stops(circuit):
    model, start = Identifier(), 5200
    for stop in (65_200, 70_700, 70_800, 73_000, 80_000, 90_000, 105_200):
        model.learn(circuit.u[start:stop], circuit.y[start:stop])
        assert millivolts(model, circuit) <= 0.35
        start = stop


@pytest.mark.parametrize("stop", [100_000, 188_000])
def test_silence_at_either_end_does_no_harm(circuit, stop):
    assert millivolts(Identifier().fit(circuit.u[:stop], circuit.y[:stop]), circuit) <= 0.35


@pytest.mark.parametrize("name", ["wiener-hammerstein", "silverbox"])
def test_the_bands_are_honest(data_folder, name):
    split = BENCHMARKS[name].read(data_folder)
    model, (u, y) = Identifier().fit(*split.train), next(iter(split.tests.values()))
    for (mean, std), (low, high) in (
        (model.predict(u, y, return_std=True), (0.92, 0.98)),
        (model.simulate(u, y[:50], return_std=True), (0.88, 0.99)),
    ):
        assert low <= np.mean((np.abs(y - mean) < 1.96 * std)[50:]) <= high


# A quarter above today's errors over ARX's, since the search is sensitive to rounding.
BOUNDS = {
    "cascaded_tanks": 0.55,
    "dc_motor_generator": 0.075,
    "debutanizer": 1.3,
    "hydraulic_actuator": 0.55,
    "stirred_reactor": 0.085,
    "wall_heat_flow": 1.25,
}


@pytest.mark.parametrize("name", BOUNDS)
def test_ordinary_plants_stay_within_their_bounds(data_folder, name):
    path, arx_rmse = plants.find_records(data_folder)[name]
    score = plants.score_record(plants.read_record(path), arx_rmse)
    assert score.ratio < BOUNDS[name] and score.coverage > 0.7 and score.std_over_rmse < 2.5
