"""Steps that run outside their process tree, have ranks, or outlast an allocation."""

import pytest

from jobfit.cli.display.phrases import run_time
from jobfit.model.units import format_duration
from support.clusters import on, until
from support.tools import require

RANKS = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) {
    int rank, size, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%d/%d sum=%d threads=%s cpus=%s\n", rank, size, sum, getenv("OMP_NUM_THREADS"),
           getenv("SLURM_CPUS_PER_TASK"));
    return MPI_Finalize();
}
"""
# It exits with 1 at its first checkpoint, and with 0 at its second.
SAVING = """
trap 'echo saved >> parts; exit $((2 - $(wc -l < parts)))' USR1
[ -e parts ] && [ "$(wc -l < parts)" = 2 ] && exit
while :; do sleep 0.2; done
"""


@on("slurm")
def test_a_large_step_under_srun_is_never_learned_as_small(site):
    hog = "import time; held = b'x' * (700 << 20); time.sleep(3)"
    site.configure(mem="1G")
    jobs = [site.submit("--wait", "--", "srun", site.python, "-c", hog)[0] for _ in range(3)]
    for job in jobs:
        (attempt,) = site.attempts(job)
        assert attempt["state"] == "done" and attempt["grant"]["memory_bytes"] == 1 << 30
        assert attempt["used"]["memory_bytes"] is None
    assert "not measured" in site.jobfit("usage").stdout


@on("slurm")
def test_open_mpi_gets_two_ranks_of_two_cpus(site):
    require("mpicc", "mpirun")
    site.write("ranks.c", RANKS)
    site.run("mpicc", "-o", "ranks", "ranks.c")
    (job,) = site.submit("--wait", "--tasks", 2, "--cpus", 2, "--", "mpirun", "--bind-to", "none", "./ranks")
    lines = sorted(site.jobfit("logs", job).stdout.splitlines())
    assert lines == [f"{rank}/2 sum=1 threads=2 cpus=2" for rank in (0, 1)]
    assert site.attempts(job)[0]["grant"]["cpus"] == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("site", "options"),
    [
        ("slurm", ("--queue", "short", "--checkpoint", "USR1@55s")),
        ("sge", ("--time", "30s", "--checkpoint", "USR1@27s")),
        ("pbs", ("--time", "30s", "--checkpoint", "USR1@28s")),
    ],
    indirect=["site"],
)
def test_a_step_finishes_over_three_allocations_with_no_failure(site, options):
    site.write("p.toml", f"[[step]]\nrun = '''{SAVING}'''")
    (job,) = site.submit("--wait", *options, "--protocol", "p.toml", "--out", "o")
    attempts = site.attempts(job)
    assert [attempt["state"] for attempt in attempts] == ["paused", "paused", "done"]
    assert len({attempt["cluster_id"] for attempt in attempts}) == 3
    assert run_time(attempts[:1]) == format_duration(attempts[0]["duration_s"])


@pytest.mark.slow
@on("pbs")
def test_a_step_that_never_catches_its_checkpoint_is_not_started_for_ever(site):
    (job,) = site.submit("--wait", "--time", "30s", "--checkpoint", "USR1@29s", "sleep", "600", code=None)
    assert site.job(job)["state"] == "failed" and "nothing in it handles USR1" in site.job(job)["detail"]


@on("slurm")
def test_a_signal_that_is_meant_for_the_step_reaches_it(site):
    line = "trap 'echo warned; exit' USR1; touch ready; while :; do sleep 0.2; done"
    site.configure(directives=["--signal=B:USR1@90"])
    (job,) = site.submit("--time", "1h", "-c", line)
    cluster_id = until(lambda: (site.home / "ready").exists() and site.attempts(job)[0]["cluster_id"])
    site.run("scancel", "--batch", "--signal=USR1", cluster_id)
    assert "it may be unfinished" in site.jobfit("wait", job, code=1).stderr
    assert site.jobfit("logs", job).stdout == "warned\n"
