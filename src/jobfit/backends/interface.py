"""What every back end does. `lookup` finds the one for a cluster or for an attempt.

Every command may look one up, so a back end's `backend` module imports its machinery only when it is used.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, ClassVar

from jobfit.model.plan import Plan, Step
from jobfit.model.states import WaitReason
from jobfit.queue.attempts import Attempt
from jobfit.queue.db.store import Store
from jobfit.settings.config import Config

if TYPE_CHECKING:
    from jobfit.backends.service import Context, Service
    from jobfit.model.runs import Features
    from jobfit.policy.learning.estimator import KindModel
    from jobfit.policy.sizing import Sizing
    from jobfit.schedulers.arrays import Size

    Sized = tuple[Sizing, Size | None]


class Backend(ABC):
    """One way to run steps, on one cluster."""

    uses_pool: ClassVar[bool] = False
    """Its steps take their grants from this machine's pool."""
    needs_worker: ClassVar[bool] = True
    """Only a worker can find out that a killed step is gone."""
    wait_reason: ClassVar[WaitReason] = "cluster"
    """This is why a step waits when nothing more is known."""

    def __init__(self, store: Store, config: Config, cluster: str) -> None:
        self.store = store
        self.config = config
        self.cluster = cluster

    @abstractmethod
    def check(self, steps: Sequence[Step], plan: Plan) -> None:
        """Raises InputError if one of the steps can never start here."""

    def check_site(self, plan: Plan) -> list[str]:
        """Refuses a cluster that cannot be used from this host, and returns warnings."""
        return []

    @abstractmethod
    def size(self, step: Step, features: Features, model: KindModel, siblings: int) -> Sized:
        """Returns the grant of a first attempt, and what a scheduler is asked for on its behalf."""

    @abstractmethod
    def launcher(self, context: Context) -> Service:
        """Returns the part of the worker that launches the steps and follows them."""

    @abstractmethod
    def judge(self, attempts: Sequence[Attempt]) -> None:
        """Stores what the records say of its open attempts, unless a worker has started meanwhile."""

    def cancel(self, environment_id: int, task_ids: Collection[str | None]) -> None:
        """Takes attempts whose records are void out of the queue in which they wait, if there is one."""
        return

    def is_still_pausing(self, attempt: Attempt) -> bool:
        """Returns whether a process of an attempt that was told to pause can be seen to run on."""
        return False

    def why_no_submit_files(self) -> str | None:
        """Returns why it has no submit files to show, or None if it has."""
        return None

    def dry_run_notices(self) -> list[str]:
        return []
