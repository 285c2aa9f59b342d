"""Tokens are planted by every route, and looked for in every output and every file."""

import json
import re
import stat

import pytest

from support.cli import PYTHON, until
from support.clusters import open_site
from support.pilots import SMALL, configure_pilots
from support.releases import SECOND_RELEASE, Installation

SECRET = rb"Zq81[A-Za-z]+|Horse[A-Za-z]+"
PLAIN = rb"plainword[a-z]+"
"""Nothing says that such a value is secret, so it may be shown, but it must not be kept."""
ANY = SECRET + b"|" + PLAIN
ENVIRONMENT = {"EXPORTED_TOKEN": "Zq81exported", "OTHER": "plainwordexported"}
PIPELINE = ("--protocol", "p.toml", "--samples", "sheet.csv", "--param", "password=Zq81param", "--out", "out")
PLAIN_COMMANDS = (
    ("--env", "API_TOKEN=Zq81env", "--env", "WORD=plainwordenv", "-c", 'echo "$API_TOKEN" >> got'),
    ("--", "./tool", "--token", "Zq81flag", "--api-key=Zq81joined", "Zq81exported", "plainwordargument"),
    ("--", "./mysql", "-uroot", "-pHorseBattery", "database"),
    ("--", "./tool", "-kplainwordjoined", "after"),
    ("--", "./docker", "login", "-p", "HorseLogin"),
    ("--kind", "k-{token}", "--sweep", "token=Zq81one,Zq81two", "--", "./tool", "{token}"),
    ("--samples", "placed.csv", "--", "./tool", "--token", "{t}"),
    ("--commands", "lines.sh"),
    ("--lines", "urls.txt", "--", "./tool", "{line}"),
)
SCRIPT = """
    import os, jobfit
    def ask(question, api_key="Zq81" + "default", style="plainword" + "default"):
        return {"settings": [api_key]}
    with jobfit.Executor() as pool:
        assert pool.submit(ask, "a").result() == {"settings": ["Zq81" + "default"]}
"""


def prepare(jobfit):
    jobfit.env.update(ENVIRONMENT)
    for name in ("tool", "mysql", "docker"):
        jobfit.write(name, f'#!/bin/sh\necho "$@" >> {jobfit.dir}/got\n', 0o755)
    jobfit.write("p.toml", '[[step]]\nrun = "../../tool {password} {secret} {url}; touch made"')
    jobfit.write("sheet.csv", "url,secret\nftp://me:Zq81url@host/a,Zq81cell\n")
    jobfit.write("lines.sh", f"./tool --password Zq81line\n./tool {'x' * 45} Zq81exported\n")
    jobfit.write("placed.csv", "sample,t\na,Zq81placed\n")
    jobfit.write("urls.txt", f"https://me:{'x' * 200}Zq81long@host/b\n")


def in_files(folder, pattern, mode=stat.S_IRUSR):
    """Finds the pattern in the names and the contents of the files that have that permission."""
    found = set()
    for path in folder.rglob("*"):
        data = path.read_bytes() if path.is_file() and path.stat().st_mode & mode else b""
        name = str(path.relative_to(folder))
        found.update((name, each) for each in re.findall(pattern, name.encode() + b" " + data))
    return found


def in_text(text, pattern):
    return re.findall(b".{0,40}(?:%s)" % pattern, text.encode())


def assert_nothing_is_shown(jobfit):
    ids = [job["id"] for job in jobfit.jobs()]
    for command in (
        *(["status", *more] for more in ([], ["--json"], ["--all"], [ids[-1]], [ids[-2]])),
        *(["results", "--all", *more] for more in ([], ["--csv"], ["--json"])),
        ["report", "--all", "--csv"],
    ):
        done = jobfit.run(*command)
        assert done.stdout and not in_text(done.stdout + done.stderr, SECRET), command
    for command in (["usage"], ["usage", "--json"], ["usage", "--export", "-", "--with-values"]):
        assert not in_text(jobfit.run(*command).stdout, ANY), command


@pytest.mark.slow
def test_no_secret_is_shown_or_outlives_clean_and_every_command_gets_its_own(jobfit):
    prepare(jobfit)
    jobfit.configure("[notify]\ncommand = 'cat >> told; env | grep ^JOBFIT_ >> told'")
    failing = ("--param", "token=Zq81failed", "-c", "echo no luck with {token} $EXPORTED_TOKEN >&2; exit 1")
    for arguments in (*PLAIN_COMMANDS, PIPELINE, failing):
        for form in ([], ["--json"]):
            done = jobfit.run("submit", "--dry-run", *form, *arguments)
            assert not in_text(done.stdout + done.stderr, SECRET)
    for arguments in (*PLAIN_COMMANDS, PIPELINE):
        jobfit.submit("--wait", *arguments, umask=0o022)
    jobfit.run(jobfit.write("ask.py", SCRIPT), program=PYTHON)
    jobfit.submit("--hold", "--", "./tool", "--token", "Zq81held")
    told = jobfit.run("run", *failing, code=1).stderr
    assert "no luck with *** ***" in jobfit.run("status", "last").stdout
    assert told.count("Zq81failed") <= 1  # A job's own output is passed on as it is.

    routes = "env flag joined exported one two placed line long param cell url".split()  # noqa: SIM905
    assert all(f"Zq81{route}" in jobfit.read("got") for route in routes)
    assert_nothing_is_shown(jobfit)
    jobfit.run("report", "--all", "-o", "report.html")
    assert "no luck" in jobfit.read("report.html") and not in_text(jobfit.read("report.html"), SECRET)
    assert not in_files(jobfit.dir / "out", SECRET, stat.S_IROTH)
    jobfit.run("kill", "--all")
    until(lambda: not jobfit.processes())
    assert "failed" in (jobfit.base / "home/told").read_text() and not in_files(jobfit.base / "home", SECRET)

    assert in_files(jobfit.state, ANY)
    jobfit.run("clean", "--all")
    assert not in_files(jobfit.state, ANY)
    assert jobfit.job(jobfit.submit_one("--wait", *PIPELINE))["state"] == "skipped"


@pytest.mark.slow
def test_clean_erases_a_job_while_the_worker_and_other_jobs_go_on(jobfit):
    gate = jobfit.gate()
    jobfit.configure(slots=2)
    jobfit.submit("--mem", "20M", "-c", gate.line)
    gate.wait()
    job = jobfit.submit_one("--wait", "--env", "A=Zq81env", "--", "true", "plainworda", env=ENVIRONMENT)
    jobfit.run("clean", job)
    assert jobfit.counts() == {"running": 1} and not in_files(jobfit.state, ANY)


@pytest.mark.slow
def test_clean_erases_what_hosts_have_told_each_other(jobfit):
    first, second = ({"env": {"JOBFIT_HOST": name}} for name in ("first", "second"))
    jobfit.submit("--hold", "--sweep", "n=1..200", "--", "true", **first)
    job = jobfit.submit_one("--wait", "--", "true", "plainworda", env={**first["env"], **ENVIRONMENT})
    jobfit.submit("--hold", "--sweep", "n=1..20", "--", "true", **first)
    jobfit.submit("--hold", "--", "true", **second)
    assert {name.split("/")[1] for name, _ in in_files(jobfit.state, PLAIN)} >= {"first", "second"}
    jobfit.run("clean", job, **first)
    assert jobfit.status(**second)["counts"] == {"held": 221}
    until(lambda: not jobfit.processes())
    assert not in_files(jobfit.state, ANY)


@pytest.mark.slow
@pytest.mark.parametrize("uses_pilots", [False, True])
def test_clean_erases_what_was_written_for_a_scheduler(uses_pilots):
    with open_site("pbs") as site:
        configure_pilots(site, {**SMALL, "idle_exit": "1s"}) if uses_pilots else site.configure()
        site.submit("--wait", "--env", "A=Zq81env", "--", "true", "plainworda", env=ENVIRONMENT)

        def is_erased():
            site.jobfit("clean", "--all")
            return not in_files(site.state, ANY)

        until(is_erased)


@pytest.mark.slow
@pytest.mark.parametrize("host", ["", "login1"])
def test_an_upgrade_takes_secrets_out_of_what_was_stored_and_keeps_what_was_learned(jobfit, host):
    prepare(jobfit)
    jobfit.env["JOBFIT_HOST"] = host
    old, commands = (
        {"program": Installation(SECOND_RELEASE).program},
        PLAIN_COMMANDS[:5] + PLAIN_COMMANDS[7:8],
    )
    for arguments in (*commands, ("--", "./mysql", "-uroot", "-pHorseStaple", "database")):
        jobfit.submit("--wait", *arguments, **old)
    held = jobfit.submit_one("--hold", "--", "./mysql", "-uroot", "-pHorseHeld", "database", **old)
    jobfit.run("usage", "--export", "old.json", "--with-values", **old)
    assert in_text(jobfit.read("old.json"), SECRET)

    def runs():
        return {
            kind["kind"]: kind["runs"] for kind in json.loads(jobfit.run("usage", "--json").stdout)["kinds"]
        }

    def latest_values(**options):
        kinds = json.loads(jobfit.run("usage", "--export", "-", "--with-values", **options).stdout)["kinds"]
        return {kind: each[-1]["values"] for kind, each in kinds.items()}

    assert_nothing_is_shown(jobfit)
    before, migrated = runs(), latest_values()
    assert before["mysql -p -u"] == 2
    elsewhere = {"env": {"JOBFIT_STATE_DIR": str(jobfit.base / "elsewhere")}}
    jobfit.run("usage", "--import", "old.json", **elsewhere)
    assert latest_values(**elsewhere) == migrated and not in_files(jobfit.base / "elsewhere", ANY)
    jobfit.run("usage", "--import", "old.json")
    assert runs() == before

    jobfit.run("release", held)
    jobfit.run("wait", held)
    assert "-pHorseHeld" in jobfit.read("got")
    for arguments in (*commands, ("--", "./mysql", "-uroot", "-pHorseStaple", "database")):
        jobfit.submit("--wait", *arguments)
    assert runs() == {kind: 2 * count + (kind == "mysql -p -u") for kind, count in before.items()}
    assert latest_values() == migrated
    jobfit.run("clean", "--all")
    until(lambda: not jobfit.processes())
    assert not in_files(jobfit.state, ANY)


def test_a_workspace_that_is_named_after_a_secret_already_keeps_its_results(jobfit):
    jobfit.write("p.toml", '[[step]]\nrun = "echo {token} >> ../../ran"')
    pipeline = ("--wait", "--protocol", "p.toml", "--sweep", "token=abc", "--out", "out")
    jobfit.submit(*pipeline)
    (workspace,) = jobfit.dir.glob("out/p__*")
    assert "abc" not in workspace.name
    workspace.rename(jobfit.dir / "out/p__token_abc")
    jobfit.submit(*pipeline)
    assert jobfit.read("ran") == "abc\n"


def test_names_that_only_sound_secret_are_shown(jobfit):
    values = {"max_tokens": "100", "tokenizer": "bert"}
    sweeps = (word for pair in values.items() for word in ("--sweep", "=".join(pair)))
    job = jobfit.job(jobfit.submit_one("--wait", *sweeps, "--", "true", "{max_tokens}", "--key", "chr1"))
    assert job["values"] == values and job["steps"][0]["command"] == "true 100 --key chr1"


def test_a_masked_line_that_is_pasted_back_is_refused(jobfit):
    refusal = jobfit.run("submit", "--param", "password=***", "--", "true", "{password}", code=2)
    assert "real value" in refusal.stderr


@pytest.mark.slow
def test_a_child_whose_kind_is_renamed_by_the_upgrade_does_not_run_again(jobfit):
    prepare(jobfit)
    installation = Installation(SECOND_RELEASE)
    jobfit.program = installation.program
    line = f"{installation.program} submit --child --wait -- ./mysql -pHorseChild; test -e mended"
    jobfit.configure(slots=2)
    jobfit.run("submit", "--wait", "--mem", "200M", "-c", line, code=1)
    until(lambda: not jobfit.processes())
    installation.install()
    jobfit.write("mended", "")
    jobfit.run("resume", "--wait", 1)
    assert jobfit.read("got") == "-pHorseChild\n"
