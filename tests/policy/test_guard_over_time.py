"""The real ledger, guard and planner, on the simulated machine of `benchmarks/simulation.py`."""

import pytest
from simulated_machine import IDLES, POLLS, SPINS, Task, simulate
from simulated_policies import Policy
from simulation import LATE_SHAPES, run_tangles

from jobfit.model.units import GIB


def run(*tasks, may_rerun=False):
    return simulate(tasks, Policy(8, 8 * GIB, may_rerun), 8, may_rerun)


def task(kind, runtime_s, *gib, **waits):
    return Task(kind, 0, runtime_s, 1, [int(size * GIB) for size in gib], **waits)


@pytest.mark.parametrize("waiting_cpus", [IDLES, POLLS, SPINS])
def test_steps_that_wait_or_never_end_neither_stall_the_rest_nor_get_one_stopped(waiting_cpus):
    _, results = run_tangles(waiting_cpus, 8)
    assert [(each.stalled, each.stopped) for each in results] == [(False, 0)] * 8


@pytest.mark.parametrize("shape", LATE_SHAPES)
def test_steps_that_work_for_long_before_they_grow_are_not_taken_for_stalled(shape):
    sizes = [2.2 * LATE_SHAPES[shape](n / 49) for n in range(50)]
    result = run(*(task("late", 600 + 10 * n, *sizes) for n in range(8)))
    assert not (result.stalled or result.stopped) and result.most_bytes > 3 * GIB


def test_a_step_that_computes_for_hours_is_waited_for():
    result = run(task("long", 5 * 3600, 5), task("grower", 60, 0.1, 5))
    assert not result.stopped and result.makespan_s < 5.1 * 3600


@pytest.mark.parametrize(("waiting_cpus", "within_s"), [(IDLES, 200), (POLLS, 200), (SPINS, 30 * 3600)])
def test_a_deadlock_that_needs_more_than_the_pool_ends_with_one_stop(waiting_cpus, within_s):
    result = run(task("holder", 60, 0.1, 6), task("waiter", 60, 4, after=0, waiting_cpus=waiting_cpus))
    assert result.stopped == 1 and result.makespan_s < within_s


def test_the_time_that_a_step_idled_for_a_suspended_one_is_not_taken_for_work():
    result = run(task("holder", 40, 0.1, 4), task("waiter", 1000, 6, after=0))
    assert result.stopped == 1 and result.makespan_s < 1000


def test_no_step_is_given_up_for_a_suspension_that_has_not_come_about():
    class Late(Policy):
        def judged(self, use):
            return super().judged(use)._replace(suspended=False)

    tasks = task("holder", 60, 0.1, 6), task("other", 300, 4, after=2), task("last", 300, 0.01)
    assert run(*tasks).stopped == 1
    assert simulate(tasks, Late(8, 8 * GIB, False), 8, False).stopped == 0


def test_two_ends_of_a_pipe_that_both_grow_soon_run_together():
    sizes = [3.5 * n / 100 for n in range(1, 101)]
    result = run(task("writer", 100, *sizes, beside=1), task("reader", 100, *sizes, beside=0))
    assert not result.stopped and result.makespan_s < 125
