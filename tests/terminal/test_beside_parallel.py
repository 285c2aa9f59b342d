"""Everyday uses of GNU parallel, each run beside its jobfit line, with the same effects."""

import shutil
import statistics
import subprocess

import pytest

from support.tools import require

PAIRS = [
    ("parallel gzip ::: *.log", "jobfit run -f '*.log' gzip"),
    (
        "parallel 'sort {} > {.}.sorted' ::: *.txt",
        "jobfit run -f '*.txt' -c 'sort {file} > {file.stem}.sorted'",
    ),
    ("parallel cp {} backup/{/} ::: data/*.csv", "jobfit run -f 'data/*.csv' cp {file} backup/{file.name}"),
    (
        "parallel 'wc -l < {} > counts/{/.}.n' ::: data/*.csv",
        "jobfit run -f 'data/*.csv' -c 'wc -l < {file} > counts/{file.stem}.n'",
    ),
    ("find . -name '*.tmp' -print0 | parallel -0 rm", "find . -name '*.tmp' -print0 | jobfit run -0 rm"),
    ("parallel -a names.txt mkdir", "jobfit run -a names.txt mkdir"),
    ("cat urls.txt | parallel -j4 ./fetch", "cat urls.txt | jobfit run -a - -j4 ./fetch"),
    ("parallel < commands.txt", "jobfit run --commands commands.txt"),
    ("parallel -k echo ::: a b c", "jobfit run -k -s x=a,b,c echo {x}"),
    ("parallel --tag grep -c error ::: *.log", "jobfit run --tag -f '*.log' grep -c error"),
    (
        "parallel ./fit {1} {2} ::: small large ::: 1 2 3",
        "jobfit run -s a=small,large -s b=1..3 ./fit {a} {b}",
    ),
    ("seq -w 1 20 | parallel ./simulate", "seq -w 1 20 | jobfit run -a - ./simulate"),
    (
        "parallel --link ./align {1} {2} ::: *_R1.fq ::: *_R2.fq",
        "jobfit run -f a={s}_R1.fq -f b={s}_R2.fq ./align",
    ),
    (
        "parallel --colsep , --header : ./run {sample} {dose} :::: sheet.csv",
        "jobfit run --samples sheet.csv ./run {sample} {dose}",
    ),
    ("parallel --halt soon,fail=1 ./check ::: *.json", "jobfit run --max-failures 1 -f '*.json' ./check"),
    (
        "parallel --delay 2 --retries 3 ./fetch :::: urls.txt",
        "jobfit run --delay 2s --retries 2 -a urls.txt ./fetch",
    ),
    (
        "parallel --timeout 60 --nice 10 ./solve ::: *.cnf",
        "jobfit run --time 1m --nice 10 -f '*.cnf' ./solve",
    ),
    ("parallel --results out ./fit ::: 1 2 3", "jobfit run -s n=1..3 --stdout out/{n} ./fit {n}"),
]
FILES = {
    **dict.fromkeys(("a.log", "b c.log"), "error\nfine\nerror"),
    **dict.fromkeys(("data/x.csv", "data/y.z.csv", "old/it's.tmp", "b.tmp", "p.cnf", "q.cnf"), "2\n1\n"),
    **dict.fromkeys(("s_R1.fq", "s_R2.fq", "t_R1.fq", "t_R2.fq", "backup/kept", "counts/kept"), ""),
    **dict.fromkeys(("1.json", "2-bad.json", "3.json", "4.json"), ""),
    "names.txt": "one\ntwo words\n",
    "urls.txt": "u?a=1&b=2\nv#top\n",
    "commands.txt": "echo 1 > c1\necho 2 > c2\n",
    "sheet.csv": "sample,dose\ns1,0.5\ns2,2\n",
}
# It leaves a file named after its arguments. jobfit gives a file's whole path, and parallel the path as
# typed.
PROGRAM = """#!/bin/bash
name="$(basename "$0") ${*##*/}"
nice > "ran $name"
echo "$name"
[[ $name != *bad* ]]
"""


def effects(jobfit, name, line):
    for path, text in FILES.items():
        jobfit.write(f"{name}/{path}", text)
    for program in ("fetch", "fit", "simulate", "align", "run", "check", "solve"):
        jobfit.write(f"{name}/{program}", PROGRAM, mode=0o755)
    folder = jobfit.dir / name
    line = line.replace("--halt", "-j1 --halt").replace("--max-failures", "-j1 --max-failures")
    environment = {**jobfit.env, "PARALLEL": "--will-cite"}
    done = subprocess.run(["bash", "-c", line], cwd=folder, env=environment, capture_output=True, text=True)
    for stdout in folder.glob("out/1/*/stdout"):  # parallel has a folder for each job's output.
        (folder / "out" / f"{stdout.parent.name}.kept").write_text(stdout.read_text())
    if name == "parallel" and (folder / "out").exists():
        shutil.rmtree(folder / "out/1")
        for kept in folder.glob("out/*.kept"):
            kept.rename(kept.with_suffix(""))
    files = {
        str(path.relative_to(folder)): path.is_file() and path.suffix != ".gz" and path.read_text()
        for path in folder.rglob("*")
    }
    printed = (
        done.stdout.splitlines()
        if " -k " in line
        else sorted(done.stdout.splitlines())
        if "--tag" in line
        else []
    )
    return done.returncode, files, printed


@pytest.mark.parametrize(("theirs", "ours"), PAIRS, ids=[str(n) for n in range(1, len(PAIRS) + 1)])
def test_the_effects_are_the_same(jobfit, theirs, ours):
    require("parallel")
    expected = effects(jobfit, "parallel", theirs)
    assert expected != effects(jobfit, "nothing", "true")
    assert effects(jobfit, "jobfit", ours) == expected


def test_the_lines_are_not_much_longer():
    ratios = [
        len(ours.partition("jobfit ")[2]) / len(theirs.partition("parallel ")[2]) for theirs, ours in PAIRS
    ]
    assert statistics.median(ratios) <= 1.5
