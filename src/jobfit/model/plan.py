"""What a submission asks for: a plan that its jobs share, and the little that is each job's own.

These are stored, so the rules of `formats.codec` hold for their fields.
"""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

EMPTY: Mapping[str, Any] = MappingProxyType({})

LOCAL = "local"
"""In place of a cluster's name: this machine."""

FOLDER = ".jobfit"
"""The hidden folder in which jobfit keeps its own files, in a workspace and in OUT."""

Amount = int | str
"""Bytes, or a formula over the step's input size (see `formula`)."""


class Checkpoint(NamedTuple):
    signal: str
    """It is a name such as USR1, since numbers differ between systems."""
    lead_s: float
    """It is sent this long before the time limit."""


class Need(NamedTuple):
    """What was declared. What is None is learned, or has no limit."""

    cpus: float | None = None
    mem: Amount | None = None
    disk: Amount | None = None
    gpus: int | float | None = None
    """A whole number of cards, or the share of one."""
    time_s: float | None = None
    nodes: int | None = None
    resources: Mapping[str, int] = EMPTY
    templates: Mapping[str, str] = EMPTY
    """By field, the needs that were written with placeholders. Each job fills them in (see `needs`)."""
    gpu_type: str | None = None
    tasks: int | None = None
    """This many MPI ranks run on each node, each with `cpus`."""
    queue: str | None = None
    account: str | None = None
    directives: tuple[str, ...] = ()
    checkpoint: Checkpoint | None = None

    @property
    def ranks(self) -> int:
        """The number of MPI ranks on all nodes together. Each of them has `cpus`."""
        return (self.nodes or 1) * (self.tasks or 1)

    @property
    def wants_own_job(self) -> bool:
        """Whether it asks something of the scheduler, which a pilot's allocation could not honour."""
        return any((self.gpu_type, self.tasks, self.queue, self.account, self.directives, self.checkpoint))

    @property
    def cards(self) -> int:
        """The number of whole GPUs to ask a scheduler for."""
        return math.ceil(self.gpus or 0)

    @property
    def card_share(self) -> float:
        return self.gpus if self.gpus and self.gpus < 1 else 0

    def over(self, base: "Need") -> "Need":
        """This need, with `base` filling in what it leaves open."""
        declared = {name: value for name, value in self._asdict().items() if value is not None}
        templates = {name: text for name, text in base.templates.items() if name not in declared}
        merged: dict[str, Any] = {
            "resources": {**base.resources, **self.resources},
            "templates": templates | dict(self.templates),
            "directives": (
                *(line for line in base.directives if line not in self.directives),
                *self.directives,
            ),
        }
        if self.gpus is not None or "gpus" in self.templates:
            merged["gpu_type"] = self.gpu_type
        return base._replace(**declared | merged)


class Step(NamedTuple):
    """One command, with its placeholders unexpanded."""

    name: str
    kind: str
    form: Literal["argv", "shell", "protocol", "bioqueue", "call"]
    """Where the text came from, which decides how placeholders in it are read."""
    run: str = ""
    """A shell line, or MODULE:FUNCTION for a call."""
    argv: tuple[str, ...] = ()
    need: Need = Need()
    self_sized_cpus: bool = False
    """It uses {ThreadN}, so what it uses follows what it is granted."""
    self_sized_memory: bool = False
    local: bool = False
    conda: str | None = None
    venv: str | None = None
    modules: tuple[str, ...] = ()
    container: str | None = None
    env: Mapping[str, str] = EMPTY
    retries: int = 0
    rerun: bool = False
    pipefail: bool = True
    temp: tuple[str, ...] = ()
    keep_partial: bool = False
    kind_template: str | None = None
    """A kind that the user wrote with placeholders."""
    literal: bool = False
    """Braces are only text."""
    retry_delay_s: float = 0
    cluster: str | None = None
    """It replaces the submission's."""
    leftovers: Literal["wait", "end"] = "wait"
    """What becomes of the processes that outlive its command."""
    observe: bool = True
    reads: tuple[str, ...] = ()
    """Glob patterns of further inputs."""

    @property
    def has_templates(self) -> bool:
        return bool(self.need.templates or self.kind_template)

    def cluster_in(self, batch_cluster: str) -> str:
        """The name of the cluster on which it runs."""
        return LOCAL if self.local else self.cluster or batch_cluster


class Link(NamedTuple):
    """One way in which the jobs of a stage wait for those of an earlier one."""

    key: str
    """The stage with its filter, as in `merge[status=tumour]`. A job's list for it has this key.

    The steps before a gather have no name as a stage, so a gather's one link has an empty key.
    """
    stage: str
    paths: tuple[str, ...] = ()
    """Glob patterns of what is read in those jobs' folders."""


class Plan(NamedTuple):
    """What all the jobs of a submission, or of one stage, share.

    A barrier has no steps. Paths are absolute.
    """

    steps: tuple[Step, ...]
    cwd: str
    out: str | None = None
    """The folder that holds the workspaces. Only a protocol has one."""
    values: Mapping[str, str] = EMPTY
    references: Mapping[str, str] = EMPTY
    inputs: tuple[str, ...] = ()
    env: Mapping[str, str] = EMPTY
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    skip_if_exists: str | None = None
    skip_if: str | None = None
    python: str | None = None
    uploads: str = ""
    user_bin: str = ""
    columns: tuple[str, ...] = ()
    """The keys of a job's values that came from a sheet, and so match in any letter case."""
    origin: str = ""
    """The submitter's directory, from which relative stream and skip paths start."""
    unreadable: str | None = None
    """Set only in the stand-in for a plan that cannot be decoded, to say why."""
    stage: str | None = None
    depth: int = 0
    """The length of the longest chain of stages before this one."""
    links: tuple[Link, ...] = ()
    shared_lists: tuple[tuple[str, ...], ...] = ()
    """The lists that several of its jobs have, so that each is stored once."""
    frees_temp: bool = False
    """A stage that it waits for has `temp` files."""
    script_folders: tuple[str, ...] = ()
    """The folders on PATH whose programs are the user's own."""
    sources: Mapping[str, int] = EMPTY
    """The checksums of the protocol and the sheet, by path."""
    again: str = ""
    """The shell line that submits it again."""
    calls: str | None = None
    """For a function that came from Python: the file in which it is pickled, with its arguments."""
    indirect_stages: tuple[str, ...] = ()
    """The stages that it waits for by way of others."""
    cache: Literal["use", "force", "accept"] | None = None
    """With `--cache`: whether an earlier run counts as usual, never, or in spite of changed inputs."""
    call_keys: tuple[str, ...] = ()
    """For cached functions from Python: a hash of each call's code and arguments."""

    @property
    def needed_stages(self) -> list[str]:
        return list(dict.fromkeys(link.stage for link in self.links))

    @property
    def is_gather(self) -> bool:
        """Whether it is the stage that `[[gather]]` makes, which has no name and whose workspace is OUT."""
        return bool(self.links and not self.stage)


class JobSpec(NamedTuple):
    """What sets one job apart from the others of its plan."""

    name: str
    values: Mapping[str, str] = EMPTY
    inputs: tuple[str, ...] = ()
    workspace: str | None = None
    step: Step | None = None
    """For a line of a command file: the job's only step, in place of the plan's."""
    lists: Mapping[str, Sequence[str] | int] = EMPTY
    """The folders in OUT of each link, and the values of each `All:KEY`.

    A number is one of the plan's lists.
    """
    keeps: tuple[str, ...] = ()
    """Patterns of the `temp` files that are needed by work which this submission leaves out."""
    reasons: tuple[str, ...] = ()
    """Why each step runs again, as far as the last one that has a reason of its own."""

    def running_again(self, step: int, reason: str) -> "JobSpec":
        """Returns the job with the reason for which it runs again from this step on."""
        return self._replace(reasons=(*(self.reason_for(each) or "" for each in range(step)), reason))

    def reason_for(self, step: int) -> str | None:
        if step < len(self.reasons):
            return self.reasons[step] or None
        return "an earlier step had to run" if self.reasons else None

    def list_of(self, plan: Plan, key: str) -> Sequence[str]:
        found = self.lists.get(key, ())
        return plan.shared_lists[found] if isinstance(found, int) else found

    def workspaces_of(self, plan: Plan, key: str) -> list[str]:
        """Returns the workspaces of the jobs that it reads through the link with this key."""
        return [f"{plan.out}/{folder}" for folder in self.list_of(plan, key)]

    def steps(self, plan: Plan) -> tuple[Step, ...]:
        return (self.step,) if self.step else plan.steps
