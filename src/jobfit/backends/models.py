"""The worker's estimators, one per kind, loaded from the history when first needed."""

from jobfit.model.runs import Run
from jobfit.policy.learning.estimator import KindModel
from jobfit.queue.db.store import Store
from jobfit.queue.history.kind_names import family_of, latest_with_runs
from jobfit.queue.history.runs import edition, load_runs

_MOST_KINDS = 1200


class Models:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._models: dict[str, KindModel] = {}
        self._edition = edition(store)

    def of(self, kind: str) -> KindModel:
        if kind not in self._models:
            if len(self._models) >= _MOST_KINDS:
                del self._models[next(iter(self._models))]
            self._models[kind] = load_model(self._store, kind)
        return self._models[kind]

    def learn(self, kind: str, run: Run | None) -> None:
        """Adds a run that `close_attempt` has stored to its kind's model, if that is loaded."""
        if run and kind in self._models:
            self._models[kind].add(run)

    def refresh(self) -> None:
        """Drops the models if another process has changed the history."""
        if (latest := edition(self._store)) != self._edition:
            self._edition = latest
            self.forget()

    def forget(self) -> None:
        self._models.clear()


def load_model(store: Store, kind: str, family: str | None = None) -> KindModel:
    """Builds a kind's model from the history. Give `family` for a kind that was never submitted."""
    if runs := load_runs(store, kind):
        return KindModel(runs)
    relative = latest_with_runs(store, family or family_of(store, kind))
    return KindModel((), KindModel(load_runs(store, relative)) if relative else None)
