from hypothesis import given, settings
from hypothesis import strategies as st

from jobfit.model.units import MIB
from jobfit.policy.guard import Limits, Watched, choose_suspended, choose_victims


def step(key, reserved, used, may_rerun=True, claim=0, growth=0, **flags):
    """Sizes in MiB. A higher key is a younger step."""
    return Watched(key, reserved * MIB, used * MIB, may_rerun, float(key), claim * MIB, growth * MIB, **flags)


def limits(user_set=True, available=10_000):
    return Limits(1000 * MIB, user_set, available * MIB)


def suspended(*steps, **options):
    return choose_suspended(steps, limits(**options))


def victims(*steps, **options):
    return choose_victims(steps, limits(**options), suspended(*steps, **options))


def test_a_step_may_exceed_its_grant_and_grow_while_the_pool_has_room():
    steps = step(1, 50, 600, claim=1000, growth=50), step(2, 200, 200, claim=200)
    assert not suspended(*steps) and not victims(*steps)


def test_a_step_is_suspended_before_it_takes_what_the_one_ahead_needs_to_finish():
    ahead = step(1, 300, 500, claim=700, growth=20)
    assert suspended(ahead, step(2, 300, 200, claim=700, growth=20)) == set()
    assert suspended(ahead, step(2, 300, 290, claim=700, growth=20)) == {2}
    assert suspended(ahead, step(2, 300, 290, claim=700)) == set()


def test_a_growing_step_waits_for_a_level_one_rather_than_being_stopped():
    steps = step(1, 50, 750, may_rerun=False, claim=1000, growth=100), step(2, 300, 300, claim=300)
    assert suspended(*steps) == {1} and not victims(*steps)


def test_a_step_that_stands_still_is_not_waited_for():
    assert suspended(step(1, 50, 690, claim=1000, growth=100), step(2, 300, 300, stands_still=True)) == set()


def test_the_memory_of_a_stalled_step_is_waited_for_only_when_the_pool_is_full():
    def beside(stalled_mib, used, stalled_s):
        steps = step(1, 50, used, claim=1000, growth=100), step(2, 1, stalled_mib, stalled_s=stalled_s)
        return choose_suspended(steps, limits()._replace(tolerance=0.1))

    assert beside(300, 550, stalled_s=0) == set()
    assert beside(300, 690, stalled_s=0) == {1}
    assert beside(300, 690, stalled_s=60) == set()
    assert beside(300, 710, stalled_s=60) == {1}
    assert beside(10, 995, stalled_s=0) == set()


def test_the_step_that_loses_least_is_stopped_unless_it_frees_next_to_nothing():
    old, young = step(1, 50, 700, worked_s=3600), step(2, 50, 350, worked_s=60)
    assert victims(old, young) == [2]
    assert victims(old._replace(worked_s=10), young) == [1]
    assert victims(old._replace(used_bytes=645 * MIB), young, step(3, 1, 10, worked_s=1)) == [2]


def test_a_step_that_cannot_run_again_is_stopped_only_when_the_last_one_running_grows_past_the_pool():
    leader, other = (step(key, 50, used, False, 1000, 100) for key, used in ((1, 700), (2, 400)))
    assert victims(leader, other) == []
    assert victims(leader._replace(grows_past_limit=True), other) == [2]
    assert victims(leader._replace(grows_past_limit=True), other, step(3, 16, 1, stalled_s=9)) == [2]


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
@given(st.lists(st.tuples(st.integers(1, 125), st.integers(0, 900)), max_size=8))
def test_the_pool_is_restored_by_stopping_only_steps_that_are_over_their_grant_and_needed(sizes):
    steps = [step(key, *values) for key, values in enumerate(sizes)]
    stopped = victims(*steps)
    left_bytes = sum(s.used_bytes for s in steps if s.key not in stopped)
    assert left_bytes <= 1000 * MIB
    for key in stopped:
        assert steps[key].used_bytes > steps[key].reserved_bytes
        assert left_bytes + steps[key].used_bytes > 1000 * MIB


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(1, 1000), st.integers(1, 60)), min_size=1, max_size=12))
def test_steps_that_keep_to_their_claims_all_finish_within_the_pool(shapes):
    used = dict.fromkeys(range(len(shapes)), 0)
    while used:
        rises = {key: min(shapes[key][1], shapes[key][0] - size) for key, size in used.items()}
        waiting = suspended(*(step(key, 1, used[key], True, shapes[key][0], rises[key]) for key in used))
        assert len(waiting) < len(used)
        used = {key: size + rises[key] * (key not in waiting) for key, size in used.items()}
        assert sum(used.values()) <= 1000
        used = {key: size for key, size in used.items() if size < shapes[key][0]}
