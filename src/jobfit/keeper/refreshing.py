"""Lets a step see what other hosts have written, whatever this host's NFS client remembers."""

import functools
import os
import re

from jobfit.formats.orders import Order
from jobfit.system.nfs import fresh, fresh_pattern, fresh_tree, nfs_mounts, one_look

_WORD = re.compile(r"""[^\s'"`=<>|;&(),:]+""")


def refresh_files(order: Order) -> None:
    """Refreshes what the order names. The tracer does so for whatever else an observed step comes to."""
    if not nfs_mounts():
        return
    with one_look():
        texts = (*order.argv, order.script or "", *order.variables.values(), *order.lists.values())
        words = {
            *texts,
            *(word for text in (*texts, *(order.skip_argv or ())) for word in _WORD.findall(text)),
        }
        files = (order.skip_path, order.stdin, order.stdout, order.stderr, order.workspace)
        for word in {".", *words, *order.required_files, *order.named_files, *filter(None, files)}:
            fresh(os.path.join(order.cwd, os.path.expanduser(word) if word.startswith("~/") else word))
            if "*" in os.path.dirname(word) and "**" not in word and _WORD.fullmatch(word):
                fresh_pattern(word, order.cwd)
        if order.follows:
            _refresh_once(order.cwd, order.submitted_at, order.step_index, order.variables["JOBFIT_ATTEMPT"])


@functools.lru_cache(maxsize=16)
def _refresh_once(folder: str, *occasion: object) -> None:
    """A script may read files that nothing names. The jobs of a batch have all waited for the same ones."""
    fresh_tree(folder)
