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


def prepare_variants(folder):
    """Put the reads, the sheet and the protocol in `folder`. Returns the records that plain shell gives."""
    require("bwa", "samtools", "bcftools")
    if not Path("/usr/share/doc/bowtie2/examples/reads").is_dir():
        missing("bowtie2-examples")
    for script in ("prepare.sh", "plain-shell.sh"):
        subprocess.run([EXAMPLE / script, folder], check=True)
    shutil.copy(EXAMPLE / "call.toml", folder)
    expected = vcf_records(Path(folder, "plain", "merged.vcf"))
    assert len(expected) == 1 + 114
    return expected


def vcf_records(path):
    """With the line that names the samples."""
    return [line for line in Path(path).read_text().splitlines() if not line.startswith("##")]
