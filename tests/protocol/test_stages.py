"""Stages: which jobs there are, what each reads, and what is wrong at submit."""

import json
import sqlite3

import pytest

from support.stages import ran, stage

SHEET = """
patient,sample,status,lane,control
p1,t1,tumour,L1,n1
p1,t1,tumour,L2,n1
p1,n1,normal,L1,
p2,t2,tumour,L1,n1
"""
ROWS = ("--samples", "s.csv")
LANES = stage("align", "sample lane", "echo {sample}{lane} > x")
SAMPLES = stage("merge", "sample", "cat {From:align/x} > x")


@pytest.fixture
def pipeline(jobfit):
    jobfit.write("s.csv", SHEET)
    return lambda *parts: jobfit.write("p.toml", "\n".join(parts))


def words(jobfit, path):
    return jobfit.read(f"out/{path}").split()


def test_groups_scatters_pairs_and_controls(jobfit, pipeline):
    pipeline(
        'lists.chr = ["c1", "c2"]',
        LANES,
        SAMPLES,
        stage("call", "chr", "(echo {chr}; cat {From:merge/x}) > x"),
        stage("joint", "", "cat {From:call/x} > x; echo {All:sample} {All:control} > all"),
        stage(
            "pair",
            "patient",
            "cat {From:merge[status=normal]/x||/dev/null} {From:merge[status=tumour]/*} > x",
        ),
        stage("chip", "sample", "echo {JobName} {From:merge[sample={control}]||none} > x"),
        stage("listed", "", "cp {List:From:merge/x} files; cp {List:All:lane} lanes"),
    )
    ran(jobfit, *ROWS)

    assert words(jobfit, "merge/t1/x") == ["t1L1", "t1L2"]
    everything = ["t1L1", "t1L2", "n1L1", "t2L1"]
    assert words(jobfit, "joint/x") == ["c1", *everything, "c2", *everything]
    assert words(jobfit, "joint/all") == ["t1", "n1", "t2", "n1"]
    assert (words(jobfit, "pair/p1/x"), words(jobfit, "pair/p2/x")) == (["n1L1", "t1L1", "t1L2"], ["t2L1"])
    assert words(jobfit, "chip/t2/x") == ["t2", f"{jobfit.dir}/out/merge/n1"]
    assert words(jobfit, "chip/n1/x") == ["n1", "none"]
    assert words(jobfit, "listed/files") == [
        f"{jobfit.dir}/out/merge/{name}/x" for name in ("t1", "n1", "t2")
    ]
    assert jobfit.read("out/listed/lanes") == "L1\nL2\n"
    job = jobfit.job(2)
    assert (job["name"], job["stage"], job["values"]) == (
        "align/t1_L2",
        "align",
        {"sample": "t1", "lane": "L2"},
    )


def test_a_sweep_joins_every_stage_downstream_until_one_goes_across(jobfit, pipeline):
    pipeline(
        stage("plain", "", "echo > x"),
        stage("trim", "patient", "cat {From:plain/x}; echo {patient}{q} > x"),
        stage("sum", "", "cat {From:trim/x} > x"),
        stage("best", "", "cat {From:sum/x} > x; echo {All:q} >> x", across=["q"]),
    )
    names = ran(jobfit, *ROWS, "--sweep", "q=1,2")
    assert names == ["plain", "trim/p1_1", "trim/p1_2", "trim/p2_1", "trim/p2_2", "sum/1", "sum/2", "best"]
    assert words(jobfit, "best/x") == ["p11", "p21", "p12", "p22", "1", "2"]


@pytest.mark.slow
def test_when_and_after_and_steps_of_a_stage(jobfit, pipeline):
    pipeline(
        stage("qc", "sample lane", "touch x", when={"lane": ["L2", "L3"]}),
        stage("all", "", "ls {From:qc/x}"),
        stage("next", "sample", None, after=["qc"], env={"WHO": "{sample}"}),
        '[[stage.step]]\nrun = "echo $WHO > a"\n[[stage.step]]\nrun = "cat {LastOutput} > b"',
    )
    done = jobfit.run("submit", "--hold", "--protocol", "p.toml", "--out", "out", *ROWS)
    assert "{From:qc} covers only some of the rows of all" in done.stderr
    jobfit.run("release", "3-5")
    jobfit.run("wait", "4-5")
    assert jobfit.job(3)["detail"] == "it waits for job 1"
    assert words(jobfit, "next/n1/b") == ["n1"]


@pytest.mark.slow
def test_a_job_starts_when_its_own_jobs_are_done_and_a_failure_blocks_only_what_needs_it(jobfit, pipeline):
    gate = jobfit.gate()
    line = f"if [ {{sample}} = t2 ]; then {gate.line}; test -e $HOME/mended; fi; echo > x"
    pipeline(
        stage("align", "sample lane", line, mem="20M", cpus=0.1),
        SAMPLES,
        stage("joint", "", "cat {From:merge/x}"),
    )
    jobfit.submit("--protocol", "p.toml", "--out", "out", *ROWS)
    jobfit.run("wait", "5-6")
    shown = jobfit.run("status").stdout
    assert [line.split()[:2] for line in shown.splitlines() if " 2/3" in line] == [["merge", "2/3"]]

    gate.open()
    jobfit.run("wait", "--all", code=1)
    assert [job["state"] for job in jobfit.jobs("4-8")] == ["failed", "done", "done", "blocked", "blocked"]
    assert "kept" in jobfit.run("clean", "--state", "done").stderr
    assert 'id="stages"' in jobfit.run("report", "-o", "-").stdout
    jobfit.write("../home/mended", "")
    jobfit.run("resume", "--failed", "--wait")
    assert jobfit.counts() == {"done": 8}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (stage("a", None, "true"), "stage a: per: say which values"),
        (
            stage("a", "smaple", "true"),
            "stage a: per: 'smaple' is no column, sweep, list or parameter. Did you mean",
        ),
        (
            stage("a", "sample", "echo {lane}"),
            "stage a: {lane} has several values in one job (s.csv, rows 2, 3)",
        ),
        (stage("a", "control", "true"), "stage a: control is empty in s.csv, row 4"),
        (stage("a", "", "true", when={"colour": "red"}), "stage a: when: 'colour' is no column"),
        (stage("a", "", "cat {From:b/x}") + stage("b", "", "true"), "does not come before it"),
        (stage("a", "", "true", after=["nothing"]), "stage a: there is no stage 'nothing'"),
        (
            LANES + stage("a", "sample", "cat {From:align[status=tumour]/x}"),
            "no job of the stage 'align' for a/n1",
        ),
        (LANES + stage("a", "", "cat {From:align[status]/x}"), "write a filter as [KEY=VALUE]"),
        (LANES + stage("a", "", "cat {From:align/../x}"), "leads out of its folder"),
        (LANES + stage("a", "", "cat {Each:x}"), "In a stage, use {From:"),
        (stage("a", "", "echo {nothing}"), "stage a: {nothing} has no value"),
        (LANES + LANES, "two stages are called 'align'"),
        (LANES + '[[step]]\nrun = "true"', "both [[stage]] and [[step]]"),
        ('[[step]]\nrun = "cat {From:a/x}"', "only be used in a [[stage]]"),
        (
            'lists.a = ["x_y", "x"]\nlists.b = ["z", "y_z"]\n' + stage("s", "a b", "true"),
            "both be called 'x_y_z'",
        ),
        ('lists.a = ["x", "x"]\n' + LANES, "given 2 times"),
    ],
)
def test_mistakes_are_found_at_submit(jobfit, pipeline, text, message):
    pipeline(text)
    rows = ROWS if "[[stage]]" in text else ()
    assert message in jobfit.run("submit", "--protocol", "p.toml", "--out", "out", *rows, code=2).stderr
    assert not (jobfit.dir / "out").exists()


def test_check_and_graph_need_no_sheet(jobfit, pipeline):
    pipeline(LANES, stage("merge", "sample", "tool {ref} {From:align[status=tumour]/x}"))
    assert "have to give: lane, ref, sample, status." in jobfit.run("protocol", "check", "p.toml").stdout
    assert jobfit.run("protocol", "graph", "p.toml").stdout.split() == [
        "align",
        "per",
        "sample,",
        "lane",
        "merge",
        "per",
        "sample",
        "needs",
        "align",
    ]
    assert "n0 -> n1" in jobfit.run("protocol", "graph", "p.toml", "--format", "dot").stdout
    assert "n0 --> n1" in jobfit.run("protocol", "graph", "p.toml", "--format", "mermaid").stdout
    for text, message in (
        (SAMPLES, "no stage 'align'"),
        ('[[step]]\nrun = "cat {LastOutput}"', "no step runs before"),
    ):
        pipeline(text)
        assert message in jobfit.run("protocol", "check", "p.toml", code=2).stderr


@pytest.mark.slow
def test_only_and_until_run_a_part_and_keep_what_the_rest_needs(jobfit, pipeline):
    pipeline(
        stage("index", "", "touch x"),
        stage("align", "sample lane", "cat {From:index/x} > x", temp=["x"]),
        SAMPLES,
        stage("joint", "", "cat {From:merge/x}"),
    )
    assert ran(jobfit, *ROWS, "--only", "sample=n1") == ["index", "align/n1_L1", "merge/n1"]
    assert ran(jobfit, *ROWS, "--until", "align") == ["align/t1_L1", "align/t1_L2", "align/t2_L1"]
    assert ran(jobfit, *ROWS) == ["merge/t1", "merge/t2", "joint"]
    assert not list(jobfit.dir.glob("out/align/*/x"))
    for option in (("--only", "sample=nobody"), ("--only", "smaple=t1"), ("--until", "algin")):
        assert option[0] in jobfit.run("submit", "--protocol", "p.toml", *ROWS, *option, code=2).stderr


@pytest.mark.slow
def test_only_and_until_for_steps(jobfit, pipeline):
    pipeline(
        '[[step]]\nname = "a"\nrun = "echo {n} > a"\ntemp = ["a"]',
        '[[step]]\nname = "b"\nrun = "cp a b"\ntemp = ["b"]',
        '[[gather]]\nname = "all"\nrun = "cat {Each:b} > all"',
    )
    sweep = ("--sweep", "n=1..3")
    assert ran(jobfit, *sweep, "--only", "n=2") == ["p__n_2"]
    assert ran(jobfit, *sweep, "--until", "a") == ["p__n_1", "p__n_3"]
    assert ran(jobfit, *sweep) == ["p__n_1", "p__n_3", "all"]
    assert [len(step["attempts"]) for step in jobfit.job(5)["steps"]] == [0, 1]
    assert (words(jobfit, "all"), list(jobfit.dir.glob("out/*/[ab]"))) == (["1", "2", "3"], [])


@pytest.mark.slow
def test_fewer_rows_say_what_they_replace_and_another_protocol_is_refused(jobfit, pipeline):
    pipeline(LANES, SAMPLES, stage("joint", "", "cat {From:merge/x} > x"))
    ran(jobfit, *ROWS)
    jobfit.write("s.csv", SHEET.replace("p2,t2,tumour,L1,n1\n", ""))
    arguments = ("run-local", "--protocol", "p.toml", "--out", "out", *ROWS)
    assert "merged results with ones that leave out align/t2_L1, merge/t2." in jobfit.run(*arguments).stderr
    assert "replaces" not in jobfit.run(*arguments).stderr

    pipeline('name = "other"', LANES)
    assert "the protocol 'p'" in jobfit.run(*arguments, code=2).stderr
    jobfit.run(*arguments, "--force")


def test_a_large_pipeline_has_a_short_dry_run_and_few_links(jobfit):
    jobfit.write("p.toml", stage("a", "n", "touch x") + stage("b", "m", "cat {From:a/x}", across=["n"]))
    arguments = ("--protocol", "p.toml", "--sweep", "n=1..300", "--sweep", "m=1..200")
    lines = jobfit.run("submit", "--dry-run", *arguments).stdout.splitlines()
    assert (lines[:2], len(lines) < 15) == (["# a  300 to run", "# b  200 to run"], True)

    jobfit.submit("--no-worker", *arguments)
    database = sqlite3.connect(jobfit.state / "hosts/local/queue.db")
    sizes = database.execute("SELECT (SELECT count(*) FROM edges), max(length(spec)) FROM jobs").fetchone()
    database.close()
    assert sizes[0] == 300
    assert sizes[1] < 200 + len(str(jobfit.dir))


@pytest.mark.slow
def test_rows_from_file_names_are_joined_on_what_they_share(jobfit):
    for name in ("b_L1", "a_L2", "a_L1"):
        for mate in "12":
            jobfit.write(f"fq/{name}_R{mate}.fq", f"{name}.{mate}\n")
    jobfit.write("s.csv", "sample,dose\na,1\nb,2")
    files = [f"--files=r{mate}=fq/{{sample}}_{{lane}}_R{mate}.fq" for mate in "12"]
    jobfit.write("p.toml", stage("a", "sample", "(echo {dose}; cat {All:r1} {All:r2}) > x"))
    assert ran(jobfit, *files, *ROWS) == ["a/a", "a/b"]
    assert words(jobfit, "a/a/x") == ["1", "a_L1.1", "a_L2.1", "a_L1.2", "a_L2.2"]

    def planned(*options):
        return json.loads(
            jobfit.run("submit", "--dry-run", "--json", *options, "--", "ls", "{InputFile}").stdout
        )["jobs"]

    assert [job["name"] for job in planned(*files)] == ["a_L1", "a_L2", "b_L1"]
    odd = jobfit.write("deep/er/it's; {odd} [1].fq", "")
    assert [(job["name"], job["values"]) for job in planned("--files", "deep/**/*.fq")] == [
        (odd.name, {"file": str(odd)})
    ]

    def refusal(*options):
        return jobfit.run("submit", *options, "--", "true", code=2).stderr

    assert "matches no file" in refusal("--files", "fq/*.bam")
    assert "in two ways: x=a_L1, y=R1 or x=a, y=L1_R1" in refusal("--files", "fq/{x}_{y}.fq")
    assert "two meanings" in refusal("--files", "fq/*", "--files", "deep/*")
    (jobfit.dir / "fq/a_L2_R2.fq").unlink()
    assert "sample=a, lane=L2, but" in refusal(*files)
    assert "a_L2_R1.fq has no partner" in refusal(*reversed(files))


def test_what_could_mix_results_unnoticed_gets_a_notice(jobfit, pipeline):
    jobfit.write("s.csv", SHEET.replace("p2,t2,tumour,L1,n1", "p2,t2,tumour,L1,N1"))
    chip = stage("chip", "sample", "test {v} = new; cat /dev/null {From:merge[sample={control}]/x||}")
    pipeline("params.v = 'old'", LANES, SAMPLES, chip, stage("end", "", "echo {v}\xa0{From:chip}"))
    said = jobfit.run("run-local", "--protocol", "p.toml", *ROWS, code=1).stderr
    assert "finds no job for the value of chip/t2 (N1)" in said
    assert "no-break space" in said
    assert "other jobs of end keep their {v}" in jobfit.run("resume", "--failed", "--param", "v=new").stderr


@pytest.mark.slow
def test_a_folder_that_is_handed_on_holds_no_old_results(jobfit, pipeline):
    for per, word in (("n", "oldest"), ("", "old"), ("", "new")):
        pipeline(
            "params.n = 1",
            stage("a", per, f"echo {word} > x.txt"),
            stage("b", "", "cat $(find {From:a} -name '*.txt') > y"),
        )
        ran(jobfit)
    assert (words(jobfit, "b/y"), words(jobfit, ".jobfit/aside/a/1/x.txt")) == (["new"], ["old"])


def test_resume_does_not_recreate_a_project_that_was_moved(jobfit):
    jobfit.write("a/p.toml", stage("a", "", "false"))
    ran(jobfit, cwd=jobfit.dir / "a", code=1)
    (jobfit.dir / "a").rename(jobfit.dir / "b")
    assert "submit again from its new place" in jobfit.run("resume", 1, code=2).stderr
    assert not (jobfit.dir / "a").exists()
