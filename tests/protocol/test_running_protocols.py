"""Protocols, sheets and sweeps through the real queue."""

import csv
import random
import resource

import pytest


def steps(*runs):
    return "".join(f"[[step]]\nrun = '''{run}'''\n" for run in runs)


@pytest.mark.slow
def test_no_name_or_value_is_executed_or_leaves_out(jobfit):
    pieces = [
        "../",
        "/",
        "$(touch $HOME/ran)",
        "`touch $HOME/ran`",
        ";touch $HOME/ran;",
        "{Job}",
        *"'\"\\*. -é\n",
    ]
    rng = random.Random(2)
    names = ["007", "1E2", "a b", "../x", "../../x", "$(x)", ".", "..", ".jobfit", "/abs", "-n", "é" * 200]
    names += [f"{''.join(rng.choices(pieces, k=4)).strip()}{number}" for number in range(25)]
    source = jobfit.write("in $(touch ran) '.txt", "read")
    with open(jobfit.dir / "s.csv", "w", newline="") as file:
        csv.writer(file).writerows([("sample", "file"), *((name, source.name) for name in names)])
    jobfit.write(
        "p.toml",
        "inputs = ['file']\n"
        + steps(
            """printf '%s\\0' {sample} "{sample}" '{sample}' > ./{JobName}.a""", "cat {LastOutput} {file} > b"
        )
        + "[[gather]]\nrun = 'cat {Each:b} > all'",
    )
    before = set(jobfit.dir.iterdir())
    jobfit.run("submit", "--wait", "--protocol=p.toml", "--samples=s.csv", "--out=deep/out")
    assert jobfit.read("deep/out/all") == "".join(f"{name}\0" * 3 + "read" for name in names)
    assert {path.parent.parent for path in jobfit.base.rglob("*.a")} == {jobfit.dir / "deep/out"}
    assert set(jobfit.dir.iterdir()) - before == {jobfit.dir / "deep"}
    assert not list(jobfit.base.rglob("ran"))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a/b\nx\na_b", "s.csv, row 2 ('a/b') and s.csv, row 4 ('a_b') would both be called 'a_b'"),
        ("a\n../../x", "s.csv, row 3: step 1 (echo) would use"),
        ("a\n/x", "outside --out"),
    ],
)
def test_a_bad_last_row_queues_nothing(jobfit, rows, cause):
    jobfit.write("s.csv", f"sample\n{rows}\n")
    jobfit.write("p.toml", steps("echo > {sample}.txt"))
    assert cause in jobfit.run("submit", "--protocol=p.toml", "--samples=s.csv", "--out=o", code=2).stderr
    assert jobfit.jobs() == []
    assert not (jobfit.dir / "o").exists()


def test_an_output_placeholder_that_matches_nothing_lists_what_there_was(jobfit):
    jobfit.write("p.toml", steps("mkdir sub; touch a.sam sub/b.txt", "touch ran {Suffix:bam}"))
    job = jobfit.submit_one("--protocol=p.toml", "--out=o")
    jobfit.run("wait", job, code=1)
    assert "step 1 (mkdir) made a.sam, sub/b.txt" in " ".join(jobfit.run("status", job).stdout.split())
    assert not (jobfit.dir / "o/p/ran").exists()


@pytest.mark.slow
def test_history_waits_for_that_job(jobfit):
    gate = jobfit.gate()
    jobfit.write("first.toml", steps(f"{gate.line}; echo made > file"))
    jobfit.write("uploads/extra", "uploaded\n")
    jobfit.configure(f'folders.uploads = "{jobfit.dir}/uploads"')
    first = jobfit.submit_one("--protocol=first.toml")
    token = f"{{{{History:{first}-file}}}}"
    second = jobfit.submit_one("--input", token, "-c", f"cat {token} {{InputFile}} {{Uploaded:extra}}")
    jobfit.wait_for(second, "waiting", "dependency")
    gate.open()
    jobfit.run("wait", second)
    assert jobfit.run("logs", second).stdout == "made\nmade\nuploaded\n"
    assert "99" in jobfit.run("submit", "-c", "cat {History:99-file}", code=2).stderr


def test_threads_and_memory_come_from_the_grant(jobfit):
    job = jobfit.submit_one(
        "--wait", "--cpus=0.5", "--mem=100M", "--", "echo", "{ThreadN}", "{{MemoryMB}}", "{Job}"
    )
    assert jobfit.run("logs", job).stdout == f"1 100 {job}\n"


def test_skips_take_placeholders(jobfit):
    jobfit.write("a b-1", "old")
    jobfit.write("s.csv", "id\na b\nc\n")
    jobfit.submit(
        *("--wait", "--samples=s.csv", "--sweep=n=1..2", "--skip-if-exists={id}-{n}"),
        *("--skip-if=[ {id}{n} = c2 ]", "--stdout={id}-{n}", "--", "echo", "{JobName}"),
    )
    assert [job["state"] for job in jobfit.jobs()] == ["skipped", "done", "done", "skipped"]
    assert (jobfit.read("a b-1"), jobfit.read("a b-2")) == ("old", "a b__n_2\n")


def test_a_line_that_skips_the_shell_still_finds_functions_and_bare_scripts(jobfit):
    jobfit.write("bare", "echo script\n", 0o755)
    ids = jobfit.submit(
        "--wait", "--commands=-", input="./bare\ngreet\n", env={"BASH_FUNC_greet%%": "() { echo hi; }"}
    )
    assert [jobfit.run("logs", job).stdout for job in ids] == ["script\n", "hi\n"]


def test_a_script_longer_than_an_argument(jobfit):
    jobfit.write("p.toml", f"params.text = '{'x' * 200_000}'\n" + steps("printf %s {text} | wc -c"))
    assert jobfit.run("logs", jobfit.submit_one("--wait", "--protocol=p.toml")).stdout.split() == ["200000"]


def sparse(path, size):
    with open(path, "wb") as file:
        file.truncate(size)


LIMITS = {
    "sweep": (["--sweep=a=1..2000", "--sweep=b=1..1001", "--", "true"], None, "2,000,000 jobs"),
    "huge sweep": (["--sweep=a=1..999999999999999", "--", "true"], None, "2,000,000 jobs"),
    "rows": (["--samples=f", "--", "true"], "sample\n" + "a\n" * 2_000_001, "2,000,000 jobs"),
    "rows by sweep": (["--samples=f", "--sweep=a=1..1000001", "--", "true"], "id\na\nb\n", "2,000,000 jobs"),
    "lines": (["--commands=f"], "a\n" * 2_000_001, "2,000,000 jobs"),
    "sheet": (["--samples=f", "--", "true"], (512 << 20) + 1, "512 MiB"),
    "command file": (["--commands=f"], (512 << 20) + 1, "512 MiB"),
    "line": (["--commands=f"], "a" * (5 << 20), "4 MiB"),
    "protocol": (["--protocol=f"], 1 << 32, "4 MiB"),
    "steps": (["--protocol=f"], steps("true") * 1001, "1,000"),
}


@pytest.mark.slow
@pytest.mark.parametrize("limit", LIMITS)
def test_each_limit_is_refused_under_a_memory_cap(jobfit, limit):
    arguments, content, named = LIMITS[limit]
    if isinstance(content, int):
        sparse(jobfit.dir / "f", content)
    elif content:
        (jobfit.dir / "f").write_text(content)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (128 << 20, 128 << 20))

    assert named in jobfit.run("submit", *arguments, code=2, preexec_fn=cap).stderr


@pytest.mark.slow
@pytest.mark.parametrize("line", ["python3 tools/fit.py > out", "true; tools/fit.py"])
def test_a_script_that_a_step_will_not_find_is_pointed_out_before_it_fails(jobfit, line):
    jobfit.write("tools/fit.py", "")
    jobfit.write("p.toml", f'[[step]]\nrun = "{line}"')
    advice = 'Put script = "tools/fit.py" under [references]'
    assert advice in jobfit.run("protocol", "check", "p.toml").stderr
    assert advice in jobfit.run("submit", "--dry-run", "--protocol", "p.toml").stderr
    jobfit.write("p.toml", '[references]\nscript = "tools/fit.py"\n[[step]]\nrun = "python3 {script}"')
    line = ("run", "--protocol", "p.toml", "--out", "out")
    assert jobfit.run(*line).stderr == "" and "job 2 was skipped" in jobfit.run(*line).stderr
