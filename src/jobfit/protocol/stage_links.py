"""Makes a plan for each stage of a protocol, with links to the earlier stages whose files it reads."""

import os
import re
from collections.abc import Iterator, Sequence

from jobfit.command.placeholders import source_of, with_values
from jobfit.command.plan_texts import placeholders_in
from jobfit.command.template import parse
from jobfit.model.errors import InputError, did_you_mean
from jobfit.model.plan import Link, Plan, Step
from jobfit.protocol.definition import Protocol

EVERYTHING = "*"


def stage_plans(protocol: Protocol, base: Plan) -> list[Plan]:
    """Returns a plan for each stage. Raises InputError if one names a stage that is not before it."""
    plans: dict[str, Plan] = {}
    for stage in protocol.stages:
        plan = base._replace(steps=stage.steps, stage=stage.name)
        try:
            links = _links(plan, "From", stage.after)
            for link in (link for link in links if link.stage not in plans):
                raise _not_earlier(link.stage, list(plans), protocol)
        except InputError as error:
            raise InputError(f"stage {stage.name}: {error}") from None
        plans[stage.name] = _linked(plan, links, [plans[link.stage] for link in links])
    return list(plans.values())


def gather_plan(plan: Plan, steps: tuple[Step, ...]) -> Plan:
    """Returns the stage that `[[gather]]` stands for. The stream and skip options do not apply to it."""
    gather = plan._replace(steps=steps, columns=())
    gather = gather._replace(stdin=None, stdout=None, stderr=None, skip_if_exists=None, skip_if=None)
    (link,) = _links(gather, "Each", ("",))
    return _linked(gather, [link._replace(paths=(*link.paths, *_paths_in_subfolders(steps)))], [plan])


def _linked(plan: Plan, links: Sequence[Link], before: Sequence[Plan]) -> Plan:
    return plan._replace(
        links=tuple(links),
        depth=max((each.depth + 1 for each in before), default=0),
        indirect_stages=tuple(
            sorted({name for each in before for name in (*each.needed_stages, *each.indirect_stages)})
        ),
        frees_temp=any(step.temp for each in before for step in each.steps),
    )


def _links(plan: Plan, spelling: str, after: Sequence[str]) -> list[Link]:
    """Returns a link for each stage that the placeholder of this spelling names, or that is in `after`."""
    links: dict[str, Link] = {}
    for placeholder in (each.listed for each in placeholders_in(plan)):
        if placeholder.name == spelling and placeholder.argument is not None:
            source = source_of(placeholder)
            known = links.get(source.key) or Link(source.key, source.stage)
            paths = (*known.paths, _pattern(with_values(source.path, lambda _: "*")))
            links[source.key] = known._replace(paths=tuple(dict.fromkeys(paths)))
    for name in after:
        links.setdefault(name, Link(name, name))
    return list(links.values())


def _paths_in_subfolders(steps: Sequence[Step]) -> Iterator[str]:
    """Yields what the commands name one folder down, such as `counts.tsv` for `*/counts.tsv`."""
    for command in (command for step in steps for command in parse(step.run).syntax.commands):
        for word in (*command.words[1:], *command.reads):
            text = re.sub(r"\0|\{[^{}]*\}", "*", word.text.removeprefix("{Workspace}/").removeprefix("./"))
            if path := not text.startswith("/") and text.partition("/")[2]:
                yield path


def _pattern(path: str) -> str:
    return EVERYTHING if os.path.normpath(path) == "." else os.path.normpath(path)


def _not_earlier(name: str, earlier: Sequence[str], protocol: Protocol) -> InputError:
    if any(stage.name == name for stage in protocol.stages):
        return InputError(f"it names the stage {name!r}, which does not come before it. Put that one first.")
    hint = did_you_mean(name, earlier) or f" Those before it are: {', '.join(earlier) or 'none'}."
    return InputError(f"there is no stage {name!r}.{hint}")
