import json
import os
import shutil
import subprocess
import sys

import pytest

from support.tools import ROOT, missing, require
from support.variants import (
    ARGUMENTS,
    GERMLINE,
    GERMLINE_ARGUMENTS,
    check_germline,
    prepare_germline,
    prepare_variants,
    vcf_records,
)

DEMO = ROOT / "examples" / "demo"
DEMO_ARGUMENTS = (
    "--protocol",
    DEMO / "walks.toml",
    "--samples",
    DEMO / "samples.csv",
    "--ref",
    f"walk={DEMO}/walk.py",
)


@pytest.mark.slow
def test_variant_calling_gives_the_records_of_plain_shell(jobfit):
    expected = prepare_variants(jobfit.dir)
    jobfit.run("run-local", *ARGUMENTS)
    assert vcf_records(jobfit.dir / "results/merged.vcf") == expected


@pytest.mark.slow
def test_a_sample_broken_at_its_third_step_is_resumed_without_aligning_again(jobfit):
    expected = prepare_variants(jobfit.dir)
    broken, alignments = jobfit.write("broken", ""), jobfit.dir / "alignments"
    jobfit.write(
        "bin/bwa", f'#!/bin/sh\necho "$PWD" >> {alignments}\nexec {shutil.which("bwa")} "$@"\n', 0o755
    )
    fault = f'case $PWD in */s3) [ -e {broken} ] && echo "disk hiccup" >&2 && exit 7;; esac'
    jobfit.write("bin/bcftools", f'#!/bin/sh\n{fault}\nexec {shutil.which("bcftools")} "$@"\n', 0o755)
    jobfit.submit(*ARGUMENTS, env={"PATH": f"{jobfit.dir}/bin:{jobfit.env['PATH']}"})

    assert "disk hiccup" in jobfit.run("wait", "--all", code=1).stderr
    assert [job["state"] for job in jobfit.jobs()] == [
        "done",
        "done",
        "failed",
        "done",
        "done",
        "done",
        "blocked",
    ]
    assert not (jobfit.dir / "results/merged.vcf").exists()

    broken.unlink()
    jobfit.run("resume", "--failed", "--wait")
    assert vcf_records(jobfit.dir / "results/merged.vcf") == expected
    assert sorted(os.path.basename(line) for line in alignments.read_text().split()) == [
        f"s{n}" for n in range(1, 7)
    ]


@pytest.mark.slow
def test_the_germline_pipeline_equals_plain_shell_and_runs_only_what_is_out_of_date(jobfit):
    assert len((GERMLINE / "germline.toml").read_text().splitlines()) <= 50
    prepare_germline(jobfit.dir)
    check_germline(
        jobfit.dir, lambda: json.loads(jobfit.run("run-local", "--json", *GERMLINE_ARGUMENTS).stdout)["jobs"]
    )


def check_demo(jobfit):
    rows = [line.split(",") for line in jobfit.read("jobfit-runs/001/ranges.csv").splitlines()]
    assert [row[0] for row in rows] == ["sample", "short", "medium", "long", "longest"]
    positions = [int(line) for line in jobfit.read("jobfit-runs/001/short/positions.txt").split()]
    assert rows[1] == ["short", str(len(positions)), str(min(positions)), str(max(positions))]


def test_the_demo(jobfit):
    jobfit.run("run-local", *DEMO_ARGUMENTS)
    check_demo(jobfit)


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_it_runs_the_examples(jobfit, source):
    require("git")
    if not (ROOT / ".git").exists():
        missing("a git checkout")
    if os.environ.get("JOBFIT_TEST_INSTALL") != "1":
        missing("a package index (set JOBFIT_TEST_INSTALL=1)")
    expected = prepare_variants(jobfit.dir)
    venv = jobfit.base / "venv"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    pip = [venv / "bin/python", "-m", "pip", "--quiet"]
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", jobfit.base / "dist", ROOT], check=True)
        (package,) = (jobfit.base / "dist").glob("jobfit-*.whl")
    subprocess.run([*pip, "install", package], check=True)

    def installed(*arguments):
        argv = [venv / "bin/jobfit", *arguments]
        return subprocess.run(
            argv, cwd=jobfit.dir, env=jobfit.env, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    installed("run-local", *ARGUMENTS)
    assert vcf_records(jobfit.dir / "results/merged.vcf") == expected
    installed("run-local", *DEMO_ARGUMENTS)
    check_demo(jobfit)
    assert "#SBATCH" in installed(
        "submit", "--dry-run", "--cluster", "slurm", "--", "true"
    )  # the templates came too
    line = "import jobfit; print(jobfit.Executor().submit(lambda: jobfit.__file__).result())"
    assert jobfit.run("-c", line, program=venv / "bin/python").stdout.startswith(str(venv))
    assert list(venv.glob("lib/*/site-packages/jobfit/py.typed"))
    if sys.version_info >= (3, 11):
        subprocess.run([*pip, "install", "jobfit[snakemake]"], check=True)  # pip keeps the installed jobfit.
        jobfit.write("Snakefile", 'rule one:\n    output: "made"\n    shell: "touch {output}"\n')
        jobfit.run("--executor", "jobfit", "--jobs", 1, program=venv / "bin/snakemake")
        assert (jobfit.dir / "made").exists()
