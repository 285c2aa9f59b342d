"""A refusal holds up only what was refused, and fails it only if it will never pass."""

import json
import re
from types import SimpleNamespace

import pytest

from jobfit.backends.batch.verdicts import judge_departure
from jobfit.formats.records import Exit, Record, Start
from jobfit.model.departures import Departure
from jobfit.model.plan import Need
from jobfit.schedulers.arrays import Size
from jobfit.settings.clusters import ClusterSettings
from support.clusters import on, until
from support.pilots import SMALL, configure_pilots

pytestmark = pytest.mark.slow


@on("pbs")
@pytest.mark.parametrize(
    ("switch", "words"), [("limit-long", "would exceed"), ("closed-long", "not enabled")]
)
def test_a_full_or_closed_queue_holds_up_no_other(site, switch, words):
    site.configure(poll="0.3s", max_jobs=3)
    (site.queue / switch).write_text("0")
    held = site.submit("--queue", "long", "--sweep", "n=1..3", "--", "echo", "{n}")
    until(lambda: words in (site.job(held[0])["detail"] or ""))
    site.submit("--wait", "--sweep", "n=1,2", "--", "echo", "{n}")
    assert site.status()["counts"] == {"done": 2, "waiting": 3}
    (site.queue / switch).unlink()
    site.jobfit("wait", *held)


@on("lsf")
def test_unknown_words_are_tried_again_and_are_final_only_if_they_stay(site):
    site.configure(poll="0.05s")
    words = "Request from non-LSF host rejected. Job not submitted.\n"
    (site.queue / "hiccups").write_text(words * 2)
    site.submit("--wait", "--sweep", "n=1..3", "--", "echo", "{n}")
    (site.queue / "hiccups").write_text(words * 7)
    jobs = site.submit("--wait", "--sweep", "n=4..6", "--", "echo", "{n}", code=1)
    assert {(site.job(job)["reason"], site.job(job)["detail"]) for job in jobs} == {
        ("cannot-start", f"bsub: {words.strip()}")
    }
    assert (site.queue / "hiccups").read_text() == words


@on("pbs")
def test_a_learned_time_that_is_refused_is_cut_and_a_declared_one_is_not(site):
    site.configure(time="6m")
    (site.queue / "max-time").write_text("600")
    for _ in range(3):
        site.submit("--wait", "--", "true")
    asked = [re.search(r"walltime=0+:(\d+)", text)[1] for text in site.submit_files()]
    assert asked == ["06", "12", "10", "10"]
    site.submit("--wait", "--time", "12m", "--", "true", code=1)


@on("pbs")
def test_one_miss_of_memory_resizes_the_siblings_that_still_wait(site):
    site.configure(mem="60M", poll="0.3s")
    # The stand-in runs four tasks of an array at once, so the others are pending when these die.
    site.write("hold.py", "import time; held = b'x' * (100 << 20); time.sleep(0.5)")
    jobs = site.submit("--wait", "--rerun", "--sweep", "n=1..16", "--", site.python, "hold.py", "{n}")
    assert sum(len(site.attempts(job)) - 1 for job in jobs) < len(jobs)


@on("pbs")
def test_the_submit_program_has_the_limits_of_the_submitter(site):
    site.wrap("qsub", 'ulimit -Ss >>"$HOME/stacks"; exec "$real" "$@"')
    wait, go = site.gate()
    site.run("bash", "-c", 'ulimit -Ss 4000; jobfit submit --cluster pbs -c "$0"', wait)
    site.run("bash", "-c", "ulimit -Ss 6000; jobfit submit --cluster pbs --wait true")
    go()
    assert (site.home / "stacks").read_text().split() == ["4000", "6000"]


PARTITIONS = {
    "main": (100, "Default=YES"),
    "denying": (500, "DenyAccounts=lab"),
    "special": (500, "AllowQos=vip"),
    "wide": (500, "MinNodes=16"),
    "whole": (500, "OverSubscribe=EXCLUSIVE"),
    "scavenger": (500, "PreemptMode=REQUEUE"),
    "bigmem": (900, "MinNodes=0 PreemptMode=OFF"),
}


@pytest.fixture
def dry_run(jobfit):
    """Plans a job for a Slurm that only tells of its partitions. Its usual nodes keep 4G for the system."""
    sinfo = "\n".join(
        f"{name}|2|8|{gb << 10}|{name}[01-02,7],x|(null)" for name, (gb, _) in PARTITIONS.items()
    )
    shown = "\n".join(
        f"PartitionName={n} MaxTime=1-00:00:00 State=UP {more}" for n, (_, more) in PARTITIONS.items()
    )
    jobfit.write("bin/sinfo", f"#!/bin/sh\necho '{sinfo}'", 0o755)
    script = (
        f"""case "$*" in *node*main01*) echo NodeName=main01 MemSpecLimit=4096 ;; *) echo '{shown}' ;; esac"""
    )
    programs = jobfit.write("bin/scontrol", f"#!/bin/sh\n{script}", 0o755).parent
    jobfit.env["PATH"] = f"{programs}:{jobfit.env['PATH']}"
    return lambda *options, **more: jobfit.run(
        "submit", "--cluster", "slurm", "--dry-run", "--json", *options, "true", **more
    )


@pytest.mark.parametrize(("mem", "partition"), [("96G", []), ("98G", ["bigmem"]), ("300G", ["bigmem"])])
def test_a_step_goes_to_no_partition_with_a_catch_even_before_the_first_submit(dry_run, mem, partition):
    (file,) = json.loads(dry_run("--mem", mem).stdout)["submit_files"]
    assert re.findall(r"--partition=(\w+)", file["text"]) == partition


def test_a_queue_or_a_card_that_is_not_there_is_refused_at_submit(dry_run):
    assert "has no queue shrot, only bigmem, denying" in dry_run("--queue", "shrot", code=2).stderr
    assert "has none on a node" in dry_run("--gpus", 1, code=2).stderr
    dry_run("--queue", "main,scavenger")


@on("pbs")
def test_many_short_steps_are_advised_once_to_use_pilots(site):
    many = ("submit", "--cluster", "pbs", "--hold", "--kind", "short", "--sweep", "n=1..100", "echo", "{n}")
    assert "pilots" not in site.jobfit(*many).stderr
    site.submit("--wait", "--kind", "short", "--", "echo", "0")
    assert ["[[clusters.pbs.pilots]]" in site.jobfit(*many).stderr for _ in range(2)] == [True, False]


@on("pbs")
def test_resuming_failures_names_the_command_for_killed_jobs(site):
    (job,) = site.submit("--hold", "--", "true")
    site.jobfit("kill", job)
    assert f"`jobfit resume {job}`" in site.jobfit("resume", "--failed").stderr


@pytest.mark.parametrize(("ran_s", "is_retried"), [(598, False), (60, True)])
def test_a_step_that_had_its_queues_longest_time_by_default_is_not_tried_again(ran_s, is_retried):
    settings = ClusterSettings("slurm", "slurm", max_time_s=600)
    record = Record(Start("node", "", 1, 1, 0.0, 0, ()), Exit(ran_s, stop="terminated"))
    step, departure = SimpleNamespace(need=Need()), Departure(ran_s + 30, True, "time")
    assert judge_departure(settings, step, Size(), record, departure, "").restartable == is_retried


@on("pbs")
def test_a_closed_queue_holds_up_no_other_partitions_pilots(site):
    configure_pilots(site, {**SMALL, "queue": "long", "max_total": 1}, {**SMALL, "queue": "workq"})
    (site.queue / "closed-long").touch()
    site.submit("--wait", "--cpus", 2, "--sweep", "n=1,2", "--", "echo", "{n}")
