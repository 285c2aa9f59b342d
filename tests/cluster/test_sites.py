"""Steps go where they fit, and nothing asks for what the site can never give."""

import json
import re

import pytest

from support.clusters import FAKE, REAL, on, open_site, until
from support.pilots import configure_pilots, pilots

MIB = 1 << 20

QUEUES = """
[[clusters.slurm.queues]]
name = "small"
[[clusters.slurm.queues]]
name = "main"
"""
THREE_STEPS = """
[[step]]
name = "named"
queue = "hidden"
run = "echo $SLURM_JOB_PARTITION > named"
[[step]]
name = "light"
mem = "100M"
time = "5m"
run = "echo $SLURM_JOB_PARTITION > light"
[[step]]
name = "heavy"
mem = "3G"
run = "echo $SLURM_JOB_PARTITION > heavy"
"""


def said(site, job):
    return site.jobfit("logs", job).stdout.strip()


@on("slurm")
def test_one_protocol_uses_three_queues_one_by_name_and_two_by_need(site):
    site.configure(QUEUES)
    site.write("p.toml", THREE_STEPS)
    site.submit("--wait", "--protocol", "p.toml", "--out", "o")
    places = [(site.home / "o/p" / name).read_text().strip() for name in ("named", "light", "heavy")]
    assert places == ["hidden", "small", "main"]


@on("slurm")
def test_what_no_queue_can_hold_is_refused_with_no_table(site):
    for options, words in (
        (("--cpus", "64"), "8 CPUs at most"),
        (("--queue", "short", "--time", "1h"), "queue short gives a job 1m at most"),
    ):
        assert words in site.jobfit("submit", "--cluster", "slurm", *options, "true", code=2).stderr
    assert site.submit_files() == []


@on("slurm")
def test_a_learned_time_is_cut_to_the_partitions_limit(site):
    site.configure(queue="small")
    for _ in range(2):
        site.submit("--wait", "--", "true")
    assert "#SBATCH --time=10\n" in site.submit_files()[1]


@on("slurm")
def test_a_job_that_can_never_start_is_withdrawn_and_says_why(site):
    # A partition that is named in a directive is one whose limits jobfit does not follow.
    site.configure(directives=["--partition=short"])
    (job,) = site.submit("--wait", "--time", "1h", "--", "true", code=1)
    assert site.job(job)["reason"] == "cannot-start" and "slurm says: Partition" in site.job(job)["detail"]
    assert site.queued() == []


@on("slurm")
def test_the_limits_are_asked_for_once_and_shown_by_doctor_and_init(site):
    calls = site.count_calls("sinfo")
    for _ in range(3):
        site.submit("--hold", "--", "true")
    assert calls() == 1
    found = " ".join(site.jobfit("doctor", code=None).stdout.split())
    assert "queue small: up to 10m, 2 CPUs, 2G" in found and "queue main (the default)" in found
    new = {"JOBFIT_CONFIG": str(site.home / "new.toml")}
    site.jobfit("config", "--init", env=new)
    written = (site.home / "new.toml").read_text()
    assert '# name = "small"\n# max_time = "10m"\n# max_cpus = 2\n' in written and "hidden" not in written
    site.jobfit("worker", "--stop")
    site.write("new.toml", re.sub(r"(?m)^# (\[\[clusters\.slurm|(?:name|max_\w+) = )", r"\1", written))
    site.submit("--wait", "--time", "5m", "--", "printenv", "SLURM_JOB_PARTITION", env=new)
    assert said(site, 4) == "small"


@on("slurm")
def test_thin_evidence_leaves_the_defaults_and_usage_gives_the_true_request(site):
    site.configure(cpus=4, mem="8G", time="20h")
    site.write("sim.py", "")
    for steps in (10, 600000):
        site.submit("--wait", "--", site.python, "sim.py", "--steps", steps)
    assert all(line in site.submit_files()[1] for line in ("task=4\n", "mem=8192M\n", "time=1200\n"))

    (kind,) = json.loads(site.jobfit("usage", "--json").stdout)["kinds"]
    site.submit("--wait", "--", site.python, "sim.py", "--steps", 600000)
    expected, asked = kind["next"], site.submit_files()[2]
    assert expected["cluster"] == "slurm" and f"time={expected['time_limit_s'] / 60:.0f}\n" in asked
    assert f"mem={expected['grant']['memory_bytes'] // MIB}M\n" in asked
    assert "next on slurm" in site.jobfit("usage").stdout


@on("slurm")
def test_a_step_that_takes_its_threads_gets_several(site):
    (job,) = site.submit("--wait", "--", "echo", "{ThreadN}")
    assert said(site, job) == "4"


@on("slurm")
def test_pilots_are_no_larger_than_the_nodes_and_their_idle_time_is_counted(site):
    configure_pilots(site, {"idle_exit": "2s", "queue": "small"})
    site.submit("--wait", "--sweep", "n=1,2", "-c", "echo {n} {ThreadN}")
    assert all("--time=10\n" in text and re.search("task=[12]\n", text) for text in site.submit_files())
    assert pilots(site)["partitions"][0]["most_per_job"]["cpus"] == 2

    def cost():
        (row,) = json.loads(site.jobfit("usage", "--json").stdout)["cost"]
        return row["core_hours"]["idle"] * 3600 >= 2 and row

    row = until(cost)
    assert row["core_hours"]["asked"] > row["core_hours"]["idle"] and row["memory_gib_hours"]["idle"] > 0
    site.jobfit("report", "-o", "r.html")
    assert all(
        "in idle pilots" in text for text in (site.jobfit("usage").stdout, (site.home / "r.html").read_text())
    )


@pytest.mark.slow
@on("pbs")
def test_cost_is_what_was_asked_for_times_the_time(site):
    (job,) = site.submit("--wait", "--cpus", 4, "--mem", "2G", "--", "sleep", "0.5")
    hours = site.attempts(job)[0]["duration_s"] / 3600
    (row,) = json.loads(site.jobfit("usage", "--json").stdout)["cost"]
    assert (row["core_hours"]["asked"], row["memory_gib_hours"]["asked"]) == pytest.approx(
        (4 * hours, 2 * hours)
    )
    assert row["core_hours"]["used"] < hours


@on("sge")
def test_a_steps_queue_and_directives_on_grid_engine(site):
    site.configure(queue="all.q")
    line = 'echo "$QUEUE ${MINE-}"'
    (usual,) = site.submit("--wait", "-c", line)
    own = ("--queue", "long.q", "--directive=-l long=true", "--directive=-v MINE=yes")
    (other,) = site.submit("--wait", *own, "-c", line)
    assert [said(site, job) for job in (usual, other)] == ["all.q", "long.q yes"]


@on("htcondor")
def test_a_steps_queue_and_directives_on_htcondor(site):
    site.configure('[[clusters.htcondor.queues]]\nname = "long"\ndirectives = [\'+JobFlavour = "week"\']')
    line = """grep -E '^(JobFlavour|JobPrio) ' "$_CONDOR_JOB_AD" | sort"""
    (job,) = site.submit("--wait", "--queue", "long", "--directive", "priority = 7", "-c", line)
    assert said(site, job) == 'JobFlavour = "week"\nJobPrio = 7'
    refusal = site.jobfit("submit", "--cluster", "htcondor", "--queue", "other", "true", code=2).stderr
    assert "HTCondor has no queues" in refusal


@on(*FAKE)
def test_a_steps_queue_wins_over_the_clusters(site):
    site.configure(queue="nosuch")
    site.submit("--wait", "--queue", "long", "--", "true")
    assert "nosuch" not in site.submit_files()[0]


@on("pbs")
def test_no_value_from_a_sheet_becomes_a_directive(site):
    site.write("s.csv", "sample,q\na,long\n")
    for option in ("--directive=-q {q}", "--queue={q}", "--directive=-q a\n#PBS -V", "--directive=-N mine"):
        site.jobfit("submit", "--cluster", "pbs", "--samples", "s.csv", option, "echo", "{sample}", code=2)
    assert site.status()["counts"] == {}


@on("pbs")
def test_a_dry_run_shows_the_files_of_a_step_with_a_cluster_of_its_own(site):
    site.write("p.toml", '[[step]]\nrun = "true"\n[[step]]\ncluster = "pbs"\nqueue = "long"\nrun = "false"')
    printed = site.jobfit("submit", "--dry-run", "--json", "--protocol", "p.toml").stdout
    (file,) = json.loads(printed)["submit_files"]
    assert "#PBS -q long\n" in file["text"]


@pytest.mark.timeout(600)
def test_slurms_own_records_name_the_step_and_its_failure():
    with open_site("slurm", accounting=True) as site:
        site.write("align.sh", "#!/bin/sh\n#SBATCH --mem=9G\nexit 3\n", 0o755)
        refusal = site.jobfit("submit", "--cluster", "slurm", "--wait", "./align.sh", code=3)
        assert "align.sh has #SBATCH lines" in refusal.stderr
        ask = ("sacct", "-nPX", "-j", site.attempts(1)[0]["cluster_id"], "-o", "JobName,State")
        until(lambda: re.fullmatch(r"align.sh-jf-\w+\|FAILED\n", site.run(*ask).stdout))


@pytest.mark.slow
@on("pbs", "torque")
def test_a_job_at_another_server_is_followed_and_cancelled_there(site):
    (site.queue / "server").write_text("far")
    (site.queue / "full").touch()
    (job,) = site.submit("--queue", "workq@far", "--", "true")
    until(lambda: "Insufficient amount" in (site.job(job)["detail"] or ""))
    site.jobfit("kill", job)
    assert site.queued() == []


@on("slurm")
def test_every_call_goes_to_the_cluster_that_slurm_names(site):
    site.wrap("sbatch", 'echo "$("$real" "$@");far"')
    for program in ("squeue", "scancel"):
        site.wrap(program, '[ "$1" = --clusters=far ] || exit 0\nshift\nexec "$real" "$@"')
    (job,) = site.submit("--directive=--begin=now+1hour", "--", "true")
    until(lambda: "BeginTime" in (site.job(job)["detail"] or ""))
    site.jobfit("kill", job)
    (site.home / "bin/squeue").unlink()
    assert site.queued() == []


@pytest.mark.slow
@on("lsf", "pbs")
def test_a_site_that_refuses_any_request_for_memory(site):
    (site.queue / "no-memory").touch()
    site.configure(memory_per="none")
    for _ in range(2):
        site.submit("--wait", "--", "true")


@pytest.mark.slow
@on("torque")
def test_torque_is_asked_for_the_virtual_size(site):
    (site.queue / "data-limit").touch()
    reserve = "import mmap, time; held = mmap.mmap(-1, 1500 << 20, mmap.MAP_PRIVATE); time.sleep(1)"
    for _ in range(2):
        site.submit("--wait", "--", site.python, "-c", reserve)
    assert int(re.search(r"mem=(\d+)mb", site.submit_files()[1])[1]) > 1500


@pytest.mark.slow
@on("pbs", "torque")
def test_qdel_by_hand_is_a_kill(site):
    (job,) = site.submit("--", "sleep", "600")
    site.until_state(job, "running")
    site.cancel_behind_jobfits_back()
    site.jobfit("wait", job, code=None)
    assert site.job(job)["state"] == "killed"


@on(*REAL)
def test_the_users_own_mpi_settings_reach_the_step(site):
    mine = {"SLURM_MPI_TYPE": "none", "SLURM_HINT": "nomultithread", "PMIX_MCA_gds": "hash"}
    (job,) = site.submit("--wait", "--", "printenv", *mine, env=mine)
    assert said(site, job).split() == list(mine.values())
