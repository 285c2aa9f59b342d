"""The real Snakemake, with `--executor jobfit`."""

import importlib.util
import json
import shutil
import signal
import sys
import sysconfig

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
