"""A worker in the background: `python -m jobfit.worker [LOCK WAKE]`, with the descriptors of its lock."""

import sys

if __name__ == "__main__":
    # The installation may be removed at any moment, also while this process is still loading it.
    try:
        from jobfit.worker.background import main

        main(*sys.argv[1:])
    except ImportError as error:
        sys.exit(f"jobfit was removed or replaced ({error}). The next command starts a new worker.")
