"""Settles the kinds of a submission's steps, which depends on what the queue has seen before."""

import zlib
from collections.abc import Iterator

from jobfit.command.kinds import family_of, kind_of_protocol_step, project_of
from jobfit.model.plan import JobSpec, Step
from jobfit.model.text import as_unicode
from jobfit.protocol.parts import Expansion
from jobfit.queue.db.store import Store
from jobfit.queue.history.kind_names import KindName, project_of_kind


class Kinds:
    """Chooses the kinds of a submission's steps, so that scripts of one name in two projects are learned
    apart. The first project keeps the plain kind, with what was learned or imported before.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._renamed: dict[str, str] = {}
        self.names: dict[str, KindName] = {}

    def settle(self, expansion: Expansion, is_chosen: bool) -> Expansion:
        """Returns the expansion with its final kinds. A kind that was given with --kind stays."""
        plan = expansion.plan
        if is_chosen:
            return expansion
        if plan.out:
            for stage, step in ((each.stage, step) for each in expansion.plans for step in each.steps):
                if step.kind == kind_of_protocol_step(step.run):
                    path = (expansion.name, *dict.fromkeys((stage or step.name, step.name)))
                    kind, label = as_unicode(step.kind), as_unicode("/".join(path))
                    self.names[kind] = KindName(kind, label, f"{label} {kind.rpartition(' ')[0]}")
            return expansion
        if plan.steps and not (plan.steps[0].run or plan.steps[0].argv):  # Each line has its own kind.

            def jobs() -> Iterator[JobSpec]:
                for job in expansion.jobs():
                    step = job.step and self._in_project(job.step, plan.cwd)
                    yield job if step is job.step else job._replace(step=step)

            return expansion._replace(parts=[expansion.parts[0]._replace(jobs=jobs)])
        plan = plan._replace(steps=tuple(self._in_project(step, plan.cwd) for step in plan.steps))
        return expansion._replace(parts=[expansion.parts[0]._replace(plan=plan)])

    def _in_project(self, step: Step, cwd: str) -> Step:
        if step.kind not in self._renamed:
            kind, project = as_unicode(step.kind), as_unicode(project_of(step, cwd))
            name = KindName(kind, kind, f"{family_of(kind)} {project}", project)
            if project_of_kind(self._store, kind) not in (None, project):
                # An export holds kinds, so a kind must not spell out a path.
                name = name._replace(
                    kind=f"{kind} @{zlib.crc32(project.encode()):08x}", label=f"{kind} in {project or '/'}"
                )
            self._renamed[step.kind], self.names[name.kind] = name.kind, name
        return step if self._renamed[step.kind] == step.kind else step._replace(kind=self._renamed[step.kind])
