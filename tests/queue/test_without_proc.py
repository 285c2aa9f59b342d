"""The keeper's psutil path, which macOS takes, run here by hiding /proc and the subreaper from it."""

import json
import subprocess

from support.cli import PYTHON, is_alive

KEEPER = """
import json, os, sys
from jobfit.formats import orders as order
from jobfit.keeper import attempt
from jobfit.model.resources import Resources
from jobfit.system import process_tree as tree, processes as identity

identity.boot_id()
identity.HAS_PROC = False
attempt.own_tree = tree.Tree
here = os.getcwd()
job = order.Order(f"{here}/record", "host", 0, Resources(), sys.argv[1:], here, dict(os.environ))
record = attempt.Keeper().run(job._replace(grace_s=0.1))
print(json.dumps({**record.exit._asdict(), "keeper_is_known": record.start.keeper.is_alive()}))
"""
STEP = """
import json, os, time
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        open("orphan", "w").write(str(os.getpid()))
        held = b"x" * (60 << 20)
        time.sleep(600)
    os._exit(0)
while not (os.path.exists("record.use") and json.load(open("record.use"))["peak_bytes"] > 60 << 20):
    time.sleep(0.05)
raise SystemExit(3)
"""


def test_an_orphan_in_another_session_is_measured_and_ended(jobfit):
    argv = [PYTHON, "-c", KEEPER, PYTHON, "-c", STEP]
    options = {"cwd": jobfit.dir, "env": jobfit.env, "start_new_session": True}
    ending = json.loads(subprocess.check_output(argv, **options))
    assert (ending["exit_code"], ending["keeper_is_known"]) == (3, True)
    assert ending["memory_bytes"] > 60 << 20
    assert not is_alive(int(jobfit.read("orphan")))
