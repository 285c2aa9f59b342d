import os
import subprocess
from pathlib import Path

import pytest

from jobfit.command.build import build_command
from jobfit.command.scope import Scope
from jobfit.protocol.expand import expand
from jobfit.protocol.request import Request
from jobfit.system.caller import Caller


class Desk:
    """Expands requests and runs their commands with no queue, where a table needs many quick cases."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    def protocol(self, *runs, head=""):
        steps = "".join(f"[[step]]\nrun = '''\n{run}'''\n" for run in runs)
        return self.write("protocol.toml", f"{head}\n{steps}")

    def caller(self, **environment):
        return Caller(str(self.folder), {**os.environ, **environment}, 0o022)

    def expand(self, caller=None, **options):
        request = Request(str(self.folder), **{"out": str(self.folder / "out"), **options})
        return expand(request, caller or self.caller())

    def jobs(self, **options):
        return list(self.expand(**options).jobs())

    def scopes(self, outputs=None, **options):
        expansion = self.expand(**options)
        return [
            Scope(expansion.plan, job, number, index, outputs=outputs)
            for number, job in enumerate(expansion.jobs(), 1)
            for index in range(len(job.steps(expansion.plan)))
        ]

    def shown(self, **options):
        return [
            build_command(scope).display.replace(f"{self.folder}/", "/") for scope in self.scopes(**options)
        ]

    def run(self, **options):
        """What the only command prints."""
        (scope,) = self.scopes(**options)
        command = build_command(scope)
        Path(command.cwd).mkdir(parents=True, exist_ok=True)
        return self.execute(command.argv, cwd=command.cwd, env={**os.environ, **command.env})

    def execute(self, argv, **options):
        done = subprocess.run(argv, capture_output=True, stdin=subprocess.DEVNULL, **options)
        assert done.returncode == 0, done.stderr
        return os.fsdecode(done.stdout)


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Desk(tmp_path)
