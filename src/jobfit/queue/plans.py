"""Plans and environments. Many jobs share each, so each is stored once, as a row of the table `documents`."""

import zlib
from collections.abc import Mapping

from jobfit.formats.codec import decode, from_json, to_json
from jobfit.formats.plans import PLAN
from jobfit.model.plan import Plan
from jobfit.queue.db.store import Store


def save_plan(store: Store, plan: Plan) -> int:
    return save_text(store, PLAN.dumps(plan))


def load_plan(store: Store, plan_id: int) -> Plan:
    """Returns a stored plan, through the store's cache. Raises Undecodable or TooNew."""
    key = ("plan", plan_id)
    plan: Plan = store.recall(key) or store.remember(key, PLAN.loads(load_text(store, plan_id), "its plan"))
    return plan


def save_environment(store: Store, environment: Mapping[str, str]) -> int:
    return save_text(store, to_json(dict(sorted(environment.items()))))


def load_environment(store: Store, environment_id: int) -> Mapping[str, str]:
    """Returns a stored environment, through the store's cache. Raises Undecodable."""
    key = ("environment", environment_id)
    environment: Mapping[str, str] = store.recall(key) or store.remember(
        key, decode(dict[str, str], from_json(load_text(store, environment_id)))
    )
    return environment


def save_text(store: Store, text: str) -> int:
    row = (zlib.crc32(text.encode()), text)
    known = store.value("SELECT id FROM documents WHERE checksum = ? AND body = ?", row)
    return int(
        known or store.execute("INSERT INTO documents (checksum, body) VALUES (?, ?)", row).lastrowid or 0
    )


def load_text(store: Store, row_id: int) -> str:
    return store.value("SELECT body FROM documents WHERE id = ?", (row_id,)) or ""
