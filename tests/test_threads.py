"""Work on several cores, the BLAS limit among threads, and forking while a refit runs."""

import subprocess
import sys
import threading

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from streamgp import Identifier
from streamgp.compiled import single_threaded_blas
from streamgp.distributed.workers import Workers
from streamgp.linalg.shifted import ShiftedMatrix
from streamgp.threads import in_parallel
from tests.plants import plant, state_of
from tests.test_state_space import noisy_wiener


def threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.fixture
def three_threads():
    import scipy.linalg  # noqa: F401

    with threadpool_limits(3, "blas"):
        if threads() != {3}:
            pytest.skip("this BLAS has no thread pool")
        yield


@pytest.fixture
def cores(monkeypatch):
    return lambda count: monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", count)


@pytest.mark.parametrize(("count", "workers"), [(1, 1), (3, 3), (64, 4)])
def test_learning_in_parts_keeps_to_the_same_limit(cores, count, workers):
    cores(count)
    assert Workers(None).count == workers


def test_the_number_of_cores_changes_nothing(cores, tmp_path):
    random, results = np.random.default_rng(0), []
    channel, delay = np.divmod(np.arange(300), 10)
    matrix = ShiftedMatrix(random.normal(size=(30, 5000)), channel, delay)
    for count in (1, 3):
        cores(count)
        model = Identifier().fit(*noisy_wiener(1100)[:2])
        assert len(model.members["y0"]) > 1
        run = model.simulate(plant(11_000)[0], return_std=True)
        results.append((state_of(model, tmp_path), run, matrix.cross(matrix.channels)))
    np.testing.assert_equal(*results)


def test_items_are_shared_out_and_come_back_in_order(cores, three_threads):
    cores(3)
    together = threading.Barrier(3, timeout=60)

    def work(item):
        together.wait()
        return item, threads(), np.geterr()["over"]

    with np.errstate(over="ignore"):
        assert in_parallel(work, range(6)) == [(k, {1}, "ignore") for k in range(6)]


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_in_any_thread_reaches_the_caller_and_leaves_no_thread(cores, failing):
    cores(2)
    together, before = threading.Barrier(2, timeout=60), set(threading.enumerate())

    def work(item):
        together.wait()
        return 1 / (item - failing)

    with pytest.raises(ZeroDivisionError):
        in_parallel(work, range(2))
    assert set(threading.enumerate()) <= before


def test_a_thread_that_outlives_the_main_one_can_share_out_work():
    script = """
import concurrent.futures.thread, threading
from streamgp.threads import in_parallel
def work():
    threading.main_thread().join()
    print(in_parallel(abs, [-1, -2]))
threading.Thread(target=work).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[1, 2]\n"


def test_the_limit_works_from_another_thread(three_threads):
    def work():
        with single_threaded_blas():
            seen.append(threads())

    seen, worker = [], threading.Thread(target=work)
    worker.start()
    worker.join()
    assert (seen, threads()) == ([{1}], {3})


def test_the_last_thread_to_leave_gives_the_limit_back(three_threads):
    def work():
        with single_threaded_blas():
            entered.set()
            leave.wait()
            seen.append(threads())

    seen, entered, leave = [], threading.Event(), threading.Event()
    worker = threading.Thread(target=work, daemon=True)
    with single_threaded_blas():
        worker.start()
        entered.wait()
    leave.set()
    worker.join()
    assert (seen, threads()) == ([{1}], {3})


FORK = """
import os, signal, threading
import streamgp
from streamgp.selection import data
from tests.plants import plant
from tests.test_threads import threads

# Hold the background refit inside a cached property, with the BLAS limit taken.
held, go, scored = threading.Event(), threading.Event(), data.EstimationData.scored.func
def hold(self):
    if threading.current_thread() is not threading.main_thread() and not held.is_set():
        held.set()
        go.wait()
    return scored(self)
data.EstimationData.scored.func = hold

u, y = plant(1100)
model, before = streamgp.Identifier(background=True), threads()
model.learn(u[:128], y[:128])
assert held.wait(300)
if not (child := os.fork()):
    signal.alarm(300)
    assert threads() == before
    model.refit_in_background(False)
    model.learn(u[128:], y[128:])
    assert model.history[-1].sample > 128
    model.refit()
    os._exit(0)
go.set()
assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_process_forked_during_a_background_refit_can_refit():
    subprocess.run([sys.executable, "-c", FORK], check=True)
