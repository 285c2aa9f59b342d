from jobfit.model.resources import Resources
from jobfit.model.units import GIB
from jobfit.policy.planner import MAX_PASSES, Capacity, Head, Running, plan

NOW = 1000.0
LONG_AGO = 0.0


def size(cpus, gib=0.0, **more):
    return Resources(int(cpus * 1000), int(gib * GIB), **more)


def machine(cpus=4, gib=8, **more):
    pool = size(cpus, gib, **more)
    return Capacity(pool, pool.memory_bytes, pool.millicpus, 0, reserve_after_s=30)


def head(job_id, need, since=NOW, **more):
    return Head(job_id, need, waiting_since=since, **more)


def started(heads, capacity, running=()):
    decision = plan(heads, capacity, running, NOW)
    return decision.start and decision.start.job_id


def test_priority_comes_first_then_begun_jobs_then_the_largest_share_then_the_oldest():
    heads = [
        head(1, size(1)),
        head(2, size(1)),
        head(3, size(1), steps_done=1),
        head(4, size(1, gib=6)),
        head(5, size(0.1), priority=1),
    ]
    order = []
    while heads:
        order.append(started(heads, machine()))
        heads = [h for h in heads if h.job_id != order[-1]]
    assert order == [5, 3, 4, 1, 2]


def test_every_waiting_head_names_what_it_lacks():
    capacity = machine(disk_bytes=10, gpus=1, named={"db": 1})
    running = [Running(size(3, gib=7, disk_bytes=8, gpus=1, named={"db": 1}))]
    heads = [
        head(1, size(2)),
        head(2, size(1, gib=2)),
        head(3, size(1, disk_bytes=3)),
        head(4, size(1, disk_bytes=2), disk_room_bytes=1),
        head(5, size(1, gpus=1)),
        head(6, size(1, named={"db": 1})),
        head(7, size(1, named={"removed": 1})),
    ]
    reasons = plan(heads, capacity, running, NOW).reasons
    assert reasons == {1: "cpus", 2: "memory", 3: "disk", 4: "disk", 5: "gpus", 6: "resource", 7: "resource"}


def test_a_step_that_writes_nothing_starts_on_a_full_disk():
    assert started([head(1, size(1), disk_room_bytes=-5)], machine()) == 1


def test_memory_that_other_programs_hold_is_not_handed_out():
    capacity = machine()._replace(memory_bytes=2 * GIB)
    assert plan([head(1, size(1, gib=3))], capacity, [], NOW).reasons == {1: "memory"}


def test_beyond_the_guaranteed_cpus_steps_start_only_on_an_idle_machine():
    capacity = machine()._replace(guaranteed_millicpus=2000)
    heads, two = [head(1, size(1))], [Running(size(2))]
    assert started(heads, capacity, [Running(size(1))]) == 1
    assert started(heads, capacity._replace(idle_millicpus=500), two) is None
    assert started(heads, capacity._replace(idle_millicpus=900), two) == 1
    assert started(heads, capacity._replace(idle_millicpus=9000), [Running(size(4))]) is None


def test_small_steps_pass_a_blocked_one_only_until_it_is_overdue():
    running = [Running(size(1))] * 3
    small = head(2, size(1))
    assert started([head(1, size(3), since=NOW - 29), small], machine(), running) == 2
    reasons = plan([head(1, size(3), since=NOW - 30), small], machine(), running, NOW).reasons
    assert reasons == {1: "cpus", 2: "reservation"}


def test_an_overdue_small_head_goes_before_larger_ones():
    assert started([head(1, size(4)), head(2, size(1), since=LONG_AGO)], machine()) == 2


def test_higher_priority_passes_a_reservation():
    heads = [head(1, size(4), since=LONG_AGO), head(2, size(1), priority=1)]
    assert started(heads, machine(), [Running(size(1))]) == 2


def test_a_head_that_draining_the_pool_would_not_help_reserves_nothing():
    capacity = machine()._replace(memory_bytes=4 * GIB)
    hopeless = [
        head(1, size(5), since=LONG_AGO),
        head(2, size(4, gib=6), since=LONG_AGO),
        head(3, size(4, disk_bytes=9), since=LONG_AGO, disk_room_bytes=1),
    ]
    assert started([*hopeless, head(4, size(1))], capacity, [Running(size(1))]) == 4


def test_what_the_holder_cannot_use_is_spare():
    holder = head(1, size(1, gib=1, gpus=1), since=LONG_AGO)
    running = [Running(size(1, gib=1, gpus=1))]
    decision = plan([holder, head(2, size(3, gib=1))], machine(gpus=1), running, NOW)
    assert (decision.start.job_id, decision.passed) == (2, None)


def test_a_step_is_backfilled_if_it_should_end_before_the_holder_can_start():
    holder = head(1, size(4), since=LONG_AGO)
    running = [Running(size(2), started_at=NOW - 40, expected_s=100)]
    decision = plan([holder, head(2, size(1), expected_s=59)], machine(), running, NOW)
    assert (decision.start.job_id, decision.passed) == (2, 1)
    assert started([holder, head(2, size(1), expected_s=61)], machine(), running) is None
    assert started([holder, head(2, size(1))], machine(), running) is None


def test_learned_durations_pass_a_reservation_a_bounded_number_of_times_and_time_limits_always():
    holder = head(1, size(4), since=LONG_AGO, passes=MAX_PASSES)
    running = [Running(size(2), started_at=NOW, limit_s=100)]
    assert started([holder, head(2, size(1), expected_s=1)], machine(), running) is None
    assert started([holder, head(2, size(1), limit_s=100)], machine(), running) == 2


def test_nothing_hides_behind_a_step_that_is_late_or_of_unknown_length():
    heads = [head(1, size(4), since=LONG_AGO), head(2, size(1), expected_s=1, limit_s=1)]
    assert started(heads, machine(), [Running(size(2), started_at=NOW - 11, expected_s=10)]) is None
    assert started(heads, machine(), [Running(size(2), started_at=NOW)]) is None
