"""Runs shell lines under TaskVine, which learns their needs: `python taskvine_peer.py MEGABYTES LINE...`"""

import os
import subprocess
import sys
from pathlib import Path

import ndcctools.taskvine as vine

megabytes, *lines = sys.argv[1:]
manager = vine.Manager(port=0)
manager.enable_monitoring()
manager.set_category_mode("work", "max throughput")
for line in lines:
    task = vine.Task(line)
    task.set_category("work")
    manager.submit(task)

# The manager sets TCP_* for its own port, and a worker that inherits them cannot connect.
environment = {name: value for name, value in os.environ.items() if not name.startswith("TCP_")}
program = str(Path(sys.executable).with_name("vine_worker"))
limits = ("--cores", "2", "--memory", megabytes, "--disk", "2000", "--workspace", os.path.abspath("worker"))
with subprocess.Popen([program, *limits, "127.0.0.1", str(manager.port)], env=environment) as worker:
    try:
        while not manager.empty():
            if (task := manager.wait(5)) and not task.successful():
                sys.exit(f"a task failed: {task.result}: {task.std_output}")
    finally:
        worker.terminate()
