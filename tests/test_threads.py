"""The BLAS limit among threads, and forking while a refit runs."""

import subprocess
import sys
import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from streamgp.compiled import single_threaded_blas


def threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.fixture
def three_threads():
    import scipy.linalg  # noqa: F401

    with threadpool_limits(3, "blas"):
        if threads() != {3}:
            pytest.skip("this BLAS has no thread pool")
        yield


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
