"""The environment of a step inside a pilot. One pilot serves many submitters, and must not mix them up."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence

from jobfit.command.threads import THREAD_COUNTS, allocation_counts
from jobfit.formats.offers import Offers
from jobfit.model.errors import CannotStart
from jobfit.schedulers.environment import local_variables, portable
from jobfit.schedulers.runner import one_line

_SETUP_PATIENCE_S = 300.0
_MOST_REMEMBERED = 64


class Environments:
    def __init__(self, offers: Offers, setup: Sequence[str]) -> None:
        self._offers = offers
        self._setup = setup
        self._local = local_variables(os.environ)
        # HTCondor sets these to the whole allocation.
        self._thread_counts = [name for name in self._local if re.fullmatch(THREAD_COUNTS, name)]
        for name in self._thread_counts:
            del self._local[name]
        self._known: dict[int, Mapping[str, str]] = {}

    def of(self, environment_id: int) -> Mapping[str, str]:
        """Applies the submitter's variables, the allocation's, then the setup. Raises CannotStart."""
        if environment_id not in self._known:
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            try:
                submitters = portable(self._offers.read_environment(environment_id))
            except (OSError, ValueError) as error:
                raise CannotStart(f"its pilot cannot read its environment: {error}") from None
            self._known[environment_id] = self._set_up({**submitters, **self._local})
        return self._known[environment_id]

    def thread_counts(self, environment: Mapping[str, str], threads: str) -> dict[str, str]:
        """Returns the scheduler's variables that count the pilot's CPUs, changed to count one step's."""
        names = self._thread_counts if "_CONDOR_JOB_AD" in self._local else ()
        counts = {name: threads for name in names if name not in environment}
        return counts | allocation_counts(environment, threads)

    def _set_up(self, environment: dict[str, str]) -> dict[str, str]:
        if not self._setup:
            return environment
        lines = "".join(f"{{ {line}\n}} >&2 || exit 1\n" for line in self._setup)
        try:
            shell = subprocess.run(
                ["/bin/bash", "-c", f"{lines}exec /usr/bin/env -0"],
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_SETUP_PATIENCE_S,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise CannotStart(f"the cluster's setup failed in its pilot: {error}") from None
        if shell.returncode:
            said = one_line(os.fsdecode(shell.stderr))[-400:]
            raise CannotStart(f"the cluster's setup failed in its pilot: {said or 'it said nothing'}")
        pairs = (entry.partition("=") for entry in os.fsdecode(shell.stdout).split("\0") if entry)
        return {name: value for name, _, value in pairs}
