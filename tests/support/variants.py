"""The variant-calling example, on real reads."""

import shutil
import subprocess
from pathlib import Path

from support.tools import ROOT, missing, require

EXAMPLE = ROOT / "examples" / "variant-calling"
ARGUMENTS = (
    "--protocol",
    "call.toml",
    "--samples",
    "samples.csv",
    "--ref",
    "ref=ref/lambda.fa",
    "--out",
    "results",
)


def _require_tools_and_reads():
    require("bwa", "samtools", "bcftools")
    if not Path("/usr/share/doc/bowtie2/examples/reads").is_dir():
        missing("bowtie2-examples")


def prepare_variants(folder):
    """Put the reads, the sheet and the protocol in `folder`. Returns the records that plain shell gives."""
    _require_tools_and_reads()
    for script in ("prepare.sh", "plain-shell.sh"):
        subprocess.run([EXAMPLE / script, folder], check=True)
    shutil.copy(EXAMPLE / "call.toml", folder)
    expected = vcf_records(Path(folder, "plain", "merged.vcf"))
    assert len(expected) == 1 + 114
    return expected


def vcf_records(path):
    """With the line that names the samples."""
    return [line for line in Path(path).read_text().splitlines() if not line.startswith("##")]


GERMLINE = ROOT / "examples" / "germline"
GERMLINE_ARGUMENTS = (
    "--protocol",
    "germline.toml",
    "--samples",
    "samples.csv",
    "--ref",
    "ref=ref.fa",
    "--out",
    "results",
)


def prepare_germline(folder):
    _require_tools_and_reads()
    subprocess.run([GERMLINE / "prepare.sh", folder], check=True)


def check_germline(folder, run):
    """`run` submits the pipeline, waits, and returns its jobs."""

    def ran():
        names = {job["name"] for job in run() if job["state"] != "skipped"}
        subprocess.run([GERMLINE / "plain-shell.sh", folder], check=True)
        assert vcf_records(folder / "results/joint/cohort.vcf") == vcf_records(folder / "plain/cohort.vcf")
        for patient in ("p1", "p2"):
            expected = (folder / f"plain/{patient}.somatic.txt").read_text()
            assert (folder / f"results/pair/{patient}/somatic.txt").read_text() == expected != ""
        assert not list(folder.glob("results/align/*/lane.bam"))
        return names

    assert len(ran()) == 1 + 4 + 8 + 4 + 3 + 1 + 4 + 2
    assert ran() == set()
    for mate in ("R1", "R2"):
        (folder / f"reads/n1_L2_{mate}.fq.gz").write_bytes(
            (folder / f"reads/n2_L1_{mate}.fq.gz").read_bytes()
        )
    assert ran() == {
        *("align/n1_L1", "align/n1_L2", "merge/n1", "call/chr1", "call/chr2", "call/chr3", "joint"),
        *("sample/t1", "sample/n1", "sample/t2", "sample/n2", "pair/p1", "pair/p2"),
    }
    assert ran() == set()
