"""What a request expands to: one part for each stage, with its plan and its jobs. A plain command has one."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from jobfit.model.plan import JobSpec, Plan


class Wait(NamedTuple):
    """A stretch of jobs, and those that each of them waits for. All are counted from 0 in the submission."""

    first: int
    last: int
    upstream: Sequence[int]


class Part(NamedTuple):
    plan: Plan
    size: int
    jobs: Callable[[], Iterator[JobSpec]]
    """A fault in a later row raises InputError only when it is reached."""
    waits: Sequence[Sequence[Wait]] = ()
    """These are in order, for each of the plan's links."""


class Expansion(NamedTuple):
    parts: Sequence[Part]
    after: tuple[int, ...]
    """The jobs that {History:} names."""
    notices: tuple[str, ...]
    name: str
    """That of the protocol, or of the program."""
    left_out: Sequence[str] = ()
    """The workspaces of the jobs that --only or --until leaves out."""

    @property
    def plan(self) -> Plan:
        return self.parts[0].plan

    @property
    def plans(self) -> list[Plan]:
        return [part.plan for part in self.parts]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def jobs(self) -> Iterator[JobSpec]:
        return (job for part in self.parts for job in part.jobs())
