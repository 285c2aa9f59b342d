"""A service is one of the worker's jobs, such as running steps here or sending them to a cluster."""

from jobfit.backends.heads import Heads
from jobfit.backends.models import Models
from jobfit.queue.db.store import Store
from jobfit.settings.config import Config
from jobfit.settings.pool import Pool
from jobfit.system.events import Events


class Context:
    """What the services share. `config` and `pool` are replaced when the settings change."""

    def __init__(self, store: Store, config: Config, pool: Pool) -> None:
        self.store = store
        self.config = config
        self.pool = pool
        self.events = Events()
        self.heads = Heads(store)
        self.models = Models(store)
        self.changed_elsewhere = True
        """This says whether another process has committed since the last turn."""
        self.must_sync = False
        """Set it to have this turn's commit made durable before anything acts on it."""


class Service:
    """One of the worker's duties. A turn calls every `collect`, then every `dispatch`, commits, and calls
    every `act`.

    If the transaction fails, as on a full disk, `undo` comes in place of `act`, and the turn is tried again
    later. Nothing here may block: slow work belongs in a thread, which calls `Events.wake` when it is done.
    Times are `time.monotonic()`.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self.store = context.store

    def watch(self, now: float) -> None:
        """Gathers news before each turn, outside the transaction, even while the database is locked."""

    def collect(self, now: float) -> None:
        """Stores what has happened."""

    def dispatch(self, now: float) -> None:
        """Stores the intent to start things. It is not called while the worker drains or stops."""

    def act(self, now: float) -> None:
        """Does what was intended, and forgets what was stored."""

    def undo(self) -> None:
        """Drops this turn's intents, and keeps what has happened for the next."""

    def due_at(self, now: float) -> float | None:
        """Returns when it needs a turn even if no event comes."""
        return None

    def is_running(self) -> bool:
        """Returns whether something is under way that a draining worker waits for."""
        return False

    def has_work(self) -> bool:
        """Returns whether the worker is needed, and so not idle."""
        return self.is_running()

    def has_made_a_round(self) -> bool:
        """Returns whether `worker --once` may leave."""
        return True

    def close(self) -> None:
        """Cleans up as the worker leaves. What runs goes on, for a later worker to pick up."""

    def hand_over(self) -> None:
        """Stores what the next worker needs, in a durable transaction, before this one gives up its lock."""
