"""Turns a protocol with `[[stage]]` tables into its jobs, one stage after another."""

from collections.abc import Sequence

from jobfit.model.errors import InputError
from jobfit.model.plan import Plan
from jobfit.protocol.definition import Protocol
from jobfit.protocol.long_lists import check_lengths
from jobfit.protocol.parts import Expansion
from jobfit.protocol.request import Request
from jobfit.protocol.stage_jobs import Pipeline, keys_of
from jobfit.protocol.stage_links import stage_plans
from jobfit.protocol.stage_rows import Rows
from jobfit.protocol.subset import choose_stages
from jobfit.sources.rows import RowSource
from jobfit.sources.sweeps import Sweep
from jobfit.sources.values import InputReader

_FOR_ONE_KIND_OF_JOB = ("stdin", "stdout", "stderr", "skip_if_exists", "skip_if", "job_list")


def keys_of_stages(protocol: Protocol, plan: Plan) -> set[str]:
    pairs = zip(protocol.stages, stage_plans(protocol, plan), strict=True)
    return {key for stage, own in pairs for key in keys_of(stage, own)}


def expand_stages(
    request: Request,
    protocol: Protocol,
    plan: Plan,
    sheet: RowSource | None,
    sweeps: Sequence[Sweep],
    input_keys: Sequence[str],
    reader: InputReader,
) -> Expansion:
    """Makes the jobs of every stage. A sweep or a --param with the name of a list replaces that list."""
    for option in (option for option in _FOR_ONE_KIND_OF_JOB if getattr(request, option)):
        raise InputError(
            f"--{option.replace('_', '-')} does not go with stages. Say it in a stage's command."
        )
    if "{" in (request.name or ""):
        raise InputError(
            "--name takes no placeholders with stages, whose jobs are named by their `per` values."
        )
    typed = dict(text.split("=", 1) for text in request.params)
    axes = {sweep.key: list(sweep.values()) for sweep in sweeps}
    swept = [key for key in axes if key not in protocol.lists]
    lists = {key: [typed[key]] if key in typed else list(values) for key, values in protocol.lists.items()}
    axes.update((key, values) for key, values in lists.items() if key not in axes)
    pipeline = Pipeline(Rows(plan, sheet, axes), swept, input_keys, reader)
    for stage, own in zip(protocol.stages, stage_plans(protocol, plan), strict=True):
        pipeline.add(stage, own)
    parts, left_out = choose_stages(list(pipeline.stages.values()), request)
    check_lengths(parts)
    return Expansion(parts, (), tuple(pipeline.notices), protocol.name, left_out)
