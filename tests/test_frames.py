"""Data frames: their times, their labels, and resampling. The data are simulated."""

import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import streamgp
from streamgp import ExactGP, Identifier, distributed
from streamgp.dependence import LagTracker, select_inputs, select_outputs
from streamgp.report.relevance import relevance_history
from streamgp.river import NARXRegressor
from tests.plants import plant

N = 300
U, Y = plant(N)
KEPT = np.r_[:5, 5 + np.flatnonzero(np.random.default_rng(0).random(N - 6) > 0.1), N - 1]
GAPPED = [np.where(np.isin(np.arange(N), KEPT), each, nan) for each in (U, Y)]
TIMES = pd.date_range("2024-03-31 01:59:50", periods=N, freq="100ms", tz="Europe/Berlin")
FRAME = pd.DataFrame({"u": U, "y": Y}, TIMES).iloc[KEPT]
SMALL = {"budget": 20, "input_lags": 2, "output_lags": 2}


def learned(u, y, **options):
    model = Identifier(**SMALL, **options)
    model.learn(u, y)
    return model


def same(first, second):
    assert first.n_samples == second.n_samples
    assert_array_equal(first.simulate(U).ravel(), second.simulate(U).ravel())


@pytest.fixture(scope="module")
def on_the_grid():
    return learned(*GAPPED, sample_time=0.1)


def pair(frame):
    return frame[["u"]], frame["y"]


def with_column(frame):
    return frame[["when", "u"]], frame["y"]


COLUMN = FRAME.reset_index(names="when")
FRAMES = {
    "index": pair(FRAME),
    "newest first": pair(FRAME[::-1]),
    "every row twice": pair(FRAME.loc[FRAME.index.repeat(2)]),
    "durations": pair(FRAME.set_axis(FRAME.index - TIMES[0])),
    "periods": pair(FRAME.tz_convert(None).to_period("ms")),
    "numbers": pair(FRAME.set_axis(pd.Index(100 * KEPT, name="Time (ms)"))),
    "text": pair(FRAME.set_axis(FRAME.index.astype(str))),
    "two levels": pair(FRAME.set_index(np.ones(len(KEPT)), append=True)),
    "only y has times": (U[KEPT], FRAME["y"]),
    "column": with_column(COLUMN),
    "polars": with_column(pl.from_pandas(COLUMN)),
    "arrow": (pa.table(COLUMN[["when", "u"]]), pa.table(COLUMN[["y"]])),
    "dask": pair(dd.from_pandas(FRAME, 3)),
}


@pytest.mark.parametrize("signals", FRAMES.values(), ids=FRAMES)
def test_a_frame_with_times_is_learned_as_on_the_full_grid(on_the_grid, signals):
    model = learned(*signals)
    same(model, on_the_grid)
    assert model.options.sample_time == 0.1


def test_fit_finds_the_sample_time_afresh_and_records_must_agree():
    model = Identifier(**SMALL).fit(*pair(FRAME[::-1]))
    same(model, Identifier(**SMALL).fit(*GAPPED))
    assert "300 samples 0.1 s apart" in model.summary()
    slow = pair(FRAME.set_axis(TIMES[0] + 20 * (FRAME.index - TIMES[0])))
    with pytest.raises(ValueError, match=r"0.1 s and 2 s; streamgp.resample"):
        model.fit_records([pair(FRAME), slow])
    assert model.fit(*slow).options.sample_time == 2


@pytest.mark.parametrize("size", [1, 7])
def test_the_time_between_chunks_counts_even_across_a_save(on_the_grid, tmp_path, size):
    model, absent = Identifier(**SMALL), np.flatnonzero(np.diff(KEPT) > 1)[3] + 1
    for part in (FRAME[:absent], FRAME[absent:]):
        for start in range(0, len(part), size):
            model.learn(*pair(part[start : start + size]))
        model.save(tmp_path / "m")
        model = streamgp.load(tmp_path / "m")
    same(model, on_the_grid)


def test_a_chunk_that_starts_earlier_is_a_new_record():
    model, twin = learned(*pair(FRAME)), learned(*GAPPED)
    model.learn(*pair(FRAME))
    twin.new_record()
    twin.learn(*GAPPED)
    same(model, twin)


@pytest.mark.parametrize("order", [1, -1])
def test_results_belong_to_the_rows_that_were_given(on_the_grid, order):
    model, (u, y), rows = on_the_grid, pair(FRAME[::order]), KEPT[::order]
    assert_array_equal(model.predict(u, y, 2), model.predict(*GAPPED, 2)[rows])
    assert_array_equal(model.forecast(u), model.forecast(GAPPED[0])[rows])
    assert_array_equal(model.jacobians(u, y).u, model.jacobians(*GAPPED).u[rows])
    expected = model.simulate(GAPPED[0], GAPPED[1][: KEPT[29] + 1])[rows]
    for y_init in (FRAME["y"][:30][::order], Y[KEPT[:30]]):
        assert_array_equal(model.simulate(u, y_init), expected)


def test_the_other_models_keep_time_too(on_the_grid):
    options = {"memory": 2, "p": 1, "theta": (1, 1, 1, 0.1)}
    expected = ExactGP(**options).fit(*GAPPED).predict(*GAPPED)[KEPT]
    assert_allclose(ExactGP(**options).fit(*pair(FRAME)).predict(*pair(FRAME)), expected)
    regressor = NARXRegressor(**SMALL)
    regressor.learn_many(*pair(FRAME[::-1]))
    same(regressor.identifier, on_the_grid)


@pytest.mark.parametrize(
    ("signals", "message"),
    [
        (pair(FRAME.sample(frac=1, random_state=0)), "streamgp.resample"),
        (pair(FRAME.set_axis(TIMES[0] + 3 * (FRAME.index - TIMES[0]))), "0.3 s apart"),
        ((FRAME["u"][:-1], FRAME["y"][1:]), "different times"),
        ((COLUMN[["when", "u"]].assign(other=COLUMN["when"]), Y[KEPT]), "several columns of"),
    ],
)
def test_bad_times_are_named_and_change_nothing(on_the_grid, signals, message):
    model = learned(*pair(FRAME))
    with pytest.raises(ValueError, match=message):
        model.learn(*signals)
    same(model, on_the_grid)


@pytest.mark.parametrize("labels", [(101, 102), (1, 0), (0, 1), (("a", 1), ("a", 2)), (0.5, "b")])
def test_columns_are_matched_by_label_whatever_its_type(labels):
    u = pd.DataFrame(dict(zip(labels, (U, U[::-1]), strict=True)))
    model, swapped = learned(u, Y), u.iloc[:, ::-1]
    assert_array_equal(model.simulate(swapped), model.simulate(u.to_numpy()))
    if labels != (0, 1):
        assert model.predict_one(swapped.iloc[3]) == model.predict_one(u.to_numpy()[3])
        with pytest.raises(ValueError, match="has the columns"):
            model.simulate(u.set_axis([7, 8], axis=1))


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table, lambda c: dd.from_dict(c, 2)])
def test_columns_are_matched_by_label_whichever_library_made_them(make):
    model = learned(make({"a": U, "b": U[::-1].copy()}), Y)
    assert model.input_names == ("a", "b")
    swapped = make({"b": U[::-1].copy(), "a": U})
    assert_array_equal(model.simulate(swapped), model.simulate(np.column_stack([U, U[::-1]])))


def test_distributed_learning_takes_dask_frames():
    model = distributed.fit(*pair(dd.from_pandas(FRAME, 3)), **SMALL)
    same(model, distributed.fit(*GAPPED, **SMALL))
    assert (model.input_names, model.options.sample_time) == (("u",), 0.1)
    frame = pd.DataFrame({"a": U, "b": U[::-1], "y": Y})
    lazy = dd.from_pandas(frame, 3)
    first, second = (learned(frame[["a", "b"]], Y) for _ in range(2))
    distributed.learn(first, lazy[["b", "a"]], lazy["y"])
    distributed.learn(second, frame[["a", "b"]].to_numpy(), Y)
    assert_array_equal(first.simulate(frame[["a", "b"]]), second.simulate(frame[["a", "b"]]))


def series(seconds, values, name):
    return pd.Series(values, pd.to_timedelta(seconds, "s"), float, name)


def test_going_down_in_rate_averages():
    u, y = streamgp.resample(U, Y, 0.5, time=TIMES)
    assert_allclose(np.array([u, y]), np.reshape([U, Y], (2, -1, 5)).mean(axis=2), atol=1e-12)
    assert (y.index == TIMES[2::5]).all()


def test_resampling_at_the_records_own_rate_keeps_its_gaps():
    u, y = streamgp.resample(*pair(FRAME), 0.1)
    assert_allclose([u["u"], y], GAPPED, atol=1e-9)


def test_slow_inputs_are_held_and_outputs_are_never_invented():
    regular = series([0, 4, 8, 12, 16, 32], [1, 2, 3, 4, 5, 6], "flow")
    changes = series([0, 3, 30], [0, 1, 0], "valve")
    seconds = np.r_[:10, 20:33]
    u, y = streamgp.resample(
        pd.concat([regular, changes], axis=1, sort=True), series(seconds, seconds, "y"), 1
    )
    assert_array_equal(u["flow"], [*np.repeat([1, 2, 3, 4], 4), *[5] * 7, *[nan] * 9, 6])
    assert_array_equal(u["valve"], [0] * 3 + [1] * 27 + [0] * 3)
    assert_array_equal(y, [k if k in seconds else nan for k in range(33)])
    assert streamgp.resample(None, regular, 1)[1].count() == len(regular)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("hold", [1, 10])
def test_rows_that_a_simulator_adds_at_events_change_nothing(order, hold):
    u = np.repeat(U, hold)[:N]
    y = lfilter([0, 0.1], [1, -0.9], u)
    events = np.flatnonzero(np.diff(u)) + 1
    rows = [(0.1 * k, u[k - (k in events)], y[k]) for k in range(N)]
    rows += [(0.1 * k + 2e-10, u[k - before], y[k]) for k in events for before in (1, 0)]
    time, *signals = np.array(sorted(rows, key=lambda row: row[0]))[::order].T
    assert_allclose(streamgp.resample(*signals, 0.1, time=time), [u, y], atol=1e-8)


def test_a_value_counts_for_as_long_as_it_lasts():
    """The valve is open for a tenth of each second, and logged nine times as often then."""
    within = np.r_[0, 0.9 + 0.01 * np.arange(9)]
    valve = series((np.arange(20)[:, None] + within).ravel(), np.tile(within > 0, 20), "valve")
    u, _ = streamgp.resample(valve, series(np.arange(20), 0, "y"), 1)
    assert_allclose(u[:19], 0.1)
    time = np.sort(np.r_[0.1 * np.arange(200), 7.01 + 0.0001 * np.arange(500)])
    _, y = streamgp.resample(None, 1.0 * (np.abs(time - 7.035) < 0.03), 1, time=time)
    assert y.max() == pytest.approx(0.07, abs=0.01)


def test_resampling_keeps_a_constant_exact_and_an_input_that_drops_out_missing():
    time = np.cumsum(np.random.default_rng(0).uniform(0.01, 0.1, 2000))
    given = np.where(np.abs(time - 50) < 5, nan, 0.3)
    u, y = streamgp.resample(given, np.full(2000, 1e5 / 3), 0.5, time=time)
    assert (y == 1e5 / 3).all() and set(u.dropna()) == {0.3} and 18 <= u.isna().sum() <= 21


def test_dependence_is_measured_on_the_same_grid():
    u, y = pair(FRAME)
    given = {"u": GAPPED[0]}, {"y": GAPPED[1]}
    expected, whole, chunked = (LagTracker(5) for _ in range(3))
    expected.update_many(*given)
    whole.update_many(*pair(FRAME[::-1]))
    for start in range(0, len(u), 7):
        chunked.update_many({"u": u["u"][start : start + 7]}, y[start : start + 7])
    for tracker in (whole, chunked):
        assert_array_equal(tracker.scores().scores, expected.scores().scores)
    expected.new_record()
    expected.update_many(*given)
    with pytest.raises(ValueError, match="different times"):
        whole.update_many(u[1:], y[:-1])
    whole.update_many(u, y)  # it starts earlier, so it is a new record
    assert_array_equal(whole.scores().scores, expected.scores().scores)
    for select in (select_inputs, select_outputs):
        assert select(u, y, max_lag=5) == select(*given, max_lag=5)
    assert_array_equal(*(relevance_history(*each, 5).scores["y"] for each in ((u, y), given)))
    assert select_inputs(*pair(FRAME.sample(frac=1, random_state=0)), screen=False).kept == ["u"]


def test_arrays_do_not_load_pandas():
    program = (
        "import sys, streamgp; streamgp.Identifier().learn([1.0, 2, 3], [1.0, 2, 3]);"
        "assert not {'pandas', 'dateutil'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
