from hypothesis import given, settings
from hypothesis import strategies as st

from jobfit.model.units import MIB
from jobfit.policy.guard import Watched, choose_victims


def step(key, granted, used, may_rerun=True, stopping=False):
    """Sizes in MiB. A higher key is a younger step."""
    return Watched(key, granted * MIB, used * MIB, may_rerun, float(key), stopping)


def victims(*steps, user_set=True, available=10_000):
    return choose_victims(steps, 1000 * MIB, user_set, available * MIB)


def test_a_step_may_exceed_its_grant_while_the_pool_has_room():
    assert victims(step(1, 50, 800), step(2, 200, 200)) == []


def test_the_step_furthest_over_its_grant_is_stopped_not_the_largest():
    assert victims(step(1, 50, 350), step(2, 600, 700)) == [1]


def test_a_step_that_may_run_again_is_stopped_first():
    assert victims(step(1, 50, 700, may_rerun=False), step(2, 300, 400)) == [2]


def test_the_youngest_among_equals_are_stopped_and_no_more_than_needed():
    assert victims(*(step(key, 50, 400 - key) for key in range(1, 6))) == [5, 4, 3]


def test_a_small_step_is_spared_when_a_large_one_must_go_anyway():
    assert victims(step(1, 50, 1200, may_rerun=False), step(2, 10, 20)) == [1]


def test_memory_that_is_already_coming_back_is_not_freed_twice():
    assert victims(step(1, 50, 400), step(2, 50, 400), step(3, 50, 400, stopping=True), available=0) == []


def test_a_step_alone_is_stopped_only_at_a_pool_size_that_the_user_set():
    assert victims(step(1, 1000, 1200)) == [1]
    assert victims(step(1, 1000, 1200), user_set=False, available=0) == []


def test_when_the_machine_runs_short_a_step_over_its_grant_goes_though_the_pool_has_room():
    assert victims(step(1, 50, 300), step(2, 400, 400), available=5) == [1]


def test_a_pool_that_shrank_does_not_take_back_its_grants():
    assert victims(step(1, 900, 901), step(2, 900, 500)) == []


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(1, 125), st.integers(0, 900), st.booleans()), max_size=8))
def test_the_pool_is_restored_by_stopping_only_steps_that_are_over_their_grant_and_needed(sizes):
    steps = [step(key, *values) for key, values in enumerate(sizes)]
    stopped = victims(*steps)
    left_bytes = sum(s.used_bytes for s in steps if s.key not in stopped)
    assert left_bytes <= 1000 * MIB
    for key in stopped:
        assert steps[key].used_bytes > steps[key].granted_bytes
        assert left_bytes + steps[key].used_bytes > 1000 * MIB
