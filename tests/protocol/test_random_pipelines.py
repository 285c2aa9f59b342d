"""Seeded pipelines, edits, failures and kills, beside a model that works every result out from scratch."""

import hashlib
import itertools
import os
import random
import shutil
from typing import NamedTuple

import pytest

from support.cli import until
from support.stages import stage

SEEDS = int(os.environ.get("JOBFIT_TEST_SEEDS", "6"))
ROUNDS = 7
PERS = ([], ["sample"], ["sample", "lane"], ["sample", "lane"], ["chr"], ["sample", "chr"], ["lane"])
CHROMOSOMES = ("c1", "c2")
ARGUMENTS = ("--protocol", "p.toml", "--samples", "s.csv", "--out", "out", "--cpus", 0.3, "--mem", "20M")


class Stage(NamedTuple):
    name: str
    per: list
    sources: list
    only_lane: str | None
    reads_inputs: bool
    is_temp: bool
    digits: int
    """With one digit, a changed input often gives the same result."""
    version: int = 0

    def toml(self):
        files = [f"{{From:{name}/x||}}" for name in self.sources] + ["{All:f}"] * self.reads_inputs
        job = f"{self.name}/{{JobName}}" if self.per else self.name
        run = (
            f'echo {job} >> "$LEDGER"; test ! -e "$LEDGER.fails.{self.name}";'
            f" (echo {job} {self.version}; cat /dev/null {' '.join(files)}) | md5sum | cut -c-{self.digits}"
            f" > x"
        )
        when = self.only_lane and {"lane": self.only_lane}
        return stage(self.name, self.per, run, when=when, temp=["x"] * self.is_temp)


class StoredJob(NamedTuple):
    stage: Stage
    needs: list
    made_from: tuple
    result: str


class Project:
    def __init__(self, jobfit, seed):
        self.jobfit, self.random = jobfit, random.Random(seed)
        self.ledger = jobfit.write("../ledger", "")
        jobfit.env["LEDGER"] = str(self.ledger)
        self.inputs = {(f"s{n}", lane): "first\n" for n in (1, 2) for lane in ("L1", "L2")}
        self.stages = []
        chance = self.random.random
        for number in range(self.random.randint(3, 5)):
            sources = self.random.sample(
                [each.name for each in self.stages], min(number, self.random.randint(1, 2))
            )
            traits = ("L1" if chance() < 0.15 else None, not number or chance() < 0.3, chance() < 0.5)
            self.stages.append(
                Stage(f"st{number}", self.random.choice(PERS), sources, *traits, self.random.choice([1, 9]))
            )
        self.made_from = {}
        """This has, by job, what its result in OUT is known to have been made from."""

    def write(self):
        rows = "".join(f"{sample},{lane},{sample}{lane}.txt\n" for sample, lane in self.inputs)
        self.jobfit.write("s.csv", f"sample,lane,f\n{rows}")
        for (sample, lane), text in self.inputs.items():
            self.jobfit.write(f"{sample}{lane}.txt", text)  # Writing the same text again is no change.
        head = f"inputs = ['f']\nlists.chr = {list(CHROMOSOMES)}\n"
        self.jobfit.write("p.toml", head + "".join(each.toml() for each in self.stages))

    def from_scratch(self):
        rows = [
            {"sample": s, "lane": lane, "chr": c}
            for (s, lane), c in itertools.product(self.inputs, CHROMOSOMES)
        ]
        jobs, job_of = {}, {}
        for each in self.stages:
            groups = {}
            for number, row in enumerate(rows):
                if each.only_lane in (None, row["lane"]):
                    name = "/".join(filter(None, (each.name, "_".join(row[key] for key in each.per))))
                    groups.setdefault(name, []).append(number)
                    job_of[each.name, number] = name
            for name, numbers in groups.items():
                needs = list(
                    dict.fromkeys(filter(None, (job_of.get((s, n)) for s in each.sources for n in numbers)))
                )
                files = dict.fromkeys(
                    (rows[n]["sample"], rows[n]["lane"]) for n in numbers if each.reads_inputs
                )
                read = [(job, jobs[job].result) for job in needs] + [
                    (file, self.inputs[file]) for file in files
                ]
                text = f"{name} {each.version}\n" + "".join(content for _, content in read)
                result = hashlib.md5(text.encode()).hexdigest()[: each.digits] + "\n"
                jobs[name] = StoredJob(each, needs, (each.version, read), result)
        return jobs

    def edit(self):
        choose, number = self.random.choice, self.random.randrange(len(self.stages))
        what = choose(["input", "input", "command", "add", "drop", "remove", "nothing"])
        if what == "input":
            self.inputs[choose(list(self.inputs))] = f"{self.random.random()}\n"
        elif what == "command":
            self.stages[number] = self.stages[number]._replace(version=self.random.randrange(1, 99))
        elif what == "add":
            self.inputs.setdefault((choose(["s1", "s3"]), choose(["L1", "L3"])), "added\n")
        elif what == "drop" and len(self.inputs) > 2:
            del self.inputs[choose(list(self.inputs)[1:])]
        elif what == "remove" and self.made_from:
            del self.made_from[name := choose(sorted(self.made_from))]
            shutil.rmtree(self.jobfit.dir / "out" / name)

    def run(self):
        """Returns whether a job may have been cut off, and so have run twice."""
        jobfit, trouble = self.jobfit, self.random.choice([None, None, "failure", "kill", "worker"])
        flag = jobfit.base / f"ledger.fails.{self.random.choice(self.stages).name}"
        if trouble == "failure":
            flag.touch()
        ids = jobfit.submit(*ARGUMENTS)
        batch = ("--batch", jobfit.job(ids[0])["batch"])
        if trouble == "kill":
            jobfit.run("kill", *batch)
        elif trouble == "worker":
            until(lambda: jobfit.worker_pid() or jobfit.run("wait", *batch))
            jobfit.run("worker", "--stop")
        if jobfit.run("wait", *batch, code=None if trouble in ("failure", "kill") else 0).returncode == 0:
            flag.unlink(missing_ok=True)
            return False
        flag.unlink(missing_ok=True)
        if self.random.random() < 0.6:
            jobfit.run("resume", *batch)
            jobfit.run("wait", *batch)
        else:
            jobfit.submit("--wait", *ARGUMENTS)
        return True

    def check(self, was_cut_off):
        jobs, ran = self.from_scratch(), self.ledger.read_text().split()
        self.ledger.write_text("")
        for name, job in jobs.items():
            path = self.jobfit.dir / "out" / name / "x"
            if job.stage.is_temp:
                assert not path.exists() or name not in ran, f"{path} was not deleted"
            else:
                assert path.read_text() == job.result, name
            is_stale = self.made_from.get(name) != job.made_from
            is_needed = job.stage.is_temp and any(name in jobs[other].needs for other in ran)
            assert name in ran or not is_stale, f"{name} is stale"
            assert name not in ran or is_stale or is_needed, f"{name} ran with no cause"
            assert ran.count(name) <= 1 or was_cut_off or job.stage.is_temp, f"{name} ran twice"
            self.made_from[name] = job.made_from


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS))
def test_results_equal_a_run_from_scratch_and_nothing_runs_without_cause(jobfit, seed):
    project = Project(jobfit, seed)
    for _ in range(ROUNDS):
        project.write()
        project.check(project.run())
        project.edit()
