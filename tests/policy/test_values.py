"""What is learned from the values of a command, and which steps the runs so far cover."""

import random

import pytest

from jobfit.command.values import values_of
from jobfit.model.plan import JobSpec, Plan, Step
from jobfit.model.resources import Resources, Usage
from jobfit.model.runs import Features, Run
from jobfit.model.secrets import checksum
from jobfit.model.units import MIB
from jobfit.policy.learning.estimator import KindModel


def texts(values):
    return {key: str(value) for key, value in values.items()}


def run(mib, seconds=10.0, cpus=1.0, **values):
    return Run(0, seconds, Resources(1000), Usage(cpus, int(mib * MIB)), values=texts(values))


def estimate(runs, input_bytes=0, **values):
    return KindModel(runs).estimate(Features(input_bytes, texts(values)))


def test_memory_follows_a_number_within_the_groups_of_a_word_and_not_the_seed():
    factors, noise = {"small": 1, "large": 7}, random.Random(1).uniform
    runs = [
        run((50 + batch * factor) * noise(1, 1.02), model=model, batch=batch, seed=seed)
        for model, factor in factors.items()
        for batch in (32, 64, 128, 256, 512)
        for seed in (1, 2, 3)
    ]
    for model, factor in factors.items():
        found = estimate(runs, model=model, batch=200, seed=4)
        assert 1 <= found.memory_bytes / MIB / (50 + 200 * factor) < 1.2
        assert "follows `batch`, by `model`" in found.why and found.evidence.unseen is None
    assert estimate(runs, model="huge", batch=64, seed=1).evidence.unseen == "model"
    assert estimate(runs, model="small", batch=4096, seed=1).evidence.unseen == "batch"


@pytest.mark.parametrize(
    "shape", [lambda a, b: 30 + a * a, lambda a, b: 30 + a * b, lambda a, b: 30 + 4000 / a]
)
def test_a_square_a_product_and_an_inverse_are_followed(shape):
    runs = [run(shape(a, b), a=a, b=b) for a in (5, 10, 20, 30, 40) for b in (4, 16, 40)]
    assert 1 <= estimate(runs, a=25, b=25).memory_bytes / MIB / shape(25, 25) < 1.3


def test_cpus_and_duration_follow_values_of_their_own():
    runs = [
        run(100, 5 * epochs, threads, threads=threads, epochs=epochs)
        for threads in (1, 4, 8)
        for epochs in (1, 10, 30, 60)
    ]
    found = estimate(runs, threads=4, epochs=20)
    assert (found.cpus, found.duration_s) == (4, pytest.approx(100, rel=0.1))


@pytest.mark.parametrize("seed", range(10))
def test_noise_is_not_taken_for_an_explanation(seed):
    draw = random.Random(seed)
    runs = [run(draw.uniform(100, 200), n=n, word=draw.choice("abc"), lr=draw.random()) for n in range(60)]
    assert "memory" not in KindModel(runs).findings()


def test_a_smoke_test_covers_neither_another_number_nor_a_real_input():
    smoke = [run(10, n=1)]
    assert estimate(smoke, n=1).evidence.is_sure
    assert estimate(smoke, n=200).evidence.unseen == "n"
    assert estimate(smoke, 50 * MIB, n=1).evidence.is_new_input


def test_names_of_samples_stop_mattering_but_a_choice_does_not():
    assert estimate([run(100, sample=name) for name in "abcd"], sample="e").evidence.is_sure
    assert estimate([run(100, model=name) for name in "abcd" * 3], model="e").evidence.unseen == "model"


def test_a_sample_that_was_heavy_is_granted_more_the_next_time_and_the_others_are_not():
    runs = [run(500 if n == 7 else 100, sample=f"s{n}") for n in range(30)]
    assert estimate(runs, sample="s7").memory_bytes > 500 * MIB > 4 * estimate(runs, sample="s8").memory_bytes


def test_successes_wear_off_an_old_miss():
    miss = Run(0, 1.0, Resources(1000, 900 * MIB), Usage(1, 20 * MIB), out_of_memory=True)
    assert (
        estimate([miss, run(20)]).memory_bytes
        > 900 * MIB
        > 20 * estimate([miss, *[run(20)] * 3]).memory_bytes
    )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "fit --batch 32 --lr=0.1 -t8 depth=4 x",
            {"batch": "32", "lr": "0.1", "t": "8", "depth": "4", "argument 1": checksum("x")},
        ),
        ("N=5 fit {n} | xz -9", {"N": "5", "n": "7", "argument 2": "9"}),
        ("py -c 'f(400)'", {"c": checksum("f(0)"), "number 1 in c": "400"}),
    ],
)
def test_the_values_of_a_line_are_named_by_their_flags(line, expected):
    plan = Plan((Step("step", "kind", "shell", line),), "/")
    assert values_of(plan, JobSpec("job", {"n": "7", "unused": "1"}), 0) == expected
