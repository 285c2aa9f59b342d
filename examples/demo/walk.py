"""walk.py STEPS SEED: print each position of a random walk."""

import itertools
import random
import sys

steps, seed = map(int, sys.argv[1:])
print(*itertools.accumulate(random.Random(seed).choices((-1, 1), k=steps)), sep="\n")
