"""What takes two nodes, or cgroups."""

import sys

from support.site import SLURM, attempts

RANKS = r"""
#include <mpi.h>
#include <stdio.h>
int main(int argc, char **argv) {
    int rank, sum, length;
    char host[MPI_MAX_PROCESSOR_NAME];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Get_processor_name(host, &length);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%s sum=%d\n", host, sum);
    return MPI_Finalize();
}
"""


def test_an_mpi_step_spans_both_nodes(site):
    site.configure(SLURM)
    site.login1.write("ranks.c", RANKS)
    site.login1.sh("mpicc -o ranks ranks.c")
    mpirun = ("mpirun", "--bind-to", "none", "--mca", "pml", "ob1", "--mca", "btl", "self,tcp", "./ranks")
    size = ("--nodes", 2, "--tasks", 2, "--mem", "1G")
    (job,) = site.login1.submit("--wait", "--cluster", "slurm", *size, "--", *mpirun)
    assert sorted(site.login2.run("logs", job).splitlines()) == ["node1 sum=6"] * 2 + ["node2 sum=6"] * 2


def test_a_step_and_an_srun_step_that_the_cgroup_kills_are_retried_with_more(site):
    site.configure(SLURM + 'mem = "150M"')
    hog = (sys.executable, "-c", "held = b'x' * (180 << 20)")
    ids = [
        site.login1.submit("--cluster", "slurm", "--rerun", "--", *start, *hog)[0] for start in ((), ["srun"])
    ]
    for job in site.login1.jobs("wait", *ids):
        killed, done = attempts(job)
        assert (killed["reason"], done["state"]) == ("out-of-memory", "done")
        assert killed["grant"]["memory_bytes"] == 150 << 20 < done["grant"]["memory_bytes"]
