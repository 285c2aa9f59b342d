from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobfit.model.errors import InputError
from jobfit.model.pilots import Demand, room_of
from jobfit.model.resources import Resources
from jobfit.model.table import Table
from jobfit.model.units import MIB
from jobfit.policy.provisioning import Supply, grouped, provision
from jobfit.settings.clusters import read_cluster
from jobfit.settings.pilots import read_pilots

ENGINE = {"demand_file": "demand.json", "payload": "true", "max_idle": 99, "max_total": 99, "per_round": 99}


def read(*partitions, scheduler="slurm", **shared):
    values = {"pilots": list(partitions), "provision": {**ENGINE, **shared}}
    return read_pilots(read_cluster(scheduler, Table(values, "config.toml", f"clusters.{scheduler}.")))


def row(jobs=1, cpus=1, mb=1000, disk_mb=0, gpus=0, **more):
    return Demand(Resources(1000 * cpus, mb * MIB, disk_mb * MIB, gpus), jobs, **more)


def decide(found, *demand, supply=(), most_new=None):
    return provision(demand, found.partitions, supply, found.prioritize, most_new or {})


def launches(found, *demand, **options):
    return [
        (each.partition.name, each.pilots, each.shape.millicpus // 1000, each.shape.memory_bytes // MIB)
        for each in decide(found, *demand, **options).launches
    ]


def as_pending(decision):
    return [
        Supply(f"{index}.{n}", launch.partition.name, True, room_of(launch.shape))
        for index, launch in enumerate(decision.launches)
        for n in range(launch.pilots)
    ]


def test_demand_is_grouped_and_sorted_by_gpus_then_memory():
    small, large, gpu = row(mb=100), row(mb=9000), row(mb=10, gpus=1)
    assert grouped([small, large, gpu, small], read({}).prioritize) == [gpu, large, small._replace(jobs=2)]
    assert grouped([small, large, gpu], ["-gpus", "-memory"]) == [small, large, gpu]
    assert grouped([row(cpus=1), row(cpus=2)], ["memory"]) == [row(cpus=2), row(cpus=1)]


@pytest.mark.parametrize(
    ("limits", "pilots"),
    [({"per_round": 4}, 4), ({"max_total": 7}, 2), ({"max_idle": 5}, 3), ({"max_idle": 1}, 0), ({}, 48)],
)
def test_each_limit_cuts_a_round(limits, pilots):
    supply = [Supply(str(n), "1", n < 2, room_of(row().need) if n < 2 else Resources()) for n in range(5)]
    assert sum(each[1] for each in launches(read(limits), row(50), supply=supply)) == pilots


def test_the_budget_goes_to_the_first_rows():
    assert launches(read({"per_round": 3}), row(5), row(2, mb=4000)) == [("1", 2, 1, 4200), ("1", 1, 1, 1050)]


def test_partitions_take_only_their_kind_of_job():
    found = read({"name": "cpu", "cpu_only": True}, {"name": "gpu", "gpu_only": True})
    assert launches(found, row(2), row(3, gpus=1)) == [("cpu", 2, 1, 1050), ("gpu", 3, 1, 1050)]


@pytest.mark.parametrize(
    ("key", "amount", "low", "high"),
    [
        ("cpus", "cpus", 2, 4),
        ("gpus", "gpus", 1, 2),
        ("mem", "mb", "200M", "300M"),
        ("disk", "disk_mb", "5M", "9M"),
    ],
)
def test_bounds_are_inclusive(key, amount, low, high):
    found = read({f"min_{key}": low, f"max_{key}": high})
    least, most = (int(str(end).rstrip("M")) for end in (low, high))
    taken = [bool(launches(found, row(**{amount: n}))) for n in (least - 1, least, most, most + 1)]
    assert taken == [False, True, True, False]


def test_a_whole_node_replaces_the_maxima_and_keeps_the_minima():
    found = read({"whole_node": True, "cpus": 32, "mem": "64000M", "min_cpus": 2})
    assert launches(found, row(3, cpus=16, mb=30000), row(99, cpus=1)) == [("1", 2, 32, 64000)]


def test_margins_do_not_compound_from_one_partition_to_the_next():
    found = read({"per_round": 1}, {"per_round": 1}, scheduler="htcondor", mem_scale=1.5)
    assert launches(found, row(2)) == [("1", 1, 1, 1650), ("2", 1, 1, 1650)]
    assert decide(found, row(disk_mb=1000)).launches[0].shape.disk_bytes == 1100 * MIB


@pytest.mark.parametrize("gpus", [0, 1])
def test_cores_are_added_until_the_memory_per_core_fits(gpus):
    assert launches(read({"mem_per_core": "2000M"}), row(mb=6000, gpus=gpus)) == [("1", 1, 4, 6300)]


def test_the_operating_system_is_matched():
    found = read({"os": "el9"}, {"os": "el8"})
    assert [each[:2] for each in launches(found, row(os="el8"), row(2))] == [("1", 2), ("2", 1)]
    assert launches(found, row(os="el7")) == []


def test_running_pilots_serve_first_if_they_have_the_time():
    found = read({"cpus": 1, "time": "1h"})
    room = room_of(found.partitions[0].fixed)
    supply = [Supply("pending", "1", True, room), Supply("running", "1", False, room, age_s=3000)]
    assert decide(found, row(time_s=60), supply=supply).unneeded == ["pending"]
    assert decide(found, row(time_s=600), supply=supply).unneeded == []
    assert decide(found, row(), supply=supply).unneeded == []  # it has retired


def test_a_paused_partition_leaves_its_demand_to_the_next():
    assert launches(read({}, {}), row(2), most_new={"1": 0}) == [("2", 2, 1, 1050)]


rows = st.builds(
    row, st.integers(0, 9), st.integers(1, 9), st.integers(0, 9000), st.just(0), st.integers(0, 1)
)
tables = st.fixed_dictionaries(
    {}, optional={"cpus": st.integers(1, 8), "max_total": st.integers(0, 9), "cpu_only": st.booleans()}
)


@settings(derandomize=True, deadline=None)
@given(st.lists(rows, max_size=6), st.lists(tables, min_size=1, max_size=3))
def test_a_second_round_with_the_same_demand_changes_nothing(demand, partitions):
    found = read(*partitions)
    first = decide(found, *demand)
    supply = as_pending(first)
    assert len(supply) <= sum(each.jobs for each in demand)
    counts = Counter(pilot.partition for pilot in supply)
    assert all(counts[partition.name] <= partition.max_total for partition in found.partitions)
    second = decide(found, *demand, supply=supply)
    assert (second.launches, second.unneeded) == ([], [])


@pytest.mark.parametrize(
    ("partition", "shared", "words"),
    [
        (
            {},
            {"prioritize": ["gpu"]},
            "provision.prioritize: demand cannot be sorted by 'gpu'. Did you mean 'gpus'?",
        ),
        ({"max_totl": 1}, {}, "pilots[1].max_totl: unknown key. Did you mean 'max_total'?"),
        ({}, {"idle_exit": 5}, "provision.idle_exit: the time 5 has no unit"),
        ({"whole_node": True}, {}, "needs cpus too"),
        ({"cpus": 2, "gpu_only": True}, {}, "no job could run here"),
        ({"min_cpus": 4, "cpus": 2}, {}, "min_cpus: no job could run here"),
        ({"payload": ""}, {}, "need both a payload"),
        ({}, {"demand_command": "true"}, "demand has one source"),
        ({"directives": ["a\nb"]}, {}, "pilots[1].directives"),
        ({"time": "10m", "retire": "20m"}, {}, "would retire before"),
    ],
)
def test_a_mistake_is_named(partition, shared, words):
    with pytest.raises(InputError) as caught:
        read(partition, **shared)
    assert words in str(caught.value)


def test_small_steps_never_spill_into_a_large_memory_partition():
    usual, large = {"name": "usual", "cpus": 8, "mem": "16G"}, {"name": "large", "cpus": 8, "mem": "500G"}
    found = read_pilots(read_cluster("slurm", Table({"pilots": [usual, large]}, "config.toml")))
    assert [name for name, *_ in launches(found, row(1000, mb=5))] == ["usual"]
    assert [name for name, *_ in launches(found, row(1, mb=100_000))] == ["large"]
    assert [name for name, *_ in launches(found, row(1, mb=5), most_new={"usual": 0})] == ["large"]
