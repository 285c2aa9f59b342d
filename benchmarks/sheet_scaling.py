"""How the time to submit a protocol over a sheet grows with its rows.

    python benchmarks/sheet_scaling.py

Ten times the rows should take at most 12 times as long. The exit code is 1 if they take longer.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOBFIT = Path(sys.executable).with_name("jobfit")
SIZES, ROUNDS, MOST = (10_000, 100_000), 3, 12
PROTOCOL = """
inputs = ["r1", "r2"]

[[step]]
run = "cat {InputFile} | sed 's/^/{sample} /' > {JobName}.txt"

[[step]]
run = "sort {LastOutput} > sorted.txt"

[[gather]]
run = "xargs cat < {List:Each:sorted.txt} > all.txt"
"""


def submit_s(rows: int) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "protocol.toml").write_text(PROTOCOL)
        (folder / "1.fq").touch()
        (folder / "2.fq").touch()
        (folder / "sheet.csv").write_text(
            "sample,r1,r2\n" + "".join(f"s{n},1.fq,2.fq\n" for n in range(rows))
        )
        env = {**os.environ, "JOBFIT_STATE_DIR": f"{name}/state", "JOBFIT_CONFIG": f"{name}/none.toml"}
        argv = [
            JOBFIT,
            "submit",
            "--no-worker",
            "--protocol",
            "protocol.toml",
            "--samples",
            "sheet.csv",
            "--out",
            "o",
        ]
        started_s = time.perf_counter()
        ids = subprocess.run(argv, cwd=folder, env=env, stdout=subprocess.PIPE, check=True).stdout.split()
        took_s = time.perf_counter() - started_s
    if len(ids) != rows + 1:
        sys.exit(f"{rows} rows and a gather gave {len(ids)} jobs")
    return took_s


def main() -> int:
    rounds = [[submit_s(rows) for rows in SIZES] for _ in range(ROUNDS)]
    best_s = [min(times) for times in zip(*rounds, strict=True)]
    for rows, took_s in zip(SIZES, best_s, strict=True):
        print(f"{rows:>7,} rows: {took_s:.2f} s (best of {ROUNDS})")
    ratio = best_s[1] / best_s[0]
    print(f"ratio: {ratio:.1f} (at most {MOST})")
    return int(ratio > MOST)


if __name__ == "__main__":
    sys.exit(main())
