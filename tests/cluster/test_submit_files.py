"""What a scheduler is given: golden files, a site's own templates, and text that must stay text."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobfit.model.errors import InputError
from jobfit.model.table import Table
from jobfit.model.units import GIB, MIB
from jobfit.schedulers.arrays import JobArray, Size
from jobfit.schedulers.scheduler import Scheduler
from jobfit.schedulers.submit_file import render_submit_files
from jobfit.settings.clusters import SCHEDULERS, read_cluster

GOLDEN = Path(__file__).with_name("golden")
TOKEN = "jf-0123456789ab"
PLAIN = JobArray(TOKEN, "/home/me/state", Size(), ("/usr/bin/python3", "-m", "jobfit.keeper", "orders"))
DIRECTIVE = {"slurm": "#SBATCH --qos=long", "htcondor": "rank = Memory", "lsf": "-R select[avx]"}


def cluster(scheduler, /, **keys):
    return read_cluster(scheduler, Table(keys, "/etc/config.toml"))


def submit_file(scheduler, submission=PLAIN, **keys):
    return next(iter(render_submit_files(cluster(scheduler, **keys), submission).values()))


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_the_files_match_their_golden_copies(scheduler):
    """After a deliberate change, JOBFIT_TEST_REWRITE=1 writes the copies again."""
    site = {"queue": "long", "account": "lab", "owner": "ada", "setup": ["module load samtools"]}
    site["directives"] = [DIRECTIVE.get(scheduler, "-p 5")]
    cases = {
        "defaults": (PLAIN, {}),
        "array": (PLAIN._replace(size=Size(4, 6 * GIB + 1, 90_061, 1, scratch_bytes=GIB), tasks=20), site),
    }
    if scheduler != "htcondor":
        cases["mpi"] = (PLAIN._replace(size=Size(8, 16 * GIB, 5, nodes=3, whole_node=True)), {})
    if scheduler not in ("htcondor", "pbs"):
        other = {"memory_per": "job" if scheduler in ("sge", "uge") else "core"}
        cases["other memory_per"] = (PLAIN._replace(size=Size(3, 1000 * MIB)), other)
    text = "".join(
        f"=== {case}: {name}\n{content}\n"
        for case, (submission, keys) in cases.items()
        for name, content in render_submit_files(cluster(scheduler, **keys), submission).items()
    )
    if os.environ.get("JOBFIT_TEST_REWRITE") == "1":
        (GOLDEN / f"{scheduler}.txt").write_text(text)
    assert text == (GOLDEN / f"{scheduler}.txt").read_text()


HOSTILE = ["\n#SBATCH --mem=0", "\n#$ -l x", "\r#PBS -V", "\n#BSUB -x", "\nqueue 9", "$(touch x)", "'", "\\"]
TEXTS = st.lists(st.sampled_from([*HOSTILE, "{{ 1 }}", "\udcff", " ", "%j", "é", "\u2028"]), max_size=4).map(
    "".join
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sampled_from(SCHEDULERS), TEXTS, st.lists(TEXTS, min_size=1, max_size=3))
def test_no_path_or_argument_adds_a_line_or_changes_a_directive(scheduler, folder, words):
    try:
        files = render_submit_files(
            cluster(scheduler), PLAIN._replace(folder=f"/{folder}", command=tuple(words))
        )
    except InputError as error:
        assert "cannot keep its logs" in str(error)
        files = render_submit_files(cluster(scheduler), PLAIN._replace(command=tuple(words)))
    for name, plain in render_submit_files(cluster(scheduler), PLAIN).items():
        for line, usual in zip(files[name].splitlines(), plain.splitlines(), strict=True):
            assert line == usual or (
                line.split()[0] == usual.split()[0] and line.startswith(("cd ", "exec "))
            )


def run_script(tmp_path, command, environment=(), node=(), **keys):
    submission = PLAIN._replace(folder=str(tmp_path / "a b' 100%"), command=command)
    Scheduler(cluster("slurm", **keys), dict(environment)).write(submission)
    return subprocess.run([f"{submission.folder}/job.sh"], env=dict(node), capture_output=True)


def test_arguments_reach_the_command_unchanged(tmp_path):
    words = (*HOSTILE, "", "\udcff")
    printed = run_script(tmp_path, ("/usr/bin/printf", r"%s\0", *words)).stdout
    assert os.fsdecode(printed).split("\0") == [*words, "0", ""]


def test_setup_builds_on_the_submitters_environment_and_the_nodes_own_variables_stay(tmp_path):
    submitter = {
        "PATH": "/mine:/usr/bin:/bin",
        "ODD": "a'b\n$(c) \udcff",
        "OLD": "1",
        "BASH_FUNC_module%%": '() {  export PATH="/$2:$PATH"; unset OLD\n}',
        "SLURM_JOB_ID": "1",
        "SLURM_MEM_PER_NODE": "9",
        "SLURM_CONF": "/etc/slurm.conf",
        "TMPDIR": "/scratch/1",
        "HOSTNAME": "login",
        "UID": "7",
    }
    node = {"SLURM_JOB_ID": "2", "HOSTNAME": "node", "TMPDIR": "/scratch/2", "PATH": "/bin"}
    ran = run_script(tmp_path, ("sh", "-c", "env -0"), submitter, node, setup=["module load tool"])
    seen = dict(item.split("=", 1) for item in os.fsdecode(ran.stdout).split("\0")[:-1])
    assert ran.stderr == b""
    assert {name: seen.get(name) for name in submitter if "module" not in name} == {
        **node,
        "PATH": "/tool:/mine:/usr/bin:/bin",
        "ODD": submitter["ODD"],
        "SLURM_CONF": "/etc/slurm.conf",
        **dict.fromkeys(["OLD", "SLURM_MEM_PER_NODE", "UID"]),
    }


def test_a_failing_setup_line_stops_the_job_with_a_code_that_no_scheduler_reserves(tmp_path):
    ran = run_script(tmp_path, ("/bin/echo", "ran"), setup=["true # a comment", "(exit 99)"])
    assert (ran.returncode, ran.stdout) == (1, b"")
    assert b"setup line 2" in ran.stderr


def test_the_environment_is_in_a_private_file_and_in_no_submit_file(tmp_path):
    Scheduler(cluster("htcondor"), {"API_TOKEN": "hunter2"}).write(PLAIN._replace(folder=str(tmp_path / "s")))
    (holder,) = [path for path in (tmp_path / "s").iterdir() if "hunter2" in path.read_text()]
    assert (holder.name, holder.stat().st_mode & 0o777) == ("environment.sh", 0o600)


def test_a_site_extends_a_template_even_under_the_same_name(tmp_path):
    template = tmp_path / "slurm.j2"
    template.write_text(
        '{% extends "slurm.j2" %}\n{% block resources %}\n{{ super() }}#SBATCH -C n{{ cpus }}\n{% endblock %}'
    )
    extended = submit_file("slurm", template=str(template))
    assert extended.replace("#SBATCH -C n1\n", "", 1) == submit_file("slurm") != extended


def test_a_site_replaces_a_template(tmp_path):
    template = tmp_path / "mine.j2"
    template.write_text("#!/bin/bash\n#SBATCH -J {{ token }}\n{{ enter }}\n{{ command }}\n")
    assert submit_file("slurm", template=str(template)).splitlines()[1] == f"#SBATCH -J {TOKEN}"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ memroy }}", "'memroy' is undefined. The values are account,"),
        ("\n{% if %}", "mine.j2, line 2: "),
        ('{% extends "slrum.j2" %}', "there is no template 'slrum.j2'"),
        ("{{ memory_mb + 1 }}", "TypeError"),
        ("{{ enter }}\n{{ command }}", "must use {{ token }}"),
        ("{{ token }}\n{{ enter }}", "must use {{ command }}"),
        ("{{ token }}\n{{ command }}", "must use {{ enter }}"),
        (None, "cannot read"),
    ],
)
def test_a_broken_template_is_refused_with_its_name_and_the_cause(tmp_path, source, message):
    if source:
        (tmp_path / "mine.j2").write_text(source)
    with pytest.raises(InputError, match=re.escape(message)) as refusal:
        submit_file("slurm", PLAIN._replace(folder=f"/state/{TOKEN}"), template=str(tmp_path / "mine.j2"))
    assert "mine.j2" in str(refusal.value)


@pytest.mark.parametrize(
    ("scheduler", "keys", "message"),
    [
        ("hpc", {}, "scheduler: this key is missing"),
        ("hpc", {"scheduler": "slrum"}, "Did you mean 'slurm'?"),
        ("slurm", {"max_job": 1}, "Did you mean 'max_jobs'?"),
        ("slurm", {"queue": "main\n#SBATCH --mem=0"}, "queue: expected one name"),
        ("slurm", {"account": "a --mem=0"}, "account: expected one name"),
        ("htcondor", {"owner": "$ENV(HOME)"}, "owner: expected one name"),
        ("sge", {"directives": ["-l a\ntouch x"]}, "control character"),
        ("slurm", {"commands": {"qsub": "x"}}, "qsub: unknown key"),
        ("slurm", {"commands": {"sbatch": []}}, "expected a program"),
        ("slurm", {"memory_resource": "h_vmem"}, "one way to ask for memory"),
        ("pbs", {"memory_per": "core"}, "expected job or none, not 'core'"),
        ("slurm", {"mem": "8G", "max_mem": "4G"}, "more than max_mem"),
        ("slurm", {"poll": "0s"}, "above 0"),
    ],
)
def test_bad_settings_are_refused_by_key(scheduler, keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        cluster(scheduler, **keys)


@pytest.mark.parametrize(
    ("scheduler", "line"),
    [
        ("slurm", "--gres=gpu:a100:2"),
        ("sge", "-l gpu_type=a100"),
        ("pbs", ":ngpus=2:gpu_type=a100"),
        ("torque", ":gpus=2:a100"),
        ("lsf", "num=2:gmodel=a100"),
        ("htcondor", "a100"),
    ],
)
def test_a_type_of_gpu_comes_from_the_step_or_from_the_cluster(scheduler, line):
    assert line in submit_file(scheduler, PLAIN._replace(size=Size(gpus=2, gpu_type="a100")))
    assert line in submit_file(scheduler, PLAIN._replace(size=Size(gpus=2)), gpu_resource="gpu:a100")


def test_a_sites_template_that_would_drop_ranks_is_refused(tmp_path):
    (tmp_path / "mine.j2").write_text("#!/bin/sh\n#SBATCH -J {{ token }}\n{{ enter }}\n{{ command }}\n")
    mine = {"template": str(tmp_path / "mine.j2")}
    assert "#SBATCH --partition=long\n" in submit_file(
        "slurm", PLAIN._replace(size=Size(queue="long")), **mine
    )
    with pytest.raises(InputError, match="MPI ranks"):
        submit_file("slurm", PLAIN._replace(size=Size(4, ranks=2)), **mine)


@pytest.mark.parametrize(("gpus", "cpus", "share"), [(1, 8, "0.125"), (1, 3, "0.3333"), (2, 2, "1")])
def test_grid_engine_is_asked_for_a_share_of_the_cards_where_it_counts_them_per_core(gpus, cpus, share):
    array = PLAIN._replace(size=Size(cpus=cpus, gpus=gpus))
    assert f"-l gpu={share}\n" in submit_file("sge", array, gpus_per="core")
