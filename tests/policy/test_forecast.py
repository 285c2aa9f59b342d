from jobfit.model.resources import Resources
from jobfit.policy.forecast import Work, seconds_to_finish

POOL = Resources(4000, 100, named={"db": 1})


def test_alike_steps_run_in_rounds_set_by_the_scarcest_resource():
    assert seconds_to_finish([Work(9, Resources(1000, 10), 10)], POOL) == 30
    assert seconds_to_finish([Work(9, Resources(1000, 40), 10)], POOL) == 50
    assert seconds_to_finish([Work(9, Resources(1000, 10, named={"db": 1}), 10)], POOL) == 90
    assert seconds_to_finish([Work(9, Resources(1000, 10), 10, max_running=3)], POOL) == 30


def test_unlike_steps_share_the_pool():
    assert seconds_to_finish([Work(8, Resources(1000, 1), 10), Work(4, Resources(2000, 1), 10)], POOL) == 40


def test_the_steps_of_one_job_run_in_turn():
    work = [Work(1, Resources(1000, 1), 10, then_s=20), Work(1, Resources(1000, 1), 20)]
    assert seconds_to_finish(work, POOL) == 30


def test_there_is_no_forecast_for_a_kind_that_never_finished_or_a_step_that_cannot_fit():
    assert (
        seconds_to_finish([Work(1, Resources(1000, 1), 10), Work(1, Resources(1000, 1), None)], POOL) is None
    )
    assert seconds_to_finish([Work(1, Resources(5000, 1), 10)], POOL) is None
