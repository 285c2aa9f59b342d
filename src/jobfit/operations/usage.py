"""What each kind of step was granted, what it used, and what its next run would get."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from jobfit.model.errors import InputError, did_you_mean
from jobfit.model.plan import Step
from jobfit.model.resources import Usage
from jobfit.model.runs import HISTORY_RUNS, DatedRun, Run
from jobfit.model.text import as_unicode, printable
from jobfit.policy.learning.estimator import KindModel
from jobfit.policy.sizing import Situation, Sizing, size_step
from jobfit.queue import history
from jobfit.queue.store import Store
from jobfit.settings.pool import Pool


class KindUsage(NamedTuple):
    """Every field but `runs` describes only the runs that the history still holds."""

    kind: str
    runs: int
    out_of_memory: int
    granted: Usage
    """These are medians, as are `used` and `duration_s`."""
    used: Usage
    duration_s: float | None
    peak_memory_bytes: int | None
    memory_efficiency: float | None
    """It is peak x time over grant x time. Above 1, the grants were too small."""
    input_bytes: int | None
    """`next_run` is sized for this input."""
    next_run: Sizing
    """This is what a run gets if nothing is declared."""


class Imported(NamedTuple):
    kinds: int
    runs: int
    """This many of the file's runs were new and are now kept."""


def usage_of_kinds(
    store: Store, pool: Pool, texts: Sequence[str], input_bytes: int | None
) -> list[KindUsage]:
    """Covers the kinds whose name holds one of the texts, or all if there are none."""
    counts = history.count_runs(store)
    return [
        _summarise(kind, counts[kind], runs, pool, input_bytes)
        for kind in _matching_kinds(counts, texts)
        if (runs := history.load_runs(store, kind))
    ]


def _matching_kinds(kinds: Iterable[str], texts: Sequence[str]) -> list[str]:
    kinds, texts = sorted(kinds), [as_unicode(text) for text in texts]
    for text in texts:
        if not any(text in kind for kind in kinds):
            raise _unknown(text, kinds)
    return [kind for kind in kinds if not texts or any(text in kind for text in texts)]


def forget(store: Store, kinds: Sequence[str]) -> int:
    """Each must be a whole name, since this can't be undone. Returns the runs that they had."""
    with store.transaction():
        counts = history.count_runs(store)
        names = dict.fromkeys(map(as_unicode, kinds))
        for kind in names:
            if kind not in counts:
                raise _unknown(kind, counts)
            history.replace_runs(store, kind, [], 0)
    return sum(counts[kind] for kind in names)


def export_history(store: Store, texts: Sequence[str]) -> dict[str, list[DatedRun]]:
    kinds = _matching_kinds(history.count_runs(store), texts)
    return {kind: history.load_dated_runs(store, kind) for kind in kinds}


def import_history(store: Store, kinds: Mapping[str, Sequence[DatedRun]]) -> Imported:
    """Merge by the time at which runs ended. Importing a file twice changes nothing."""
    changed = added = 0
    with store.transaction():
        counts = history.count_runs(store)
        for kind, theirs in kinds.items():
            ours = history.load_dated_runs(store, kind)
            known = {_identity(dated) for dated in ours}
            new = {_identity(dated): dated for dated in theirs if _identity(dated) not in known}
            merged = sorted([*ours, *new.values()], key=lambda dated: dated.ended_at)[-HISTORY_RUNS:]
            if kept := sum(_identity(dated) in new for dated in merged):
                history.replace_runs(store, kind, merged, counts.get(kind, 0) + kept)
                changed, added = changed + 1, added + kept
    return Imported(changed, added)


def _identity(dated: DatedRun) -> tuple[object, ...]:
    return dated.ended_at, dated.run.input_bytes, dated.run.duration_s, dated.run.used


def _unknown(text: str, kinds: Iterable[str]) -> InputError:
    kinds = list(kinds)
    holding = next((kind for kind in kinds if text and text in kind), None)
    hint = f" Did you mean '{holding}'?" if holding else did_you_mean(text, kinds)
    return InputError(
        printable(f"nothing is known of a kind '{text}'.{hint or ' `jobfit usage` lists them.'}")
    )


def _summarise(kind: str, count: int, runs: Sequence[Run], pool: Pool, input_bytes: int | None) -> KindUsage:
    finished = [run for run in runs if not run.out_of_memory]
    if input_bytes is None:
        input_bytes = _middle_size(run.input_bytes for run in runs)
    latest = runs[-1]
    step = Step(
        kind, kind, "argv", self_sized_cpus=latest.self_sized_cpus, self_sized_memory=latest.self_sized_memory
    )
    idle = Situation(pool.resources, pool.scale, pool.memory_bytes)

    # A grant of nothing was a cluster's default, whose size is not known.
    measured = [run for run in runs if run.granted.memory_bytes and run.used.memory_bytes is not None]
    granted_byte_s = sum(run.granted.memory_bytes * (run.duration_s or 0) for run in measured)
    used_byte_s = sum(
        (r.used.memory_bytes or 0) * (r.duration_s or 0) for r in measured if not r.out_of_memory
    )
    return KindUsage(
        kind,
        count,
        len(runs) - len(finished),
        Usage(
            _middle(run.granted.millicpus / 1000 or None for run in runs),
            _middle_size(run.granted.memory_bytes or None for run in runs),
            _middle_size(run.granted.disk_bytes for run in runs),
        ),
        Usage(
            _middle(run.used.cpus for run in finished),
            _middle_size(run.used.memory_bytes for run in finished),
            _middle_size(run.used.disk_bytes for run in finished),
        ),
        _middle(run.duration_s for run in finished),
        max((run.used.memory_bytes for run in runs if run.used.memory_bytes is not None), default=None),
        used_byte_s / granted_byte_s if granted_byte_s else None,
        input_bytes,
        size_step(step, input_bytes, KindModel(runs), idle),
    )


def _middle(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median_high(known) if known else None


def _middle_size(sizes: Iterable[int | None]) -> int | None:
    return None if (middle := _middle(sizes)) is None else int(middle)
