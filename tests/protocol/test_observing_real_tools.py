"""Real programs run once in two submissions, and again after an edit to a file that only they name."""

import os
import random
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.cli import Jobfit
from support.clusters import open_site
from support.containers import make_image
from support.releases import Installation
from support.stages import ran, stage
from support.tools import missing, require

pytestmark = pytest.mark.slow

PLOT = """
import os, numpy, matplotlib.pyplot as plot
numbers = numpy.loadtxt(os.path.dirname(__file__) + "/python.txt", ndmin=1)
plot.plot(numbers); plot.savefig("plot.png"); print(int(numbers[0]))
"""
THREADED = """
import java.nio.file.*;
public class Reader {
    public static void main(String[] arguments) {
        new Thread(() -> {
            try { System.out.print(Files.readString(Path.of("../../java.txt"))); }
            catch (Exception error) { System.exit(1); }
        }).start();
    }
}
"""
STATIC = '#include <stdio.h>\nint main() { putchar(getc(fopen("../../static.txt", "r"))); }'


@pytest.fixture
def user():
    """A queue of a user who is not root, and the options with which to run its commands."""
    # Not pytest's own folder, which another user can't enter.
    with tempfile.TemporaryDirectory(prefix="jobfit-user-") as base:
        jobfit, options = Jobfit(Path(base).resolve()), {}
        if not os.geteuid():
            jobfit.program = Installation(user="nobody").program
            subprocess.run(["chown", "-R", "nobody:", base], check=True)
            options = {"user": 65534, "group": 65534, "extra_groups": []}
        yield jobfit, options
        jobfit.close()


def test_each_runs_again_only_for_its_own_file(user):
    jobfit, options = user
    require("bwa", "samtools", "Rscript", "javac", "gcc", "/usr/bin/python3")
    if subprocess.run(["/usr/bin/python3", "-c", "import matplotlib"], capture_output=True).returncode:
        missing("python3-matplotlib")
    lines = {
        "bwa": "bwa mem ../../genome ../../read.fa | samtools view | cut -f4",
        "samtools": "samtools idxstats ../../reads.bam | head -n 1 | cut -f3",
        "python": f"/usr/bin/python3 {jobfit.write('plot.py', PLOT)}",
        "R": f"""Rscript {jobfit.write("sum.R", 'cat(scan("../../R.txt", quiet = TRUE))')}""",
        "java": "java -cp ../.. Reader",
        "static": "../../static",
    }
    jobfit.write("p.toml", "".join(stage(name, [], f"{line} > x") for name, line in lines.items()))
    subprocess.run(["javac", jobfit.write("Reader.java", THREADED)], check=True)
    subprocess.run(["gcc", "-static", "-o", jobfit.dir / "static", jobfit.write("s.c", STATIC)], check=True)
    bases = "".join(random.Random(1).choices("ACGT", k=300))
    jobfit.write("read.fa", f">read\n{bases[:100]}\n")

    def shell(line):
        subprocess.run(line, shell=True, cwd=jobfit.dir, check=True, capture_output=True)

    def set_to(name, number):
        if name == "bwa":
            jobfit.write("genome.fa", f">chr\n{'A' * (number - 1)}{bases}\n")
            shell("bwa index -p genome genome.fa")
        elif name == "samtools":  # It counts by the index alone, which here is that of other reads.
            read = "r\t0\tchr\t1\t60\t1M\t*\t0\t0\tA\t*\n"
            jobfit.write("other.sam", "@SQ\tSN:chr\tLN:9\n" + read * number)
            shell("samtools view -o other.bam other.sam && samtools index other.bam reads.bam.bai")
            shell("test -e reads.bam || cp other.bam reads.bam")
        else:
            jobfit.write(f"{name}.txt", str(number))

    for name in lines:
        set_to(name, 1)
    assert set(ran(jobfit, **options)) == set(lines)
    jobfit.write("run.log", "")
    assert ran(jobfit, **options) == []
    for name in lines:
        set_to(name, 2)
        assert ran(jobfit, **options) == [name] and jobfit.read(f"out/{name}/x").strip() == "2"


def test_a_step_in_a_real_container(user):
    jobfit, options = user
    image = make_image(jobfit, **options)
    jobfit.write("tool.sh", 'echo "$(< ../../data/in) $(< /version)"')
    jobfit.write("p.toml", stage("s", [], "bash {tool} > x", container="image", rerun=False))
    for data, version, expected in (("a", "1", ["s"]), ("a", "1", []), ("b", "1", ["s"]), ("b", "2", ["s"])):
        jobfit.write("data/in", data)
        (image / "version").write_text(version)
        assert ran(jobfit, "--ref=tool=tool.sh", **options) == expected
        assert jobfit.read("out/s/x") == f"{data} {version}\n"


def test_a_step_on_a_real_slurm():
    with open_site("slurm") as site:
        site.write("tool.sh", "cat ../../data")
        site.write("p.toml", stage("s", [], "sh ../../tool.sh > x"))
        for text, state in (("old", "done"), ("old", "skipped"), ("new", "done")):
            site.write("data", text)
            (job,) = site.submit("--wait", "--protocol=p.toml", "--out=out")
            assert (site.job(job)["state"], (site.home / "out/s/x").read_text()) == (state, text)
