"""A step is told to start as many threads as it has CPUs, and can earn more."""

import pytest

from jobfit.command.threads import thread_variables
from jobfit.model.plan import Need, Step
from jobfit.model.resources import Resources, Usage
from jobfit.model.runs import Features, Run
from jobfit.model.units import GIB, MIB
from jobfit.policy.learning.estimator import KindModel
from jobfit.policy.sizing import Situation, size_step
from jobfit.policy.threads import Company, may_earn_threads, with_spare_threads

SHOW = ("-c", "echo $OMP_NUM_THREADS ${OPENBLAS_NUM_THREADS-none} $RAYON_NUM_THREADS")


def told(jobfit, *options, **keywords):
    return jobfit.run("run", *options, *SHOW, **keywords).stdout.splitlines()


def test_a_step_alone_is_offered_the_free_cpus_until_it_has_left_them_idle(jobfit):
    jobfit.configure(cpus=2)
    assert [told(jobfit) for _ in range(2)] == [["2 none 2"], ["1 none 1"]]
    assert jobfit.attempts(1)[0]["grant"]["cpus"] == 1


def test_siblings_get_a_thread_each(jobfit):
    jobfit.configure(cpus=2)
    jobfit.run("run", "--sweep", "n=1..8", "-c", "echo $OMP_NUM_THREADS > {n}.txt")
    assert jobfit.read("1.txt") == "1\n"


def test_what_the_user_has_set_stays(jobfit):
    assert told(jobfit, env={"OMP_NUM_THREADS": "7"}) == ["7 none"]
    assert told(jobfit, "--env", "OMP_NUM_THREADS=7", "--cpus", 1) == ["7 none"]
    assert told(jobfit, "--cpus", 1, env={"OPENBLAS_NUM_THREADS": "7"}) == ["1 7 1"]


@pytest.mark.parametrize(
    ("environment", "changed"),
    [
        ({"PBS_JOBID": "1", "NCPUS": "32", "OMP_NUM_THREADS": "32"}, {"NCPUS": "2", "OMP_NUM_THREADS": "2"}),
        ({"PBS_JOBID": "1", "NCPUS": "32", "OMP_NUM_THREADS": "8"}, {"NCPUS": "2"}),
        (
            {"_CONDOR_JOB_AD": "ad", "CUBACORES": "32", "OMP_NUM_THREADS": "32", "MKL_NUM_THREADS": "8"},
            {"CUBACORES": "2", "OMP_NUM_THREADS": "2"},
        ),
        (
            {"SLURM_JOB_ID": "1", "SLURM_CPUS_PER_TASK": "32", "SLURM_TRES_PER_TASK": "cpu=32,gres/gpu=1"},
            {"SLURM_CPUS_PER_TASK": "2", "SLURM_TRES_PER_TASK": "cpu=2,gres/gpu=1"},
        ),
        ({"NCPUS": "32", "NSLOTS": "32", "OMP_NUM_THREADS": "32"}, {}),
    ],
)
def test_what_a_scheduler_set_for_its_whole_job_is_set_for_each_step(environment, changed):
    variables = thread_variables(Need(), "2", environment)
    assert {name: text for name, text in variables.items() if name in environment} == changed


def next_run(model, uses, waiting=1, fitting=100):
    """Sizes and runs a step on 16 free CPUs. Returns its granted CPUs and its threads."""
    step, pool = Step("s", "kind", "argv"), Resources(16_000, 100 * GIB)
    sizing = size_step(step, Features(), model, Situation(pool, 1.0, pool.memory_bytes, waiting))
    if may_earn_threads(step, estimate := model.estimate(Features()), False):
        company = Company(16, 16, fitting * sizing.grant.memory_bytes, 0, waiting, 0, None, 0)
        sizing = with_spare_threads(sizing, estimate, company)
    used = Usage(uses(sizing.threads), 100 * MIB)
    model.add(Run(0, 60.0, sizing.grant, used, values={}, threads=sizing.threads))
    return sizing.grant.millicpus // 1000, sizing.threads


@pytest.mark.parametrize("company", [{}, {"waiting": 50, "fitting": 1}], ids=["alone", "short of memory"])
@pytest.mark.parametrize("most", [1, 4, 16])
def test_a_kind_that_was_learned_with_one_thread_earns_those_that_it_can_use(most, company):
    model = KindModel()
    assert {next_run(model, lambda threads: min(threads, most), 50) for _ in range(10)} == {(1, 1)}
    runs = [next_run(model, lambda threads: min(threads, most), **company) for _ in range(10)]
    assert runs[0] == (1, 16) and {threads for _, threads in runs[1:]} == {most}
    assert company or runs[-1] == (most, most)


def test_earned_threads_are_given_up_for_siblings_only_by_a_step_that_follows_them():
    follows, ignores = KindModel(), KindModel()
    for waiting in (50, 1, 1, 1, 1):
        next_run(follows, float, waiting), next_run(ignores, lambda _: 8.0, waiting)
    assert next_run(follows, float) == (16, 16) and next_run(follows, float, 50) == (1, 1)
    assert next_run(ignores, lambda _: 8.0, 50) == (8, 8)
