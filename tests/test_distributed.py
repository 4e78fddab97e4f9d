import copy
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import streamgp
from streamgp import Identifier, distributed
from streamgp.benchmarks.records import BENCHMARKS
from streamgp.benchmarks.suite import free_run_rmse
from streamgp.distributed import learning
from streamgp.distributed.partitions import split_rows
from streamgp.distributed.sampling import SAMPLE_ROWS, Excerpt
from streamgp.distributed.shares import learn_partition, sample_partition
from streamgp.models.lag_gp.opening import KNOWN
from streamgp.signals.columns import Columns
from tests.plants import NOISE, coupled, one_step_error, plant, state_of

U, Y = plant(70_001, seed=1)
TEST = plant(1000, seed=2)


@pytest.fixture(scope="module")
def tuned():
    model = Identifier().fit(*plant(1500))
    assert model.stream.model().members[0].posteriors[0].active.size
    return model


@pytest.fixture
def model(tuned):
    return copy.deepcopy(tuned)


@pytest.fixture(scope="module")
def client():
    dask = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        dask.LocalCluster(
            n_workers=2, threads_per_worker=1, dashboard_address=None, **loopback
        ) as cluster,
        dask.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def serial(model, *records):
    """The same structure, learned from nothing by the ordinary stream."""
    fork = distributed.fork(model)
    for u, y in records:
        fork.learn(u, y)
        fork.new_record()
    return fork


def assert_same(model, reference, test=TEST, tolerance=1e-6):
    """A state-space member finds a record's first states with the weights that it has by then.

    The first predictions of a record are corrected by the retained samples, which differ.
    """
    (u, y), close = test, {"rtol": 0, "atol": tolerance * np.max(np.std(test[1], axis=0))}
    np.testing.assert_allclose(*(m.predict(u, y)[KNOWN:] for m in (model, reference)), **close)
    np.testing.assert_allclose(model.simulate(u, y[:50]), reference.simulate(u, y[:50]), **close)
    assert (model.n_samples, model.n_skipped) == (reference.n_samples, reference.n_skipped)
    rows = [
        [each.rows for each in m.stream.model().members[0].posteriors] for m in (model, reference)
    ]
    assert rows[0] == pytest.approx(rows[1], abs=1e-6)


def write_files(folder, records, step=0.5):
    paths = [folder / f"day{number}.csv" for number in range(len(records))]
    for path, (u, y) in zip(paths, records, strict=True):
        table = np.column_stack([step * np.arange(len(y)), u, y])
        np.savetxt(path, table, "%.17g", ",", header="time,valve,level", comments="")
    return paths


# The plain merge


def test_merged_forks_equal_one_model_that_learned_every_record(model, tmp_path):
    records = [plant(n, seed) for seed, n in enumerate((3000, 777, 1500), 10)]
    for number, record in enumerate(records):
        serial(model, record).save(tmp_path / f"{number}.model")
    first, *others = (streamgp.load(tmp_path / f"{number}.model") for number in range(3))
    assert_same(distributed.merge(first, others), serial(model, *records))


def test_the_prior_and_the_model_s_own_data_count_once(model, tmp_path):
    before = state_of(model, tmp_path)
    merged = distributed.merge(model, [distributed.fork(model), distributed.fork(model)])
    assert_same(merged, model)
    np.testing.assert_allclose(
        *(m.predict(*TEST, return_std=True)[1] for m in (merged, model)), rtol=0.01
    )
    merged.learn(U[:1000], Y[:1000])
    assert state_of(model, tmp_path) == before


def test_a_merged_model_admits_windows_again(model):
    fork = serial(model, (3 * U[:2000], plant(2000)[1]))
    assert fork.n_features == model.n_features
    merged = distributed.merge(model, [serial(model, TEST)])
    merged.freeze()
    merged.learn(np.linspace(2, 30, 1024), np.linspace(2, 30, 1024))
    assert merged.n_features > model.n_features


def test_models_that_cannot_merge_exactly_are_refused(model):
    fork, refitted = serial(model, TEST), serial(model, plant(1500, gain=3.0))
    refitted.refit()
    forgetful = Identifier(forgetting=0.999)
    forgetful.learn(U[:20], Y[:20])
    renamed = Identifier(output_names=["level"])
    renamed.learn(U[:20], Y[:20])
    for forks, message in [
        ([forgetful], "forgetting=0.999"),
        ([fork, refitted], "fork 1 .* another structure"),
        ([renamed], r"signals are \['u0'\] -> \['level'\]"),
        ([copy.deepcopy(model)], "count twice"),
        ([fork, fork], "given twice"),
        ([Identifier()], "not seen any data"),
        (["part.model"], "only an Identifier"),
    ]:
        with pytest.raises(ValueError, match=message):
            distributed.merge(model, forks)
    for call in (
        lambda: distributed.fork(forgetful),
        lambda: distributed.fit(U, Y, forgetting=0.99),
    ):
        with pytest.raises(ValueError, match="forgetting"):
            call()
    model.freeze()
    model.learn(np.linspace(2, 30, 1024), np.linspace(2, 30, 1024))
    with pytest.raises(ValueError, match="another active set"):
        distributed.merge(model, [fork])


# Partitions, in threads


def test_partitions_lose_no_row_and_count_none_twice(model):
    parallel, reference = distributed.fork(model), distributed.fork(model)
    distributed.learn(parallel, U, Y)
    reference.learn(U, Y)
    # The stream's further members have yet to learn its open block.
    assert_same(parallel, reference, tolerance=1e-3)
    forecasts = (each.forecast(TEST[0], pooled=False) for each in (parallel, reference))
    np.testing.assert_allclose(*forecasts, atol=1e-3)
    for each in (parallel, reference):
        each.learn(U[:500], Y[:500] + 0.01)
        each.new_record()
    assert_same(parallel, reference)


def test_gaps_outliers_and_rest_at_the_edges_of_partitions(model):
    u, y = U.copy(), Y.copy()
    y[8190:8195], u[16_383], y[23_000:25_000] = np.nan, np.nan, np.nan
    y[[32_767, 40_960, 45_000]] = 999.0
    u[56_000:58_000], y[56_000:58_000] = 0.0, 0.0
    parallel = distributed.fork(model)
    distributed.learn(parallel, u, y)
    assert_same(parallel, serial(model, (u, y)))
    assert one_step_error(parallel) < 1.05 * NOISE


def test_learning_adds_to_what_the_model_knows(model):
    expected = distributed.merge(model, [serial(model, (U, Y))])
    distributed.learn(model, U, Y)
    assert_same(model, expected)


def test_several_named_signals():
    (u, y), test = coupled(20_000), coupled(500, seed=1)
    model = Identifier(input_names=["a", "b"]).fit(u[:600], y[:600])
    parallel = distributed.fork(model)
    distributed.learn(parallel, pd.DataFrame({"b": u[:, 1], "a": u[:, 0]}), y)
    assert_same(parallel, serial(model, (u, y)), test)


def test_a_stated_kernel_and_short_records_in_files(tmp_path):
    kernel = streamgp.Isotropic(memory=4, p=2, theta=(4.0, 1.0, 0.3, 0.01))
    model = Identifier(kernel=kernel, budget=60).fit(*plant(200))
    records = [plant(length, length) for length in (3, 40, 1024, 1025)]
    parallel = distributed.fork(model)
    distributed.learn_files(parallel, write_files(tmp_path, records), 1, 2)
    assert_same(parallel, serial(model, *records))


def test_no_input():
    model = Identifier().fit(None, Y[:500])
    parallel = distributed.fork(model)
    distributed.learn(parallel, None, Y)
    expected = serial(model, (None, Y)).predict(None, TEST[1])
    np.testing.assert_allclose(parallel.predict(None, TEST[1])[KNOWN:], expected[KNOWN:], atol=1e-8)


def test_a_record_no_longer_than_the_sample_is_simply_fitted(model):
    fitted = distributed.fit(*plant(1500))
    assert_same(fitted, model)
    assert fitted.forecast([0.0]).shape == (1,)


def test_the_sample_is_bounded_and_holds_rare_swings_but_no_silence():

    u = np.random.default_rng(0).uniform(-1, 1, 400_000)
    u[:200_000] *= 1e-3
    u[300_000:300_010], u[390_000:390_010] = 5.0, -5.0
    job, starts = (Columns.of(u, u, None, None), 0), []
    for workers in (1, 6):
        excerpt = Excerpt.joined(
            [sample_partition(job, p) for p in split_rows(u, u, 2, 250, workers)]
        )
        starts.append([each.start for each in excerpt.segments])
        values = np.concatenate([each.values for each in excerpt.segments])
        assert excerpt.length == len(u) and 0.9 * SAMPLE_ROWS < len(values) <= SAMPLE_ROWS
        assert (values.min(), values.max()) == (-5.0, 5.0) and starts[-1][0] > 198_000
        np.testing.assert_array_equal(excerpt.segments[3].values[:, 0], u[starts[-1][3] :][:1024])


@pytest.mark.parametrize("key", ["tanks", "debutanizer"])
def test_real_records_with_saturation_averaging_and_spikes_in_the_inputs(key, data_folder):
    train, tests, _ = BENCHMARKS[key].read(data_folder)
    model, record = Identifier().fit(*train), [np.tile(each, (20, 1)) for each in train]
    parallel = distributed.fork(model)
    distributed.learn(parallel, *record)
    # The overlap of partitions does not quite warm up a slow state-space member.
    assert_same(parallel, serial(model, record), *tests.values(), tolerance=1e-5)


def test_weights_refined_on_the_free_run_survive_the_merge(data_folder, monkeypatch):

    monkeypatch.setattr(distributed.sampling, "SAMPLE_ROWS", 12_288)
    train, tests, window = BENCHMARKS["emps"].read(data_folder)
    model = distributed.fit(*train)
    errors = [free_run_rmse(m, tests["EMPS"], window) for m in (model, serial(model, train))]
    assert errors[0] < 0.7 * errors[1]


def test_bad_data_are_refused_and_change_nothing(model, tmp_path):
    before = state_of(model, tmp_path)
    (good,) = write_files(tmp_path, [TEST])
    (tmp_path / "fast").mkdir()
    (fast,) = write_files(tmp_path / "fast", [TEST], step=0.1)
    columns = ["valve"], ["level"]
    for call, message in [
        (lambda: distributed.learn(model, U, Y[:-1]), "lengths must be equal"),
        (lambda: distributed.learn(model, None, Y), "u is None"),
        (lambda: distributed.learn(model, U, None), "y must be an array"),
        (lambda: distributed.learn(model, U, [*Y[:-1], "high"]), "text"),
        (lambda: distributed.learn(model, np.column_stack([U, U]), Y), "needs 1 columns"),
        (lambda: distributed.learn_files(model, []), "no files"),
        (lambda: distributed.learn_files(model, [good, tmp_path / "lost.csv"]), "lost.csv is not"),
        (lambda: distributed.learn_files(model, [good]), "u0"),
        (lambda: distributed.learn_files(model, [good, fast], *columns), "sample time of 0.1"),
        (lambda: distributed.fit([], []), "at least 2 samples"),
        (lambda: distributed.fit(U, np.nan * Y), "at least 2 samples"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert state_of(model, tmp_path) == before


# On a cluster of worker processes


def test_a_fit_on_a_cluster_is_an_ordinary_model_and_equals_the_serial_one(client, tmp_path):
    model = distributed.fit(U, Y, client=client)
    assert_same(model, serial(model, (U, Y)))
    assert one_step_error(model) < 1.03 * NOISE
    model.save(tmp_path / "plant.model")
    loaded = streamgp.load(tmp_path / "plant.model")
    for each in (model, loaded):
        each.learn(*plant(3000, seed=5))
        each.refit()
    assert_same(loaded, model)
    assert model.n_samples == len(Y) + 3000 and one_step_error(model) < 1.03 * NOISE


def test_files_on_a_cluster(client, tmp_path):
    records = [plant(3500 + seed, seed) for seed in range(20, 30)]
    paths = write_files(tmp_path, records)
    model = distributed.fit_files(paths, "valve", "level", client=client)
    assert (model.input_names, model.options.sample_time) == (("valve",), 0.5)
    assert_same(model, serial(model, *records))
    again = distributed.fork(model)
    distributed.learn_files(again, paths, client=client)
    assert_same(again, model)
    paths[4].write_text("time,valve,level\n0,1,2\n0.5,1,2\n1,1,2 or 3\n")
    with pytest.raises(ValueError, match=r"day4\.csv"):
        distributed.learn_files(again, paths, client=client)
    with pytest.raises(ValueError, match="client must be"):
        distributed.learn_files(again, paths, client="cluster")


def test_dask_arrays(client, model):
    arrays = pytest.importorskip("dask.array")
    parallel = distributed.fork(model)
    distributed.learn(parallel, *(arrays.from_array(x, 30_000) for x in (U, Y)), client=client)
    assert_same(parallel, serial(model, (U, Y)))


def test_a_worker_killed_midway_changes_nothing(client, model, tmp_path, monkeypatch):
    """A worker that holds finished partitions stalls in the next one, and is killed there."""

    def stalling(template, partition):
        if (tmp_path / f"finished-{os.getpid()}").exists():
            try:
                (tmp_path / "stalled").symlink_to(str(os.getpid()))
                time.sleep(60)
            except FileExistsError:
                pass
        (tmp_path / f"finished-{os.getpid()}").touch()
        return learn_partition(template, partition)

    monkeypatch.setattr(learning, "learn_partition", stalling)
    parallel, ours = distributed.fork(model), set(client.run(os.getpid).values())
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(distributed.learn, parallel, U, Y, client=client)
        while not (tmp_path / "stalled").is_symlink():
            assert not job.done(), job.exception()
            time.sleep(0.01)
        victim = int(os.readlink(tmp_path / "stalled"))
        assert victim in ours
        os.kill(victim, signal.SIGKILL)
        job.result(timeout=50)
    assert victim not in client.run(os.getpid).values()
    assert_same(parallel, serial(model, (U, Y)))
