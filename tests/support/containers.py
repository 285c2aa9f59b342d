"""An image for the real Apptainer, made with no network."""

import re
import shutil
import subprocess

from support.tools import missing, require


def make_image(jobfit, **options):
    """Makes the folder `image`, which holds only bash. The options are those of the user who will run it."""
    require("apptainer")
    jobfit.env["APPTAINER_USERNS"] = "1"  # Root in a container may not mount, but may in a namespace.
    image = jobfit.dir / "image"
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", "/bin/bash"], text=True))
    for source, target in (
        ("/bin/bash", "bin/sh"),
        *((path, path[1:]) for path in ("/bin/bash", *libraries)),
    ):
        (image / target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, image / target)
    for name in ("dev", "etc", "proc", "sys", "tmp", "var/tmp"):
        (image / name).mkdir(parents=True, exist_ok=True)
    argv = ["apptainer", "exec", image, "bash", "-c", ":"]
    probe = subprocess.run(argv, env=jobfit.env, cwd=jobfit.dir, capture_output=True, **options)
    if probe.returncode:
        missing(f"an apptainer that can start a container ({probe.stderr.decode()[-200:]})")
    return image
