"""Any combination of options and step keys is refused at submit or comes to an end, with the worker alive.

The options come from click and the keys from the loader, so a new one fails here until it is given values.
JOBFIT_TEST_SEEDS says how many seeds to try.
"""

import json
import os
import random
import subprocess
import sys

import click
import pytest

from jobfit.cli.commands.submit import command
from jobfit.protocol.loader import _STEP_KEYS
from support.clusters import open_site, until
from support.pilots import configure_pilots

SEEDS = range(int(os.environ.get("JOBFIT_TEST_SEEDS", 1)))
LINES = [
    "true",
    "exit 3",
    "echo {ThreadN} {MemoryMB} >> x.tmp",
    "true & wait",
    "kill -9 $$",
    "no-such-program",
]
NEEDS = {
    "cpus": ["0.1", "1", "{n||1}"],
    "mem": ["30M", "2 * input + 30M"],
    "disk": ["1M", "0M"],
    "gpus": ["0", "1", "0.5", "a100:1"],
    "time": ["30s", "1h"],
    "nodes": ["1", "2"],
    "tasks": ["1", "2"],
    "queue": ["short"],
    "account": ["lab"],
    "checkpoint": ["USR1@5s", "TERM@5m"],
    "kind": ["one", "k{n||0}"],
    "conda": ["base"],
    "venv": [sys.prefix],
    "container": ["in.txt"],
    "cluster": ["local", "pbs"],
    "name": ["größe", "a b/c"],
}
WHAT_TO_RUN = {
    "--shell": LINES,
    "--commands": ["commands"],
    "--protocol": ["PROTOCOL"],
    "--call": ["work:run", "work:absent"],
}
OPTIONS = {
    **{f"--{key}": values for key, values in NEEDS.items()},
    **WHAT_TO_RUN,
    "--samples": ["sheet.csv"],
    "--files": ["*.txt"],
    "--lines": ["in.txt"],
    "--job-list": ["jobs.tsv"],
    "--sweep": ["n=1,2"],
    "--input": ["in.txt"],
    "--param": ["n=1"],
    "--param-string": ["m=1;"],
    "--ref": ["genome=in.txt"],
    "--env": ["A={Job}", "PATH="],
    "--cwd": ["sub"],
    "--out": ["OUT"],
    "--stdin": ["in.txt"],
    "--stdout": ["{Job}.out", "absent/{Job}.out"],
    "--stderr": ["{Job}.out", "/dev/null"],
    "--directive": ["-m n"],
    "--use": ["licence=1"],
    "--max-running": ["1"],
    "--priority": ["-1", "5"],
    "--after": ["1", "last"],
    "--after-any": ["last"],
    "--at": ["+1s"],
    "--group": ["g", "g=2"],
    "--delay": ["0.1s"],
    "--max-failures": ["1"],
    "--retries": ["0", "1"],
    "--retry-delay": ["0.1s"],
    "--nice": ["3"],
    "--unique": ["key"],
    "--skip-if-exists": ["in.txt", "absent"],
    "--skip-if": ["true", "false"],
    "--only": ["n=1"],
    "--until": ["first"],
    "--module": ["gcc"],
    "--python": [sys.executable],
}
KEYS = {
    **NEEDS,
    "run": LINES,
    "cpus": [0.1, 1, "{n||1}"],
    "nodes": [1, 2],
    "tasks": [1, 2],
    "retries": [0, 1],
    "use": [{"licence": 1}],
    "env": [{"A": "{Job}"}],
    "modules": [["gcc"]],
    "reads": [["*.txt"], ["{n||1}/absent"]],
    "temp": [["*.tmp"]],
    "directives": [["-m n"]],
    **{key: [True, False] for key in ("local", "rerun", "pipefail", "keep_partial", "observe")},
}
GOES_WITH = {"--python": "--call", "--out": "--protocol", "--only": "--protocol", "--until": "--protocol"}
FILES = {
    "in.txt": "1\n2\n",
    "sub/keep": "",
    "sheet.csv": "sample,dose\na,1\nb,2\n",
    "jobs.tsv": "1\tfirst\tin.txt\tm=1;\n",
    "commands": "true\nexit 1\n",
    "work.py": "def run(*arguments, **values):\n    return 1\n",
}


def words_by_option():
    """Returns every way in which each option is tried."""
    found = {}
    for option in (each for each in command.params if isinstance(each, click.Option)):
        flag = max(option.opts, key=len)
        if option.is_flag:
            found[flag] = [[word] for word in (flag, *option.secondary_opts)]
        else:
            found[flag] = [
                [f"{flag}={value}"] for value in getattr(option.type, "choices", ()) or OPTIONS[flag]
            ]
    return found


def values_by_key():
    """A key that is also an option with choices needs no entry."""
    choices = {option.name: list(getattr(option.type, "choices", ())) for option in command.params}
    return {key: choices.get(key) or KEYS[key] for key in _STEP_KEYS}


def test_every_option_and_step_key_has_values():
    assert OPTIONS.keys() <= words_by_option().keys() and KEYS.keys() <= values_by_key().keys()


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


def random_submission(site, chance, number, wanted, extras):
    """Returns the words of a submission that has the `wanted` option or key, and all that it has."""
    options, keys = words_by_option(), values_by_key()
    ways = [*WHAT_TO_RUN, "--barrier"]
    way = "--protocol" if wanted in keys else wanted if wanted in ways else GOES_WITH.get(wanted)
    way = way or chance.choice([*ways, "--protocol", "program"] if extras else ["program"])
    others = [each for each in (*options, *(keys if way == "--protocol" else ())) if each not in ways]
    chosen = {wanted, way, *chance.sample(others, extras)}
    if chosen & {"--checkpoint", "checkpoint"} and chance.random() < 0.8:
        chosen.add("--time")  # Without one, a cluster refuses it.
    words = [word for each in sorted(chosen & options.keys()) for word in chance.choice(options[each])]
    if way == "--protocol":
        step = {"run": chance.choice(LINES), "name": "first"}
        step |= {key: chance.choice(keys[key]) for key in sorted(chosen & keys.keys())}
        lines = "".join(f"{key} = {as_toml(value)}\n" for key, value in step.items())
        steps = f'[[step]]\n{lines}[[{chance.choice(["step", "gather"])}]]\nrun = "true"\n'
        stages = f'[lists]\nn = [1, 2]\n[[stage]]\nper = ["n"]\n{lines}'
        site.write(f"p{number}.toml", stages if wanted == "--only" else chance.choice([steps, stages]))
    words = [word.replace("PROTOCOL", f"p{number}.toml").replace("OUT", f"out{number}") for word in words]
    return [*words, *["--", "echo"] * (way == "program")], chosen


def submit(site, words):
    """Returns whether it was accepted. One that waits may have been held, by its own options."""
    with open(site.home / "said", "w") as said:
        process = site.popen("jobfit", "submit", *words, stdout=said, stderr=said)

    def has_returned():
        try:
            process.wait(1)
        except subprocess.TimeoutExpired:
            site.jobfit("release", "--all")
        return process.returncode is not None

    print(*words, sep="  ")
    until(has_returned)
    text = (site.home / "said").read_text()
    is_refused = "jobfit: error:" in text
    assert "Traceback" not in text and (process.returncode == 2 or not is_refused), text
    return not is_refused


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("where", ["here", "cluster", "pilots"])
def test_each_submission_is_refused_or_ends(where, seed):
    chance = random.Random(f"{where} {seed}")
    with open_site("pbs") as site:
        if where == "pilots":
            configure_pilots(site)
        clusters = (site.home / "config.toml").read_text()
        default = "local" if where == "here" else "pbs"
        pool = '[pool]\ncpus = 2\nmem = "1G"\nresources.licence = 1\n'
        site.write("config.toml", f'default_cluster = "{default}"\n{clusters}\n{pool}')
        for name, text in FILES.items():
            site.write(name, text)
        worker = site.popen("jobfit", "worker", stderr=subprocess.DEVNULL)
        until(site.worker_pid)
        site.jobfit("submit", "--barrier")

        everything = [*words_by_option(), *values_by_key()]
        accepted, number = set(), 0
        for wanted in chance.sample(everything, len(everything)):
            for extras in (5, 2, 0):
                if wanted not in accepted:
                    words, chosen = random_submission(site, chance, number := number + 1, wanted, extras)
                    accepted |= chosen if submit(site, words) else set()

        def unfinished():
            site.jobfit("release", "--all")
            return [job for job in site.status()["jobs"] if job["state"] in ("waiting", "held", "running")]

        try:
            until(lambda: worker.poll() is not None or not unfinished(), seconds=150)
        finally:
            print(*((job["id"], job["state"], job["detail"]) for job in unfinished()), sep="\n")
        log = (site.state / "hosts/local/worker.log").read_text()
        assert worker.poll() is None and "Traceback" not in log, log
        assert not [job for job in site.status()["jobs"] if "could not" in (job["detail"] or "")]
        # Some can only be refused, such as --child outside a job.
        print("never accepted:", set(everything) - accepted)
        assert len(accepted) > 0.9 * len(everything)


def test_a_share_of_a_gpu_is_refused_where_no_pilot_has_one():
    with open_site("pbs") as site:
        configure_pilots(site)
        said = site.jobfit("submit", "--cluster", "pbs", "--gpus", 0.5, "--", "true", code=2).stderr
        assert "can never start on pbs: it needs 1 GPU" in said
