"""The BLAS limit among threads, and forking while a refit runs."""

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
