"""The step to format 3, which takes users' words out of history and kinds, and masks secrets in jobs."""

import json
from collections import defaultdict

from jobfit.command.kinds import without_values
from jobfit.formats.codec import TooNew, Undecodable, decode, encode, from_json, to_json
from jobfit.formats.plans import PLAN, encode_spec
from jobfit.model.plan import JobSpec
from jobfit.model.runs import HISTORY_RUNS, DatedRun, Run
from jobfit.model.secrets import mask, secrets_of
from jobfit.model.text import as_unicode
from jobfit.queue.db.store import Store
from jobfit.queue.history import runs as history
from jobfit.queue.history.old_history import without_words
from jobfit.queue.jobs import Selection, select_jobs
from jobfit.queue.plans import load_plan, save_text
from jobfit.queue.secrets import known_secrets
from jobfit.queue.sharing import changes


def take_out_secrets(store: Store) -> None:
    _rewrite_history(store)
    _rewrite_names_of_kinds(store)
    _rewrite_lanes(store)
    _rewrite_jobs(store)
    _rewrite_plans(store)
    if changes.birth(store):
        _rewrite_changes(store)
        changes.begin_log(store)  # The view is then published anew, and its old files are removed.


def _rewrite_history(store: Store) -> None:
    """Takes words out of stored runs, and merges the kinds that differed only in a value."""
    old_kinds = defaultdict(list)
    for kind in (counts := history.count_runs(store)):
        old_kinds[without_values(kind)].append(kind)
    for new, kinds in old_kinds.items():
        runs: list[DatedRun] = []
        for kind in kinds:
            dated = history.load_dated_runs(store, kind)
            runs += (DatedRun(ended_at, without_words(kind, run)[1]) for ended_at, run in dated)
            history.replace_runs(store, kind, [], 0)
        if len(kinds) > 1:
            runs.sort(key=lambda each: each.ended_at)
        history.replace_runs(store, new, runs[-HISTORY_RUNS:], sum(counts[kind] for kind in kinds))


def _rewrite_names_of_kinds(store: Store) -> None:
    for kind, label, family in store.execute("SELECT kind, label, family FROM kind_names").fetchall():
        if (new := without_values(kind)) != kind:
            texts = (new, without_values(label), without_values(family), kind)
            store.execute(
                "UPDATE OR REPLACE kind_names SET kind = ?, label = ?, family = ? WHERE kind = ?", texts
            )


def _rewrite_lanes(store: Store) -> None:
    """Renames each lane's kind. Lanes are never merged, since other hosts and offers know their ids."""
    for lane, key, kind in store.execute("SELECT id, key, kind FROM lanes").fetchall():
        if (new := without_values(kind)) != kind:
            new_key = to_json([new, *json.loads(key)[1:], ["lane", lane]])
            store.execute("UPDATE lanes SET key = ?, kind = ? WHERE id = ?", (new_key, new, lane))


def _rewrite_jobs(store: Store) -> None:
    """Masks secrets in jobs and attempts. Only a job's shown name changes, not its `{JobName}`."""
    for job in (job for job in select_jobs(store, Selection()) if not job.plan.unreadable):
        known, spec = known_secrets(store, job), job.spec
        if spec.step:
            spec = spec._replace(step=spec.step._replace(kind=without_values(spec.step.kind)))
        name = mask(job.name, known)
        if spec.step and (line := as_unicode(spec.step.run.strip())).startswith(job.name):
            name = mask(line, known)[: len(job.name)]  # The line may have been cut in the middle of a secret.
        if (new := (name, spec, job.detail and mask(job.detail, known))) != (job.name, job.spec, job.detail):
            row = (name, encode_spec(spec, name), new[2], job.id)
            store.execute("UPDATE jobs SET name = ?, spec = ?, detail = ? WHERE id = ?", row)
        attempts = "SELECT serial, kind, command, detail FROM attempts WHERE job = ?"
        for serial, kind, *texts in store.execute(attempts, (job.id,)).fetchall() if job.serial else ():
            masked = [without_values(kind), *(text and mask(text, known) for text in texts)]
            if masked != [kind, *texts]:
                update = "UPDATE attempts SET kind = ?, command = ?, detail = ? WHERE job = ? AND serial = ?"
                store.execute(update, (*masked, job.id, serial))


def _rewrite_plans(store: Store) -> None:
    query = "SELECT plan, min(id), max(id) FROM jobs GROUP BY 1"
    for plan_id, first, last in store.execute(query).fetchall():
        try:
            plan = load_plan(store, plan_id)
        except (Undecodable, TooNew):
            continue  # Its jobs fail alone.
        steps = tuple(step._replace(kind=without_values(step.kind)) for step in plan.steps)
        new = plan._replace(steps=steps, again=mask(plan.again, secrets_of(plan, JobSpec(""))))
        if new != plan:
            ids = (save_text(store, PLAN.dumps(new)), plan_id, first, last)
            store.execute("UPDATE jobs SET plan = ? WHERE plan = ? AND id BETWEEN ? AND ?", ids)
            store.execute("DELETE FROM documents WHERE id = ?", (plan_id,))


def _rewrite_changes(store: Store) -> None:
    for number, value in store.execute("SELECT number, value FROM changes WHERE topic = 'run'").fetchall():
        written, ended_at, old = decode(tuple[str, float, Run], from_json(value))
        kind, run = without_words(written, old)
        store.execute(
            "UPDATE changes SET value = ? WHERE number = ?", (to_json(encode((kind, ended_at, run))), number)
        )
    for number, key in store.execute("SELECT number, key FROM changes WHERE topic = 'forgotten'").fetchall():
        new = json.dumps(without_values(json.loads(key)))
        store.execute("UPDATE OR REPLACE changes SET key = ? WHERE number = ?", (new, number))
