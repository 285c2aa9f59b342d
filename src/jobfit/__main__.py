"""Where the `jobfit` command begins."""

import contextlib
import gc
import os
import sys


def main() -> None:
    # Collecting garbage while importing, and again while exiting, would be a sixth of a short command's time.
    gc.set_threshold(50_000)
    from jobfit.cli import main as cli

    try:
        cli.main()
    except SystemExit as leaving:
        # Taking the interpreter apart is a twentieth more, and needless unless something has to be cleaned
        # up.
        if type(leaving.code) is int and sys.modules.keys().isdisjoint(("atexit", "tempfile")):
            with contextlib.suppress(OSError, AttributeError):
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(leaving.code)
        raise
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
