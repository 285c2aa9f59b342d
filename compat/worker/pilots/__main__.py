import sys

from jobfit.backends.pilots.__main__ import main

main(*sys.argv[1:])
