"""Loaded only by a process of the first release that was upgraded while it ran, in place of a module of its
own.

A worker, or `wait`, starts again as the new release. Other commands cannot, since they would submit again.
"""

import os
import sys

if sys.orig_argv[1:3] == ["-m", "jobfit.worker"]:
    os.execv(sys.executable, sys.orig_argv[:3])
if sys.argv[1:2] in (["worker"], ["wait"]):
    os.execv(sys.executable, sys.orig_argv)
print("jobfit: error: jobfit was upgraded while this command ran. See `jobfit status`.", file=sys.stderr)
sys.exit(3)
