import json
import os
import sqlite3
import time
from contextlib import closing

import pytest

from jobfit.formats.fleets import Fleet, Pilot, save_fleet
from jobfit.formats.layout import Layout
from jobfit.model.resources import Resources
from support.machines import mounted

DAY_S = 86400
TOKEN, OTHER_TOKEN = "jf-0123456789ab", "jf-ba9876543210"
GATHERING = """
    [[step]]
    run = "test ! -e ../../broken-{n}; echo {n} | tee n.txt"
    [[gather]]
    run = "cat {Each:n.txt} > all.txt"
"""


def sql(jobfit, statement, *values, host="local"):
    """For what would otherwise take a month, or a scheduler."""
    with closing(sqlite3.connect(jobfit.state / "hosts" / host / "queue.db", 60)) as database, database:
        return database.execute(statement, values).fetchall()


def run(jobfit, *args):
    jobfit.run("submit", "--wait", *args, code=None)


def clean(jobfit, *args, **options):
    return json.loads(jobfit.run("clean", "--json", *args, **options).stdout)


def ids(jobfit):
    return [job["id"] for job in jobfit.jobs()]


def files(jobfit):
    return sorted(path.name for path in jobfit.state.glob("attempts/*/*"))


def make_old(path, days):
    os.utime(path, (time.time() - days * DAY_S,) * 2)
    return path


@pytest.mark.slow
def test_by_default_it_removes_what_ended_a_month_ago(jobfit):
    run(jobfit, "--sweep", "n=1..3", "--", "echo", "{n}")
    sql(jobfit, "UPDATE jobs SET ended_at = ended_at - ? * (41 - id * 10)", DAY_S)
    assert "removed 1 job (1 done), with 2 files (" in jobfit.run("clean").stderr
    assert (ids(jobfit), files(jobfit)) == ([2, 3], ["2.1", "2.1.out", "3.1", "3.1.out"])
    assert "no such job that ended over 30d ago" in jobfit.run("clean").stderr
    assert clean(jobfit, "--older-than", "14d")["ids"] == [[2, 2]]
    assert jobfit.counts() == {"done": 1}


@pytest.mark.slow
def test_jobs_are_chosen_by_state_batch_or_id(jobfit):
    run(jobfit, "--sweep", "code=0,1,00", "-c", "exit {code}")
    run(jobfit, "--sweep", "code=0,1", "-c", "exit {code}")
    assert clean(jobfit, "--state", "done", "--batch", 1)["ids"] == [[1, 1], [3, 3]]
    assert clean(jobfit, "--state", "failed", "--older-than", "1h")["ids"] == []
    assert clean(jobfit, 5)["counts"] == {"failed": 1}
    assert ids(jobfit) == [2, 4]
    assert "there is no job 5" in jobfit.run("clean", 5, code=2).stderr
    jobfit.run("clean", "--state", "running", code=2)


@pytest.mark.slow
def test_a_dry_run_says_what_the_real_one_does(jobfit):
    run(jobfit, "--sweep", "n=1,2", "--", "echo", "{n}")
    before = jobfit.jobs(), files(jobfit)
    dry = clean(jobfit, "--all", "--dry-run")
    assert (jobfit.jobs(), files(jobfit)) == before
    assert clean(jobfit, "--all") == {**dry, "dry_run": False}
    assert (dry["files"], ids(jobfit), files(jobfit)) == (4, [], [])


def test_it_does_not_create_a_state_directory(jobfit):
    assert clean(jobfit, "--all")["ids"] == []
    assert not jobfit.state.exists()


@pytest.mark.slow
def test_results_and_what_was_learned_stay_and_nothing_else(jobfit):
    submit = ["--protocol", jobfit.write("p.toml", GATHERING), "--sweep", "n=1,2", "--out", "out"]
    run(jobfit, *submit)
    run(jobfit, "--after", 3, "--stdout", "mine.txt", "--", "echo", "mine")
    kinds = json.loads(jobfit.run("usage", "--json").stdout)["kinds"]
    results = sorted(jobfit.dir.rglob("*"))
    clean(jobfit, "--all")
    assert sorted(jobfit.dir.rglob("*")) == results
    assert json.loads(jobfit.run("usage", "--json").stdout)["kinds"] == kinds
    for table in ("jobs", "attempts", "batches", "documents", "lanes", "gates", "edges"):
        assert sql(jobfit, f"SELECT * FROM {table}") == [], table
    assert jobfit.submit("--wait", *submit) == [5, 6, 7]
    assert jobfit.counts() == {"skipped": 3}


@pytest.mark.slow
def test_a_running_worker_carries_on_with_what_was_dropped_and_stored_anew(jobfit):
    gate = jobfit.gate()
    running = jobfit.submit_one("-c", f"echo begun; {gate.line}")
    gate.wait()
    run(jobfit, "--", "true")
    assert clean(jobfit, "--all")["ids"] == [[2, 2]]
    assert jobfit.submit("--wait", "--", "true") == [3]
    gate.open()
    jobfit.run("wait", running)
    assert jobfit.run("logs", running).stdout == "begun\n"


@pytest.mark.slow
def test_a_job_stays_while_another_needs_its_folder(jobfit):
    run(jobfit, "-c", "echo made > made.txt")
    later = jobfit.submit_one("--hold", "--", "cat", "{History:1-made.txt}")
    assert "kept 1: other jobs need them" in jobfit.run("clean", "--all").stderr
    jobfit.run("release", later)
    jobfit.run("wait", later)
    assert jobfit.run("logs", later).stdout == "made\n"
    assert clean(jobfit, 1)["ids"] == [[1, 1]]


@pytest.mark.slow
def test_a_blocked_job_keeps_the_whole_chain_that_could_free_it(jobfit):
    run(jobfit, "--", "true")
    run(jobfit, "--after", 1, "--", "test", "-e", "mended")
    run(jobfit, "--after", 2, "--", "true")
    assert clean(jobfit, "--all")["kept"] == {"needed": [[1, 2]]}
    jobfit.write("mended", "")
    jobfit.run("resume", "--wait", 2)
    assert jobfit.counts() == {"done": 3}


def test_killing_a_blocked_job_lets_its_chain_go(jobfit):
    run(jobfit, "--", "false")
    run(jobfit, "--after", 1, "--", "true")
    jobfit.run("kill", 2)
    assert clean(jobfit, "--all")["ids"] == [[1, 2]]


@pytest.mark.slow
def test_a_batch_with_a_gather_goes_whole_or_not_at_all(jobfit):
    broken = jobfit.write("broken-2", "")
    run(jobfit, "--protocol", jobfit.write("p.toml", GATHERING), "--sweep", "n=1..3", "--out", "out")
    assert clean(jobfit, "--all")["ids"] == []
    broken.unlink()
    jobfit.run("resume", "--wait", 2)
    assert jobfit.read("out/all.txt") == "1\n2\n3\n"
    assert clean(jobfit, "1-3")["ids"] == clean(jobfit, 4)["ids"] == []
    assert clean(jobfit, "--batch", 1)["ids"] == [[1, 4]]


@pytest.mark.slow
def test_children_stay_while_their_parent_may_run_again(jobfit):
    run(jobfit, "-c", "jobfit submit --child -c 'echo ran >> runs'; test -e mended")
    jobfit.wait_for(2, "done")
    assert clean(jobfit, "--state", "done")["kept"] == {"needed": [[2, 2]]}
    jobfit.write("mended", "")
    jobfit.run("resume", "--wait", 1)
    assert jobfit.read("runs") == "ran\n"


def test_a_failed_jobs_file_is_still_no_reason_to_skip(jobfit):
    run(jobfit, "--skip-if-exists", "result", "-c", "echo half > result; false")
    clean(jobfit, "--all")
    run(jobfit, "--skip-if-exists", "result", "-c", "echo whole > result")
    assert jobfit.read("result") == "whole\n"


def test_only_the_logs_can_be_removed(jobfit):
    run(jobfit, "-c", "echo out; echo err >&2; test -e mended")
    assert clean(jobfit, "--logs-only", "--all")["freed_bytes"] == 8
    assert files(jobfit) == ["1.1"]
    jobfit.write("mended", "")
    jobfit.run("resume", "--wait", 1)


def test_it_makes_room_on_a_full_disk(jobfit):
    with mounted(jobfit.state, "-t", "tmpfs", "-o", "size=4m", "small"):
        jobfit.submit("--no-worker", "--", "head", "-c", "2000000", "/dev/zero")
        jobfit.run("worker", "--exit-when-idle")
        with pytest.raises(OSError, match="No space"):
            (jobfit.state / "filler").write_bytes(bytes(4 << 20))
        assert clean(jobfit, "--all", "--logs-only")["freed_bytes"] == 2000000
        assert clean(jobfit, "--all")["ids"] == [[1, 1]]
        jobfit.end_processes()


def test_an_interrupted_clean_is_finished_by_the_next(jobfit):
    run(jobfit, "--", "echo", "hello")
    sql(jobfit, "DELETE FROM jobs")
    sql(jobfit, "REPLACE INTO meta VALUES ('cleaned', '[[[[1, 1]], 0, []]]')")
    assert clean(jobfit)["files"] == 2
    assert files(jobfit) == []


@pytest.mark.slow
def test_the_database_shrinks(jobfit):
    jobfit.submit("--no-worker", "--sweep", "n=1..20000", "--", "echo", "{n}")
    jobfit.run("kill", "--all")
    database = jobfit.state / "hosts/local/queue.db"
    before = database.stat().st_size
    clean(jobfit, "--all")
    assert database.stat().st_size < before / 4


def test_stray_drafts_and_spent_submissions_go_once_they_are_old(jobfit):
    run(jobfit, "--", "true")
    old, new = (jobfit.record(1).with_suffix(f".1.{name}.draft") for name in ("aa", "bb"))
    folders = [jobfit.state / "hosts/local/submissions" / name for name in (TOKEN, OTHER_TOKEN, "notes")]
    for path in (old, new, *(folder / "job.sh" for folder in folders)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    for path in (old, folders[0], folders[2]):
        make_old(path, 31)
    assert clean(jobfit)["files"] == 2
    assert [path.exists() for path in (old, new, *folders)] == [False, True, False, True, True]


@pytest.fixture
def ran_on_a_cluster(jobfit):
    jobfit.submit("--no-worker", "--", "echo", "hello")
    jobfit.run("worker", "--exit-when-idle")
    sql(jobfit, "UPDATE batches SET cluster = 'hpc'")


def test_a_job_stays_while_a_scheduler_could_start_its_task_again(jobfit, ran_on_a_cluster):
    columns = "token, cluster, environment, size, attempts, standing, departures"
    row = "?, 'hpc', (SELECT environment FROM batches), '{}', '[[1, 1]]', 'accepted', '{}'"
    sql(jobfit, f"INSERT INTO submissions ({columns}) VALUES ({row})", TOKEN)
    (folder := jobfit.state / "hosts/local/submissions" / TOKEN).mkdir(parents=True)
    make_old(folder, 31)
    assert clean(jobfit, "--all")["kept"] == {"on-cluster": [[1, 1]]}
    assert folder.exists()
    assert "1.1" in files(jobfit)


@pytest.mark.slow
def test_a_record_outlasts_the_pilots_that_may_have_seen_its_offer(jobfit, ran_on_a_cluster):
    layout = Layout(str(jobfit.state), "local", "here", True)
    ((environment,),) = sql(jobfit, "SELECT environment FROM batches")
    shape = Resources(millicpus=1000)
    save_fleet(layout, Fleet("hpc", [Pilot(TOKEN, 0, "main", shape)], environment=environment))
    clean(jobfit, "--all")
    assert (ids(jobfit), files(jobfit)) == ([], ["1.1"])
    assert sql(jobfit, "SELECT id FROM documents") == []
    save_fleet(layout, Fleet("hpc", [Pilot(OTHER_TOKEN, 0, "main", shape)]))
    clean(jobfit)
    assert files(jobfit) == []


@pytest.mark.slow
def test_each_host_removes_its_own_jobs_and_leaves_recent_records(jobfit):
    one, two = {"JOBFIT_HOST": "one"}, {"JOBFIT_HOST": "two"}
    recent, old = jobfit.submit("--wait", "--sweep", "n=1,2", "--", "echo", "{n}", env=one)
    theirs = jobfit.submit_one("--wait", "--", "echo", "theirs", env=two)
    sql(jobfit, "UPDATE jobs SET ended_at = ended_at - ? WHERE id = ?", 2 * DAY_S, old, host="one")
    assert clean(jobfit, "--all", env=one)["ids"] == [[recent, old]]
    assert files(jobfit) == [f"{recent}.1", f"{theirs}.1", f"{theirs}.1.out"]
    for host in (one, two):
        assert [job["id"] for job in jobfit.status(env=host)["jobs"]] == [theirs]


@pytest.mark.slow
def test_a_job_that_changed_hosts_keeps_its_records(jobfit):
    one, two = {"JOBFIT_HOST": "one"}, {"JOBFIT_HOST": "two"}
    jobfit.run("submit", "--wait", "-c", "echo tried; test -e mended", env=one, code=1)
    jobfit.write("mended", "")
    jobfit.run("resume", "--wait", 1, env=two)
    sql(jobfit, "UPDATE jobs SET ended_at = ended_at - ?", 40 * DAY_S, host="two")
    assert clean(jobfit, env=two)["ids"] == [[1, 1]]
    assert files(jobfit) == ["1.1", "1.2", "1.3"]
