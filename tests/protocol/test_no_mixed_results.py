"""Merges never mix old with new, children count for their step, and stages leave each other alone."""

import pytest

from support.cli import until
from support.stages import ran, stage

PROTOCOL = ("--protocol", "p.toml", "--out", "out")


def words(jobfit, path):
    return (jobfit.dir / "out" / path).read_text().split()


def failure(jobfit, *arguments):
    return " ".join(jobfit.run("run-local", *PROTOCOL, *arguments, code=1).stderr.split())


@pytest.mark.slow
@pytest.mark.parametrize("source", ["make", "copy"])
def test_a_merge_of_two_versions_fails_and_resume_redoes_the_older(jobfit, source):
    jobfit.write("tool.sh", f". {jobfit.dir}/helper.sh")
    jobfit.write("helper.sh", "echo old")
    stages = [stage("make", "n", f"sh {jobfit.dir}/tool.sh > x"), stage("copy", "n", "cp {From:make/x} x")]
    jobfit.write("p.toml", "".join(stages) + stage("all", "", f"cat {{From:{source}/x}} > x", across=["n"]))
    ids = jobfit.submit(*PROTOCOL, "--sweep", "n=1,2", "--hold")
    jobfit.run("release", ids[0])
    jobfit.run("wait", ids[0])
    jobfit.write("helper.sh", "echo mended")
    jobfit.run("release", "--all")
    jobfit.run("wait", "--all", code=1)
    assert f"different versions of {jobfit.dir}/helper.sh" in jobfit.job(ids[-1])["detail"]

    jobfit.run("resume", ids[-1])
    jobfit.run("wait", "--all")
    assert words(jobfit, "all/x") == ["mended", "mended"]
    assert [len(jobfit.job(each)["steps"][0]["attempts"]) for each in ids[:2]] == [2, 1]


@pytest.mark.slow
def test_a_dropped_row_is_moved_aside_and_comes_back(jobfit):
    jobfit.write("p.toml", '[[step]]\nrun = "echo {s} > x"\n[[gather]]\nname = "all"\nrun = "cat */x > all"')
    ran(jobfit, "--sweep", "s=a,b,c")
    assert ran(jobfit, "--sweep", "s=a,b", "--only", "s=a") == []
    assert len(list(jobfit.dir.glob("out/*/x"))) == 3
    assert ran(jobfit, "--sweep", "s=a,b") == ["all"]
    assert words(jobfit, "all") == ["a", "b"]
    assert ran(jobfit, "--sweep", "s=a,b,c") == ["all"]
    assert words(jobfit, "all") == ["a", "b", "c"]


def test_a_row_stays_while_an_unfinished_job_needs_it(jobfit):
    jobfit.write("p.toml", '[[step]]\nrun = "echo {s} > x"\n[[gather]]\nrun = "cat */x > all"')
    ran(jobfit, "--sweep", "s=a,b")
    jobfit.submit(*PROTOCOL, "--sweep", "s=a,b", "--force", "--hold")
    assert "is still held" in jobfit.run("submit", *PROTOCOL, "--sweep", "s=a", code=2).stderr
    assert len(list(jobfit.dir.glob("out/*/x"))) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", ["echo more >> $d/fields", "echo more >> $d/fields; false", "sed -i s/base/more/ $d/fields"]
)
def test_changing_another_jobs_result_fails_and_that_job_makes_it_again(jobfit, change):
    create = stage("create", "", "mkdir db; echo base > db/fields")
    jobfit.write("p.toml", create + stage("update", "", f"d={{From:create/db}}; {change}", retries=2))
    assert "create/db/fields" in failure(jobfit)
    assert words(jobfit, "create/db/fields").count("more") == 1

    jobfit.write("p.toml", create + stage("update", "", "cp {From:create/db}/fields x; echo more >> x"))
    assert ran(jobfit) == ["create", "update"]
    assert words(jobfit, "update/x") == ["base", "more"]


@pytest.mark.slow
def test_an_index_beside_another_jobs_result_is_no_fault_and_goes_with_it(jobfit):
    use = "f={From:make/x}; test -e $f.index || cp $f $f.index; cat $f $f.index > y"
    jobfit.write("p.toml", stage("make", "", "echo {v} > x") + stage("use", "", use))
    ran(jobfit, "--param", "v=old")
    assert ran(jobfit, "--param", "v=old") == []
    ran(jobfit, "--param", "v=new")
    assert words(jobfit, "use/y") == ["new", "new"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "children",
    ["--protocol {dir}/each.toml --out parts", "-c 'mkdir -p parts/\\{n}; sh {dir}/tool.sh > parts/\\{n}/x'"],
    ids=["protocol", "plain"],
)
def test_what_children_read_and_wrote_counts_for_their_step(jobfit, children):
    jobfit.write("tool.sh", f". {jobfit.dir}/helper.sh")
    jobfit.write("helper.sh", "echo old")
    jobfit.write("each.toml", f'[[step]]\nrun = "sh {jobfit.dir}/tool.sh > x"')
    submit = f"jobfit submit --child --sweep n=1..{{count}} {children.replace('{dir}', str(jobfit.dir))}"
    jobfit.write("p.toml", stage("split", "", submit) + stage("all", "", "cat {From:split/parts/*/x} > x"))

    def result(count):
        return "split" in ran(jobfit, "--param", f"count={count}"), words(jobfit, "all/x")

    assert result(3) == (True, ["old"] * 3)
    assert result(3) == (False, ["old"] * 3)
    jobfit.write("helper.sh", "echo mended")
    assert result(3) == (True, ["mended"] * 3)
    min(jobfit.dir.glob("out/split/parts/*/x")).unlink()
    assert result(3) == (True, ["mended"] * 3)
    assert result(2) == (True, ["mended"] * 2)
    assert result(2) == (False, ["mended"] * 2)


@pytest.mark.slow
@pytest.mark.parametrize("merger", ["step", "stage"])
def test_children_that_read_two_versions_are_not_merged(jobfit, merger):
    jobfit.write("tool.sh", "echo old")
    jobfit.write("each.toml", f'[[step]]\nrun = "sh {jobfit.dir}/tool.sh > x; echo $WORD {{n}} >> x"')
    hold = jobfit.state / "hold"
    submit = (
        f"jobfit submit --child --sweep n=1,2 --protocol {jobfit.dir}/each.toml --out parts $(cat {hold})"
    )
    steps = f'[[step]]\nrun = "{submit}"\n[[step]]\nrun = "cat parts/*/x > ../all"'
    stages = stage("a", "", submit) + stage("b", "", "cat {From:a/parts/*/x} > ../all")
    jobfit.write("p.toml", steps if merger == "step" else stages)
    jobfit.env["WORD"] = "first"
    ids = jobfit.submit(*PROTOCOL, "--hold")
    hold.write_text("--hold")
    jobfit.run("release", "--all")
    until(lambda: jobfit.run("release", ids[-1] + 1, code=None).returncode == 0)
    jobfit.run("wait", ids[-1] + 1)
    jobfit.write("tool.sh", "echo mended")
    hold.write_text("")
    jobfit.run("release", "--all")
    jobfit.run("wait", ids[-1], code=1)
    assert f"different versions of {jobfit.dir}/tool.sh" in jobfit.job(ids[-1])["detail"]

    jobfit.run("resume", ids[-1])
    jobfit.run("wait", ids[-1])
    assert words(jobfit, "all") == ["mended", "first", "1", "mended", "first", "2"]
    assert ran(jobfit) == []
    jobfit.env["WORD"] = "second"
    ran(jobfit)
    assert words(jobfit, "all").count("second") == 2


@pytest.mark.slow
def test_a_later_step_may_remove_what_the_children_made(jobfit):
    jobfit.write("each.toml", '[[step]]\nrun = "echo {n} > x"')
    submit = f"jobfit submit --child --sweep n=1,2 --protocol {jobfit.dir}/each.toml --out parts"
    jobfit.write("p.toml", f'[[step]]\nrun = "{submit}"\n[[step]]\nrun = "cat parts/*/x > all; rm -r parts"')
    ran(jobfit)
    assert (ran(jobfit), words(jobfit, "p/all")) == ([], ["1", "2"])


@pytest.mark.slow
def test_a_search_of_the_results_counts_only_the_stages_before_it(jobfit):
    search = "find .. -name .jobfit -prune -o -name '*.txt' -print | sort | xargs cat > report"
    stages = [
        stage("qc", "s", "echo {s} > qc.txt"),
        stage("summary", "", search, after=["qc"], across=["s"]),
        stage("beside", "s", "cat {From:qc/qc.txt} > /dev/null; date +beside%N > a.txt"),
        stage("later", "", "cat {From:summary/report} | md5sum | cut -c-9 > sum.txt"),
    ]
    jobfit.write("p.toml", "".join(stages))
    for rows in ("a,b", "a,b,c", "a,c"):
        assert "summary" in ran(jobfit, "--sweep", f"s={rows}")
        assert [word for word in words(jobfit, "summary/report") if len(word) == 1] == rows.split(",")
        assert ran(jobfit, "--sweep", f"s={rows}") == []
