"""How a scheduler's replies are read. What can't be read is unknown, and never an empty queue."""

import os
import re

import psutil
import pytest

from jobfit.model.table import Table
from jobfit.schedulers.adapters import ADAPTERS
from jobfit.schedulers.arrays import JobArray, NoAnswer, Size
from jobfit.schedulers.refusals import Refusal
from jobfit.schedulers.scheduler import Scheduler
from jobfit.settings.clusters import SCHEDULERS, read_cluster
from support.clusters import open_site, until

TOKEN = "jf-0123456789ab"
SUBMITTERS = {"slurm": "sbatch", "htcondor": "condor_submit", "lsf": "bsub"}
LISTERS = {"slurm": "squeue", "htcondor": "condor_q", "pbs": "qselect", "lsf": "bjobs"}


def replying(scheduler, program, script, environment=(), **keys):
    table = Table({"commands": {program: ["sh", "-c", 'eval "$SCRIPT"']}, **keys}, "config.toml")
    return Scheduler(
        read_cluster(scheduler, table), {"PATH": os.defpath, "SCRIPT": script, **dict(environment)}
    )


def printing(text):
    return f"cat <<'END'\n{text}\nEND"


def submission(folder, line="true", tasks=1, **size):
    return JobArray(TOKEN, str(folder / TOKEN), Size(**size), ("sh", "-c", line, "sh"), tasks)


@pytest.mark.parametrize(
    ("scheduler", "words", "kind"),
    [
        ("slurm", "Batch job submission failed: Invalid partition name specified", "final"),
        (
            "slurm",
            "QOSMaxWallDurationPerJobLimit Job violates accounting/QOS policy (job submit limit",
            "final",
        ),
        ("slurm", "AssocMaxSubmitJobLimit Job violates accounting/QOS policy (job submit limit", "limit"),
        ("slurm", "Batch job submission failed: Invalid job array specification", "limit"),
        ("slurm", "Unable to contact slurm controller (connect failure)", "down"),
        ("slurm", "Socket timed out on send/recv operation", None),
        ("htcondor", "Number of submitted jobs would exceed MAX_JOBS_PER_OWNER", "limit"),
        ("htcondor", "ERROR: Can't find address of local schedd", "down"),
        ("sge", "job rejected: only 50 jobs are allowed per user (current job count: 50)", "limit"),
        ("sge", "job rejected: the requested parallel environment smp does not exist", "final"),
        (
            "sge",
            "failed receiving gdi request response for mid=1 (got syncron message receive timeout error)",
            None,
        ),
        ("pbs", "would exceed queue generic's per-user limit of jobs in 'Q' state", "limit"),
        ("pbs", "Job exceeds queue and/or server resource limits", "final"),
        ("torque", "cannot connect to server head (errno=111)", "down"),
        ("lsf", "User <me>: Pending job threshold reached. Job not submitted.", "limit"),
        ("slurm", "Batch job submission failed: Protocol authentication error", "down"),
        ("slurm", "fatal: Unable to process configuration file", "unknown"),
        ("torque", "submit error (PBS_Server System error: server is shutting down)", "down"),
        ("lsf", "Request from non-LSF host rejected. Job not submitted.", "unknown"),
    ],
)
def test_a_failed_submission_keeps_the_schedulers_words_and_is_sorted(tmp_path, scheduler, words, kind):
    failing = replying(scheduler, SUBMITTERS.get(scheduler, "qsub"), f"exec >&2\n{printing(words)}\nexit 1")
    with pytest.raises(Refusal if kind else NoAnswer) as failure:
        failing.submit(submission(tmp_path))
    assert words in str(failure.value)
    assert getattr(failure.value, "kind", None) == kind


@pytest.mark.parametrize("script", ["echo Welcome", "echo 7; exit 1", "kill -9 $$"])
def test_an_unclear_reply_to_a_submission_is_no_answer(tmp_path, script):
    with pytest.raises(NoAnswer):
        replying("slurm", "sbatch", script).submit(submission(tmp_path))


def test_an_id_is_found_among_a_sites_chatter(tmp_path):
    chatty = replying("slurm", "sbatch", printing("You have 12 hours left\n31;big"))
    assert chatty.submit(submission(tmp_path, tasks=2)) == ["31_0;big", "31_1;big"]


def test_a_missing_program_is_a_final_refusal_with_the_remedy(tmp_path):
    with pytest.raises(Refusal, match=r"cannot run sbatch.*\[clusters.slurm.commands\]") as failure:
        Scheduler(read_cluster("slurm", Table({}, "")), {"PATH": str(tmp_path)}).submit(submission(tmp_path))
    assert failure.value.kind == "final"


@pytest.mark.slow
def test_a_program_that_hangs_is_ended_with_its_children(tmp_path):
    script = f"sleep 600 & echo $! >{tmp_path}/pid; echo retrying >&2; wait"
    with pytest.raises(NoAnswer, match="squeue gave no answer in 2s: retrying"):
        replying("slurm", "squeue", script, command_timeout="2s").queue()
    pid = int((tmp_path / "pid").read_text())
    until(lambda: pid not in {p.pid for p in psutil.process_iter(["status"]) if p.info["status"] != "zombie"})


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_failed_query_is_no_answer(scheduler):
    with pytest.raises(NoAnswer, match="no route"):
        replying(scheduler, LISTERS.get(scheduler, "qstat"), "echo no route >&2; exit 1").queue()


@pytest.mark.parametrize(
    ("scheduler", "text"),
    [("htcondor", '[{"ClusterId": 1'), ("sge", "<job_info><"), ("sge", "<comm_error/>"), ("lsf", "{}")],
)
def test_a_garbled_reply_is_no_answer(scheduler, text):
    with pytest.raises(NoAnswer):
        replying(scheduler, LISTERS.get(scheduler, "qstat"), printing(text)).queue()


def test_slurm_rows_are_read_among_other_jobs_odd_names():
    rows = f"""1|RUNNING|None|my|job
with a second line
2_[3-5:2%1]|CANCELLED|None|{TOKEN}
2_0|PENDING|JobHeldUser|{TOKEN}
2_1|PENDING|launch failed requeued held|{TOKEN}
2_2|OUT_OF_MEMORY|OutOfMemory|{TOKEN}
2_4|PENDING|ReqNodeNotAvail, \x1bReserved|{TOKEN}"""
    assert [task[1:] for task in replying("slurm", "squeue", printing(rows)).queue()] == [
        (3, "2_3", "ended", "CANCELLED", "cancelled"),
        (5, "2_5", "ended", "CANCELLED", "cancelled"),
        (0, "2_0", "held", "JobHeldUser", None),
        (1, "2_1", "stuck", "launch failed requeued held", "node"),
        (2, "2_2", "ended", "OUT_OF_MEMORY", "memory"),
        (4, "2_4", "pending", "ReqNodeNotAvail, Reserved", None),
    ]


@pytest.mark.parametrize(
    ("code", "reason", "state", "cause"),
    [
        (1, "via condor_hold", "held", None),
        (34, "Job has gone over cgroup limit", "stuck", "memory"),
        (26, "memory usage exceeded request_memory", "stuck", "memory"),
        (46, "The job exceeded allowed job duration", "stuck", "time"),
        (7, "Failed to open /home/memory/log-0", "stuck", "start"),
    ],
)
def test_htcondor_holds_are_told_apart(code, reason, state, cause):
    ad = f'"JobBatchName": "{TOKEN}", "JobStatus": 5, "HoldReasonCode": {code}, "HoldReason": "{reason}"'
    (task,) = replying("htcondor", "condor_q", printing(f'[{{"ClusterId": 4, "ProcId": 1, {ad}}}]')).queue()
    assert task == (TOKEN, 1, "4.1", state, reason, cause)


@pytest.mark.parametrize(
    ("keys", "size", "kept"),
    [
        ({}, {}, "ACCOUNT PARTITION QOS"),
        ({"queue": "main"}, {}, "ACCOUNT QOS"),
        ({"directives": ["#SBATCH -p main --acc=lab"]}, {}, "QOS"),
        ({}, {"queue": "main", "account": "lab"}, "QOS"),
        ({}, {"directives": ["-qlong"]}, "ACCOUNT PARTITION"),
    ],
)
def test_variables_that_would_override_a_directive_do_not_reach_sbatch(tmp_path, keys, size, kept):
    mine = {f"SBATCH_{name}": "mine" for name in ("MEM_PER_NODE", "ACCOUNT", "PARTITION", "QOS")}
    replying("slurm", "sbatch", "env >seen; echo 1", mine, **keys).submit(submission(tmp_path, **size))
    seen = re.findall(r"^SBATCH_(\w+)=", (tmp_path / TOKEN / "seen").read_text(), re.M)
    assert sorted(seen) == kept.split()


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["pbs", "torque"])
@pytest.mark.parametrize("forgetful", [False, True])
def test_a_kill_for_time_is_learned_from_history_or_else_from_the_log(scheduler, forgetful):
    with open_site(scheduler) as site:
        if forgetful:
            (site.queue / "forgetful").touch()
        cluster = Scheduler(read_cluster(scheduler, Table({}, "")), site.environment)
        slow = submission(site.home, '[ "$1" = 0 ] || sleep 600', tasks=2, time_s=3)
        ids = cluster.submit(slow)
        until(lambda: not site.queued())
        known = {task.id: task.cause for task in (*cluster.queue(), *cluster.history([slow]))}
        assert known == ({} if forgetful else {ids[0]: None, ids[1]: "time"})
        causes = [ADAPTERS[scheduler].cause_in(cluster.log_tail(slow, position)) for position in (0, 1)]
        assert causes == [None, "time"]


@pytest.mark.parametrize(
    ("word", "detail", "state", "cause"),
    [
        ("PENDING", "PartitionTimeLimit|short", "stuck", "start"),
        ("PENDING", "QOSMaxWallDurationPerJobLimit|main", "stuck", "start"),
        ("PENDING", "QOSMinGRES|gpu", "stuck", "start"),
        ("PENDING", "InvalidQOS|main", "stuck", "start"),
        ("PENDING", "Job's QOS not permitted to use this partition (a allows b not c)|a", "stuck", "start"),
        ("PENDING", "PartitionNodeLimit|main", "pending", None),
        ("PENDING", "InvalidAccount|main", "pending", None),
        ("PENDING", "PartitionTimeLimit|short,main", "pending", None),
        ("PENDING", "QOSMaxJobsPerUserLimit|main", "pending", None),
        ("PENDING", "job requeued in held state|main", "held", None),
        ("REQUEUE_HOLD", "None|main", "held", None),
    ],
)
def test_slurms_waits_are_told_apart(word, detail, state, cause):
    (task,) = replying("slurm", "squeue", printing(f"7|{word}|{detail}|{TOKEN}")).queue()
    assert (task.state, task.cause) == (state, cause)


@pytest.mark.parametrize(
    ("there", "state", "cause"),
    [("RUNNING", "running", None), ("TIMEOUT", "ended", "time"), (None, "running", None)],
)
def test_a_job_that_a_federations_other_cluster_took_has_its_state_there(there, state, cause):
    sibling = f"echo '7|{there}|None|main|{TOKEN}'" if there else "exit 1"
    script = f"echo '7|REVOKED|None|main|{TOKEN}'; case $* in *--sibling*) {sibling} ;; esac"
    (task,) = replying("slurm", "squeue", script).queue()
    assert (task.state, task.cause) == (state, cause)


@pytest.mark.parametrize(("code", "cause"), [(44, "time"), (46, "memory"), (52, "memory"), (25, "node")])
def test_univas_codes_are_mapped(tmp_path, code, cause):
    record = f"====\njobname {TOKEN}\njobnumber 7\ntaskid undefined\nfailed {code} : words\nru_wallclock 1"
    (task,) = replying("uge", "qacct", printing(record)).history([submission(tmp_path)])
    assert task.cause == cause
