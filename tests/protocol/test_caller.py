"""A request is read from its caller's directory and environment, which need not be this process's."""

import sys

import pytest

from jobfit.model.errors import InputError


@pytest.fixture(autouse=True)
def elsewhere(desk, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("elsewhere")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(folder))


def test_files_are_found_from_the_callers_directory(desk):
    for name in ("sheets/a.fq", "b.fq", "steps/genome.fa", "steps/tools/bin/python"):
        desk.write(name, "")
    sheet = desk.write("sheets/s.csv", "sample,reads\na,a.fq\n")
    protocol = desk.write(
        "steps/p.toml",
        'inputs = ["reads"]\nreferences = {genome = "genome.fa"}\n[[step]]\nrun = "cat {reads} {genome}"\n'
        'venv = "tools"\n',
    )
    assert desk.shown(protocol=protocol, samples=sheet) == ["cat /sheets/a.fq /steps/genome.fa"]
    assert desk.expand(protocol=protocol, samples=sheet).plan.steps[0].venv == f"{desk.folder}/steps/tools"
    commands = desk.write("commands.txt", "wc {InputFile}\n")
    assert desk.shown(commands=commands, inputs=("b.fq",)) == ["wc /b.fq"]
    job_list = desk.write("sheets/jobs.tsv", "1\tfirst\ta.fq\t\n")
    assert desk.shown(shell="wc {InputFile}", job_list=job_list) == ["wc /sheets/a.fq"]


@pytest.mark.parametrize("option", ["protocol", "commands", "samples", "job_list"])
def test_a_message_names_a_file_as_it_was_typed(desk, option):
    command = {"shell": "true"} if option in ("samples", "job_list") else {}
    with pytest.raises(InputError, match=r"^cannot read sub/absent: No such file"):
        desk.expand(**command, **{option: "sub/absent"})


def test_home_is_the_callers(desk):
    desk.write("home/a.fq", "")
    home = f"{desk.folder}/home"
    options = {"inputs": ("~/a.fq",), "refs": ("genome=~/a.fq",), "stdout": "~/log"}
    plan = desk.expand(desk.caller(HOME=home), shell="cat {InputFile} {genome}", **options).plan
    assert (*plan.inputs, plan.references["genome"]) == (f"{home}/a.fq", f"{home}/a.fq")
    assert plan.stdout == f"{home}/log"


def test_a_call_is_checked_with_the_callers_path_and_environment(desk):
    desk.write("library/analysis.py", "def run(): pass\n")
    python = desk.folder / desk.write("bin/python3", f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    caller = desk.caller(PATH="bin", PYTHONPATH=f"{desk.folder}/library")
    assert desk.expand(caller, call="analysis:run").plan.python == str(python)
