"""How the runner shares its threads between owners, and its cores with other processes."""

import threading

import pytest

from inference.runner.models.cpu import Clocks, free_cores
from inference.runner.process.thread_pool import FairThreadPool
from tests.support.waiting import eventually


def test_one_owners_slow_jobs_leave_threads_for_others_and_keep_their_order():
    handled, release = [], threading.Event()

    def handle(ticket):
        if ticket != "quick":
            release.wait()
        handled.append(ticket)

    pool = FairThreadPool(2, handle)
    for ticket in "abcde":
        pool.submit("ann", ticket)
    pool.submit("bob", "quick")
    eventually(lambda: handled)
    release.set()
    eventually(lambda: len(handled) == 6)
    assert handled == ["quick", *"abcde"]


@pytest.mark.parametrize(("left_to_us", "threads"), [(0.2, 1), (1.4, 1), (1.9, 2), (7.0, 7)])
def test_blas_takes_only_cores_that_are_nearly_free(left_to_us, threads):
    assert free_cores(Clocks(10.0, 50.0), Clocks(12.0, 50.0 + 2 * left_to_us)) == threads
