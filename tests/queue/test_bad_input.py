"""One clear message that names the cause, no traceback, and nothing half-queued."""

import os

import pytest

GOOD = '[[step]]\nname = "a"\nrun = "echo {sample}"\n'
FILES = {
    "good.toml": GOOD,
    "inputs.toml": 'inputs = ["r1"]\n' + GOOD,
    "syntax.toml": '[[step]]\nname = "a\n',
    "key.toml": GOOD + "cpu = 2\n",
    "unknown.toml": '[[step]]\nname = "a"\nrun = "echo {smaple}"\n',
    "sheet.csv": "sample\na\nb\n",
    "late.csv": "sample,r1\na,sheet.csv\nb,absent.fq\n",
    "twice.csv": "sample\na\nb\na\n",
    "taken/thesis.txt": "mine",
}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("submit", "--protocol"),
        ("submit -c true -- true", "one"),
        ("submit --bogus -- true", "--bogus"),
        ("submit --mem 2 -- true", "2G"),
        ("submit --mem lots -- true", "lots"),
        ("submit --mem 0M -- true", "--mem"),
        ("submit --cpus 0 -- true", "--cpus"),
        ("submit --cpus nan -- true", "--cpus"),
        ("submit --time 90 -- true", "90m"),
        ("submit --use db=x -- true", "db=x"),
        ("submit -j 0 -- true", "--max-running"),
        ("submit --priority 99999999999999999999 -- true", "--priority"),
        ("submit --env NOVALUE -- true", "NOVALUE"),
        ("submit --sweep n -- true", "--sweep"),
        ("submit --sweep a=1..2000 --sweep b=1..2000 -- true", "2,000,000"),
        ("submit --after 7 -- true", "no job 7"),
        ("submit --after x -- true", "'x'"),
        ("submit --cwd absent -- true", "absent"),
        ("submit --input absent.fq -- true", "absent.fq"),
        ("submit --cluster slrum -- true", "'slurm'"),
        ("submit --child -- true", "inside a running job"),
        ("submit --commands absent.txt", "absent.txt"),
        ("submit --protocol absent.toml", "absent.toml"),
        ("submit --protocol syntax.toml", "line 2"),
        ("submit --protocol key.toml", "'cpus'"),
        ("submit --protocol unknown.toml --samples sheet.csv", "sample"),
        ("submit --protocol good.toml --samples absent.csv", "absent.csv"),
        ("submit --protocol good.toml --samples twice.csv", "4"),
        ("submit --protocol inputs.toml --samples late.csv", "absent.fq"),
        ("submit --protocol good.toml --samples sheet.csv --out taken", "not made by jobfit"),
        ("submit --protocol good.toml --samples sheet.csv --out sheet.csv/out", "sheet.csv"),
        ("status 3-1", "1-3"),
        ("status 7,", "'7,'"),
        ("status 99999999999999999999999", "not a job id"),
        ("status --batch 4", "no batch 4"),
        ("status --state finished", "finished"),
        ("kill", "say which jobs"),
        ("kill 1", "no job 1"),
        ("wait 1-5", "no job from 1 to 5"),
        ("wait --all --timeout soon", "soon"),
        ("logs 1", "no job 1"),
        ("worker --mem 8", "8G"),
        ("stauts", "'status'"),
    ],
)
def test_bad_input(jobfit, arguments, words):
    for name, text in FILES.items():
        jobfit.write(name, text)
    before = sorted(jobfit.dir.rglob("*"))
    result = jobfit.run(*arguments.split(), code=2)
    assert result.stdout == "" and result.stderr.count("jobfit: error: ") == 1 and words in result.stderr
    assert jobfit.counts() == {} and sorted(jobfit.dir.rglob("*")) == before


def test_one_unknown_id_leaves_the_others_alone(jobfit):
    jobfit.submit("--hold", "--", "true")
    jobfit.run("kill", "1,2", code=2)
    assert jobfit.counts() == {"held": 1}


def test_a_mistake_in_the_configuration_names_the_file_and_the_nearest_key(jobfit):
    jobfit.configure(cpu=2)
    message = jobfit.run("submit", "--", "true", code=2).stderr
    assert str(jobfit.config) in message and "Did you mean 'cpus'" in message


@pytest.mark.parametrize("command", [("submit", "--", "true"), ("status",), ("worker",)])
def test_a_state_directory_that_cannot_be_made(jobfit, command):
    state = jobfit.write("file", "") / "state"
    message = jobfit.run(*command, env={"JOBFIT_STATE_DIR": str(state)}, code=3).stderr
    assert str(state) in message and "JOBFIT_STATE_DIR" in message


def test_a_state_directory_that_cannot_be_written(jobfit):
    jobfit.submit("--hold", "--", "true")
    jobfit.run("worker", "--stop")
    paths = [jobfit.state, *jobfit.state.rglob("*")]
    for path in paths:
        path.chmod(0o500)
    as_plain_user = (
        ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []
    )
    message = jobfit.run("submit", "--", "true", prefix=as_plain_user, code=3).stderr
    assert str(jobfit.state) in message and "Permission denied" in message
    for path in paths:
        path.chmod(0o700)
    assert jobfit.counts() == {"held": 1}


def test_a_current_directory_that_is_gone(jobfit):
    (jobfit.dir / "gone").mkdir()
    prefix = ["sh", "-c", 'cd gone && rmdir ../gone && exec "$@"', "sh"]
    assert "current directory" in jobfit.run("submit", "--", "true", prefix=prefix, code=2).stderr
