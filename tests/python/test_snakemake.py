"""The real Snakemake, with `--executor jobfit`."""

import importlib.util
import json
import shutil
import signal
import sys
import sysconfig
from types import SimpleNamespace

import pytest

from support.cli import is_alive
from support.clusters import open_site
from support.memory import MIB, hold, watching
from support.tools import require_module
from support.variants import EXAMPLE, prepare_variants, vcf_records

pytestmark = pytest.mark.slow
SNAKEMAKE = ("-m", "snakemake", "--executor", "jobfit", "--jobs", "8")


@pytest.fixture(autouse=True)
def _installed():
    require_module("snakemake")


def snakemake(jobfit, *options, code=0):
    process = jobfit.start(*SNAKEMAKE, *options, program=sys.executable)
    log = process.communicate()[1]
    assert process.returncode == code, log
    return log


def test_variant_calling_gives_the_records_of_plain_shell(jobfit):
    expected = prepare_variants(jobfit.dir)
    shutil.copy(EXAMPLE / "Snakefile", jobfit.dir)
    snakemake(jobfit)
    assert vcf_records(jobfit.dir / "merged.vcf") == expected
    kinds = json.loads(jobfit.run("usage", "--json").stdout)["kinds"]
    assert [kind["kind"].split()[1] for kind in kinds] == ["align", "call", "merge"]
    assert jobfit.attempts(1)[0]["input_bytes"] > 0 and list(jobfit.job(1)["values"])[:1] == ["sample"]
    assert "Nothing to be done" in snakemake(jobfit)


@pytest.mark.timeout(400)
def test_variant_calling_on_slurm():
    with open_site("slurm") as site:
        expected = prepare_variants(site.home)
        shutil.copy(EXAMPLE / "Snakefile", site.home)
        # The cluster's user may not be able to read this checkout, so the packages are copied.
        ignored = shutil.ignore_patterns("*jobfit*", "__pycache__", "mypy*", "ruff*", "jedi", "pip", "dask")
        shutil.copytree(sysconfig.get_path("purelib"), site.home / "packages", ignore=ignored)
        site.give(site.home)
        env = {"PYTHONPATH": str(site.home / "packages")}
        site.run(site.python, *SNAKEMAKE, "--jobfit-cluster", "slurm", env=env)
        assert vcf_records(site.home / "merged.vcf") == expected
        assert {job["cluster"] for job in site.status()["jobs"]} == {"slurm"}
        assert any("--cpus-per-task=2\n" in text for text in site.submit_files())


@pytest.mark.timeout(400)
def test_eight_large_rules_stay_within_the_pool_and_the_second_run_knows_their_size(jobfit):
    jobfit.configure(slots=8, mem="1400M")
    line = " ".join(hold(jobfit, 400, 2))
    jobfit.write(
        "Snakefile",
        f"""
        rule all:
            input: expand("{{n}}.out", n=list("abcdefgh"))
        rule big:
            output: "{{n}}.out"
            shell: "{line} && touch {{output}}"
        """,
    )
    with watching(jobfit) as samples:
        snakemake(jobfit)
        snakemake(jobfit, "--forceall")
    assert 400 * MIB < max(map(sum, samples)) <= 1400 * MIB
    for job in range(9, 17):
        (attempt,) = jobfit.attempts(job)
        assert 400 * MIB < attempt["grant"]["memory_bytes"] < 700 * MIB


def test_what_a_rule_declares_is_kept_and_defaults_are_not(jobfit):
    jobfit.configure(cpus=2)
    jobfit.write(
        "Snakefile",
        """
        rule declared:
            input: "plain"
            output: "declared"
            threads: 64
            resources: mem_mb=700, runtime=5
            shell: "echo {threads} > {output}"
        rule plain:
            output: "plain"
            shell: "touch {output}"
        """,
    )
    snakemake(jobfit, "--default-resources", "mem_mb=900")
    plain, declared = (jobfit.attempts(job)[0]["grant"] for job in (1, 2))
    assert (declared["cpus"], declared["memory_bytes"], declared["why"]) == (2, 668 * MIB, "declared")
    assert plain["why"] != "declared" and jobfit.read("declared") == "2\n"


def test_a_failure_and_a_wrong_cluster_are_explained(jobfit):
    jobfit.write("Snakefile", 'rule bad:\n    output: "x"\n    shell: "exit 3"\n')
    assert "jobfit status 1" in snakemake(jobfit, code=1)
    assert "nosuch" in snakemake(jobfit, "--jobfit-cluster", "nosuch", code=1)


def test_ctrl_c_kills_the_jobs(jobfit):
    gate = jobfit.gate()
    jobfit.write("Snakefile", f'rule slow:\n    output: "x"\n    shell: {gate.line!r}\n')
    process = jobfit.start(*SNAKEMAKE, program=sys.executable)
    (pid,) = gate.wait()
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert jobfit.counts() == {"killed": 1} and not is_alive(pid)


def test_a_job_that_a_killed_snakemake_left_never_writes_beside_its_successor(jobfit):
    gate = jobfit.gate()
    line = f"echo begin >> {{output}}; {gate.line}; echo end >> {{output}}"
    jobfit.write("Snakefile", f'rule slow:\n    output: "x"\n    shell: {line!r}\n')
    first = jobfit.start(*SNAKEMAKE, program=sys.executable)
    gate.wait()
    first.kill()
    snakemake(jobfit, "--unlock")
    second = jobfit.start(*SNAKEMAKE, "--rerun-incomplete", program=sys.executable)
    gate.wait(2)
    gate.open()
    second.communicate()
    assert jobfit.read("x") == "begin\nend\n" and jobfit.counts() == {"killed": 1, "done": 1}


def test_odd_wildcards_retries_and_a_rule_that_cannot_fit(jobfit):
    targets = ["o/a\\b", "o/x,y", 'o/it\'s "$HOME"']
    jobfit.write(
        "Snakefile",
        """
        rule odd:
            output: "o/{name}"
            shell: "touch {output:q}"
        rule again:
            output: "again"
            retries: 1
            shell: "echo >> tries; false"
        rule huge:
            output: "huge"
            resources: mem_mb=900_000_000
            shell: "touch {output}"
        """,
    )
    log = snakemake(jobfit, "--keep-going", "again", "huge", *targets, code=1)
    assert all((jobfit.dir / target).exists() for target in targets)
    assert jobfit.read("tries") == "\n\n" and "can never start" in log


@pytest.mark.parametrize(("options", "made"), [((), "analysis/x"), (("--directory", "other"), "other/x")])
def test_a_relative_workdir_is_followed_once(jobfit, options, made):
    jobfit.write("Snakefile", 'workdir: "analysis"\nrule greet:\n    output: "x"\n    shell: "touch x"\n')
    snakemake(jobfit, *options)
    assert list(jobfit.dir.rglob("x")) == [jobfit.dir / made]


def test_envvars_arrive_unchanged_and_are_on_no_command_line(jobfit):
    look = """
        import os, psutil
        lines = " ".join(word for each in psutil.Process().parents() for word in each.cmdline())
        print("-m snakemake" in lines, os.environ["API_TOKEN"] in lines, os.environ["PATTERN"])
    """
    line = f"{sys.executable} {jobfit.write('look.py', look)} > x"
    jobfit.write(
        "Snakefile", f'envvars: "API_TOKEN", "PATTERN"\nrule a:\n    output: "x"\n    shell: {line!r}\n'
    )
    jobfit.env |= {"API_TOKEN": "made-up-token", "PATTERN": "S\\d+ '$HOME'"}
    snakemake(jobfit)
    assert jobfit.read("x") == "True False S\\d+ '$HOME'\n"


def test_more_rules_joined_by_pipes_than_the_pool_has_cpus(jobfit):
    jobfit.configure(cpus=2)
    jobfit.write(
        "Snakefile",
        """
        rule count:
            input: "sorted"
            output: "count"
            threads: 8
            shell: "echo $(wc -l < {input}) {threads} > {output}"
        rule order:
            input: "numbers"
            output: pipe("sorted")
            shell: "sort {input} > {output}"
        rule make:
            output: pipe("numbers")
            shell: "seq 3 > {output}"
        """,
    )
    snakemake(jobfit)
    assert jobfit.read("count") == "3 2\n"


def test_ranks_are_granted_and_what_has_no_effect_is_said(jobfit):
    jobfit.configure(cpus=2)
    resources = 'tasks=2, mpi="mpirun", mem_mb_per_cpu=100, constraint="avx512"'
    jobfit.write("Snakefile", f'rule a:\n    output: "x"\n    resources: {resources}\n    shell: "touch x"\n')
    assert "the resource `constraint` of rule a has no effect" in snakemake(jobfit)
    grant = jobfit.attempts(1)[0]["grant"]
    assert (grant["cpus"], grant["memory_bytes"]) == (2, 191 * MIB)


@pytest.mark.parametrize(
    ("resources", "needs"),
    [
        ({"tasks": 8, "nodes": 2, "cpus_per_task": 3}, {"cpus": 3, "nodes": 2, "tasks": 4}),
        ({"nodes": 2, "cpus_per_task": 3}, {"cpus": 3, "nodes": 2, "tasks": 1}),
        ({"gres": "gpu:a100:2"}, {"gpus": "a100:2"}),
        ({"gres": "gpu:2"}, {"gpus": "2"}),
        (
            {"gres": "scratch:9G", "constraint": "a|b"},
            {"directive": ("--constraint=a|b", "--gres=scratch:9G")},
        ),
        ({"slurm_extra": "'--qos=long -w n1'"}, {"directive": ("--qos=long", "-w n1")}),
    ],
)
def test_the_resources_of_workflows_for_slurm(resources, needs):
    from snakemake_executor_plugin_jobfit._rules import needs_of

    job = SimpleNamespace(threads=1, resources=resources, is_group=bool, rule=SimpleNamespace(resources={}))
    found, unused = needs_of(job, {}, None, True)
    assert ({option: value for option, value in found.items() if value}, unused) == (needs, [])


def test_an_unsupported_snakemake_is_named(jobfit):
    jobfit.write("Snakefile", 'rule a:\n    output: "x"\n    shell: "touch x"\n')
    line = "import snakemake.cli; snakemake.__version__ = '8.30.0'; snakemake.cli.main()"
    said = jobfit.run("-c", line, *SNAKEMAKE[2:], program=sys.executable, code=1).stderr
    assert "does not work with Snakemake 8.30.0" in said and "snakemake>=9.27" in said


if importlib.util.find_spec("snakemake"):
    from snakemake.common import tests as theirs

    from snakemake_executor_plugin_jobfit import ExecutorSettings

    class TestSnakemakesOwn(theirs.TestWorkflowsLocalStorageBase):
        """Snakemake ships these for every executor: a simple workflow, and one with groups."""

        __test__ = True

        @pytest.fixture(autouse=True)
        def _own_queue(self, jobfit, monkeypatch):
            for name, value in jobfit.env.items():
                monkeypatch.setenv(name, value)
            monkeypatch.delenv("PYTHONWARNINGS")
            monkeypatch.chdir(jobfit.dir)

        def get_executor(self):
            return "jobfit"

        def get_executor_settings(self):
            return ExecutorSettings()
